"""Runs each subject at a few limits, and words the findings as Markdown."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from train.card._steps import MODELS
from train.card._trials import Outcome, describe_machine, run_trial
from train.common._errors import InputError
from train.common._paths import without_paths
from train.common._sizes import MIB
from train.task._config import suggest

_FAMILIES = ("capsnet", "captioning", "pix2pix", "rnnsearch", "transformer")
SUBJECTS = (*MODELS, *(f"{family}_small" for family in _FAMILIES))
_TOLERANCE = 1e-3
_WORTH_A_TRIAL_BYTES = 32 * MIB
_COLUMNS = ("subject", "limit (MiB)", "planned", "observed", "difference", "verdict")


class Line(NamedTuple):
    text: str
    passed: bool = True


def check_card(subjects: Sequence[str], devices: int) -> Iterator[Line]:
    for name in subjects:
        if name not in SUBJECTS:
            raise InputError(f"There is no subject {name!r}. {suggest(name, SUBJECTS)}")
    for fact in _apart(describe_machine, devices):
        yield Line(f"- {fact}")
    yield from (Line(""), _row(*_COLUMNS), _row(*["---"] * len(_COLUMNS)))
    for name in subjects or SUBJECTS:
        try:
            reference: Outcome = _apart(run_trial, name, None, devices)
        except Exception as error:
            yield _failure(name, None, error)
            continue
        if reference.observed_bytes:
            yield judged(name, None, reference, reference)
        spare_bytes = reference.planned_bytes - reference.smallest_bytes
        if reference.observed_bytes and spare_bytes < MIB:  # It has run at its smallest already.
            continue
        halfway = [spare_bytes // 2] if spare_bytes > _WORTH_A_TRIAL_BYTES else []
        for limit_bytes in (reference.smallest_bytes + more for more in (*halfway, 0)):
            try:
                outcome = _apart(run_trial, name, limit_bytes, devices)
            except Exception as error:
                yield _failure(name, limit_bytes, error)
            else:
                yield judged(name, limit_bytes, outcome, reference)


def judged(name: str, limit_bytes: int | None, outcome: Outcome, reference: Outcome) -> Line:
    pairs = zip(outcome.results, reference.results, strict=True)
    difference = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
    faults = {
        "OVER THE LIMIT": outcome.observed_bytes > (limit_bytes or outcome.planned_bytes),
        "OTHER RESULTS": not difference <= _TOLERANCE,
        "no peak was observed": outcome.observed_bytes <= 0,
    }
    verdict = ", ".join(fault for fault, found in faults.items() if found)
    sizes = map(_mib, (limit_bytes, outcome.planned_bytes, outcome.observed_bytes))
    shown = "" if outcome is reference else f"{difference:.0e}"
    return _row(name, *sizes, shown, verdict or "ok")._replace(passed=not verdict)


def _failure(name: str, limit_bytes: int | None, error: Exception) -> Line:
    cause = without_paths(" ".join(f"{type(error).__name__}: {error}".split()))[:300]
    return _row(name, _mib(limit_bytes), "", "", "", cause.replace("|", "/"))._replace(passed=False)


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A GPU's allocator can be capped only once in a process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _mib(size_bytes: int | None) -> str:
    return "none" if size_bytes is None else f"{size_bytes / MIB:,.0f}"


def _row(*cells: str) -> Line:
    return Line(f"| {' | '.join(cells)} |")
