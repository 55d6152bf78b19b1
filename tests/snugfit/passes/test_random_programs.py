"""Each lever, forced on random programs, gives `jax.jit`'s results.

`SNUGFIT_TEST_PROGRAMS=1000` tries more of them.
"""

import os

import jax
import pytest

from snugfit._search._recipe import UNPLANNED
from tests.snugfit.passes.programs import program
from tests.snugfit.passes.support import (
    CHUNKED,
    RECOMPUTED,
    TIGHTEST,
    assert_agree,
    candidates_of,
    kinds,
    run,
)

SEEDS = range(int(os.getenv("SNUGFIT_TEST_PROGRAMS", "12")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_jit(seed):
    function, args = program(seed)
    expected, candidates = jax.jit(function)(*args), candidates_of(function, *args)
    for recipe in (CHUNKED, (TIGHTEST, RECOMPUTED, UNPLANNED)[seed % 3]):
        assert_agree(run(candidates.get(recipe), *args), expected, 1e-4, floor=1e-5)


def test_the_programs_use_every_lever():
    used = set()
    for function, args in map(program, SEEDS):
        candidates = candidates_of(function, *args)
        used |= kinds(candidates.get(CHUNKED)) | kinds(candidates.get(RECOMPUTED))
        if used >= {"chunk", "contract", "recompute", "scan"}:
            return
    pytest.fail(f"They use only {used}.")
