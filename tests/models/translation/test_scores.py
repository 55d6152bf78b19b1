"""Scoring keeps nothing of the sentences that it has seen."""

import gc
import tracemalloc

import pytest

from models._translation.scores import Scores


@pytest.mark.parametrize("language", ["fr", "zh", "ja"])
def test_evaluations_leave_no_sentences_behind(language):
    def evaluate(number):
        lines = [f"{number} {i} " + "mot " * 25 for i in range(100)]
        Scores(language, lowercase=False).add(lines, lines[::-1])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, *_, last = map(evaluate, range(4))
    finally:
        tracemalloc.stop()
    assert last - first < 30_000
