import statistics

import numpy as np
import pytest

from train import InputError
from train.sweep._space import listed, points


def test_grids_multiply_and_a_comma_always_separates():
    found = points({"a": listed("a", "1,5"), "b": listed("b", "x=y, z")}, {}, None, 0)
    assert [(p["a"], p["b"]) for p in found] == [("1", "x=y"), ("1", "z"), ("5", "x=y"), ("5", "z")]


def test_values_from_python_become_plain_ones():
    found = points({"a": np.arange(2), "b": range(1)}, {"c": [[1, 2]]}, None, 0)
    assert repr(found) == repr([{"a": a, "b": 0, "c": [1, 2]} for a in (0, 1)])


@pytest.mark.parametrize(
    ("values", "cause"),
    [(0.1, r"as in \[0.1\]"), ("1,2", "a list"), ([], "from 1"), (range(10**12), "to 1,000")],
)
def test_values_that_are_no_short_list_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        points({"a": values}, {}, None, 0)


def test_draws_follow_their_distributions():
    ranges = {"log": "log:1e-4:1", "flat": "uniform:-1:3", "whole": "int:2:4", "word": "choice:a,b"}
    found = points({}, ranges, 1000, 0)
    log, flat, whole, word = zip(*(point.values() for point in found), strict=True)
    assert 1e-4 <= min(log) < 0.005 < statistics.median(log) < 0.02 < max(log) <= 1
    assert -1 <= min(flat) < 0.8 < statistics.mean(flat) < 1.2 < max(flat) <= 3
    assert (set(whole), set(word)) == ({2, 3, 4}, {"a", "b"})


def test_draws_depend_on_the_seed_and_more_of_them_only_append():
    def draw(count, seed):
        return points({"g": [1, 2]}, {"a": "int:1:9", "b": ["x", "y"]}, count, seed)

    assert draw(12, 0)[:10] == draw(5, 0) != draw(5, 1)
    assert len({tuple(point.values()) for point in draw(100, 0)}) == len(draw(100, 0)) == 2 * 18
