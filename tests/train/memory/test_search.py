import dataclasses
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from train.memory._costs import Rung, estimate
from train.memory._ladder import Ladder, ladder
from train.memory._search import search
from train.memory._survey import survey

from tests.tasks import toy
from train import Layout, Levers, Plan
from train.step._programs import Programs

FIXED = 100


def rungs(count):
    found = [Rung(Levers(chunks={"site": i + 1}), 1000 * (count - i), 1.1**i) for i in range(count)]
    return Ladder(found, [found[-1].levers])


def find(peaks, limit):
    """The rung chosen, and how many were compiled."""
    compiled = set()

    def peak_bytes(levers):
        compiled.add(levers.chunks["site"] - 1)
        return peaks[levers.chunks["site"] - 1]

    return search(rungs(len(peaks)), peak_bytes, FIXED, limit).chunks["site"] - 1, len(compiled)


@settings(max_examples=300)
@given(st.lists(st.integers(FIXED, 1000), min_size=1, max_size=30), st.integers(1, 1000))
def test_however_wrong_the_estimates_a_named_limit_fits(peaks, limit):
    chosen, compilations = find(peaks, limit)
    assert compilations <= 5
    if peaks[chosen] > limit:
        assert min(peaks[0], peaks[-1]) > limit
        assert peaks[find(peaks, peaks[chosen])[0]] <= peaks[chosen]


@given(st.integers(FIXED + 30, FIXED + 700))
def test_with_proportional_estimates_it_finds_the_fastest_in_three_compilations(limit):
    peaks = [FIXED + 32 * (20 - i) - 1e-6 for i in range(20)]
    chosen, compilations = find(peaks, limit)
    assert chosen == next((i for i, peak in enumerate(peaks) if peak <= limit), 19)
    assert compilations <= 3


def test_a_rung_that_is_too_big_by_chance_does_not_lead_to_a_slow_one():
    table = [(1000, 1, 1100), (45, 1.1, 145), (40, 1.1, 160), (30, 2, 130)]
    found = [Rung(Levers(chunks={"peak": peak}), held, work) for held, work, peak in table]
    plans = Ladder(found, [found[-1].levers])
    assert search(plans, lambda levers: levers.chunks["peak"], FIXED, 150) == found[1].levers


def test_a_fast_rung_that_is_estimated_a_little_too_big_is_tried_before_slow_microbatches():
    table = [(1000, 1, 1100, None), (60, 1.1, 149, None), (55, 1.2, 155, 4), (45, 2, 145, 1)]
    found = [
        Rung(Levers(chunks={"peak": peak}, microbatch_size=size), held, work)
        for held, work, peak, size in table
    ]
    plans = Ladder(found, [found[1].levers, found[-1].levers])
    assert search(plans, lambda levers: levers.chunks["peak"], FIXED, 150) == found[1].levers


def step_of(**values):
    task = dataclasses.replace(toy.config, **values).task()
    return next(computation for computation in Programs(task).training() if computation.trains)


def test_one_trace_lists_the_sites_with_their_sizes():
    sites = {site.name: site for site in survey(step_of(vocabulary=1000)).walk()}
    assert {name: (site.kind, site.length) for name, site in sites.items()} == {
        "layer0": ("block", 1),
        "layer1": ("block", 1),
        "examples": ("split", 6),
        "time": ("scan", 7),
        "vocabulary": ("split", 1000),
    }
    logits, transposed_words = 6 * 7 * 1000, 8 * 1000
    assert sites["vocabulary"].held_bytes == 4 * (logits + transposed_words)


def test_the_ladder_starts_with_the_big_site_and_only_gets_tighter():
    step = dataclasses.replace(step_of(vocabulary=50_000, independent=False), faults_pages=False)
    found = ladder(step, survey(step), Levers()).rungs
    assert [rung.levers for rung in found[:2]] == [Levers(), Levers(chunks={"vocabulary": 25_000})]
    assert all(
        b.held_bytes < a.held_bytes and b.work >= a.work for a, b in itertools.pairwise(found)
    )
    assert not any(rung.levers.microbatch_size for rung in found)


def test_a_recurrence_taken_step_by_step_holds_one_gradient_of_its_weights():
    step = step_of(width=1024, layers=1, length=8)
    root = survey(step)
    two, one = (estimate(step, root, Levers(chunks={"time": n})).held_bytes for n in (2, 1))
    assert two - one == pytest.approx(4 * 1024**2, rel=0.1)


def test_microbatches_are_not_offered_where_their_gradient_outweighs_the_saving():
    def microbatches(**values):
        step = step_of(**values)
        return {rung.levers.microbatch_size for rung in ladder(step, survey(step), Levers()).rungs}

    assert microbatches(width=1024, length=2) == {None}
    assert microbatches(batch_size=1024, length=64) > {None}


def test_a_plan_round_trips_through_format_1():
    stored = {
        "format_version": 1,
        "programs": {"train step": {"recompute": ["a"], "chunks": {"b": 4}, "microbatch_size": 2}},
    }
    assert Plan.from_json(stored) == Plan({"train step": Levers(("a",), {"b": 4}, 2)})
    whole = Plan({"step": Levers(("a",), {"b": 4}, 2, ("a",))}, Layout(4, "weights", True))
    assert Plan.from_json(json.loads(json.dumps(whole.to_json()))) == whole
    with pytest.raises(ValueError, match="format_version 2"):
        Plan.from_json(stored | {"format_version": 2})
