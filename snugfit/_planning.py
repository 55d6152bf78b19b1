"""`snugfit.plan`: several functions under one limit."""

import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from snugfit._cpu._host import collecting_new_objects
from snugfit._errors import DoesNotFitError
from snugfit._executable import Executable
from snugfit._function import Function, checked_bytes
from snugfit._joint import Joint
from snugfit._limit import Size, check_limit
from snugfit._placement import check_devices
from snugfit._plan import Plan, check_earlier
from snugfit._process import release_freed_memory
from snugfit._report import Report
from snugfit._xla._cards import find_card

_WORKERS = 2


class Planned:
    """The outcome of `snugfit.plan`."""

    def __init__(self, reports: Mapping[str, Report]) -> None:
        self.reports = dict(reports)
        """The `Report` of each function, by its name."""

    @property
    def fits(self) -> bool:
        """Whether every function fits."""
        return all(report.fits for report in self.reports.values())

    @property
    def peak_bytes(self) -> int:
        """The highest of their peaks."""
        return max(report.peak_bytes for report in self.reports.values())

    @property
    def min_bytes(self) -> int | None:
        """The smallest limit that every function fits, or None if they fit this one."""
        return None if self.fits else max(report.min_bytes or 0 for report in self.reports.values())

    @property
    def plan(self) -> Plan:
        """The plan that replays them all."""
        return Plan({name: report.plan.functions[name] for name, report in self.reports.items()})

    @functools.cached_property
    def executables(self) -> dict[str, Executable]:
        """What to call, by name. Reading it raises `DoesNotFitError` unless every function fits."""
        for report in self.reports.values():
            if not report.fits:
                raise DoesNotFitError(report)
        loaded = {name: Executable(each._planner, each) for name, each in self.reports.items()}
        release_freed_memory()
        return loaded


@collecting_new_objects()
def plan(
    functions: Mapping[str, Function | Sequence[Function]],
    *,
    memory_limit: Size | None = None,
    reserved_bytes: int = 0,
    state: Any = None,
    devices: int | None = None,
    earlier: Plan | None = None,
    target: str | None = None,
) -> Planned:
    """Fits functions that run one after another under one limit, and allocates nothing.

        planned = snugfit.plan(
            {
                "train": snugfit.Function(step, (params, moments, batch), donate_argnums=(0, 1)),
                "evaluate": snugfit.Function(loss, (params, batch)),
            },
            memory_limit="2GiB",
        )
        loss, params, moments = planned.executables["train"](params, moments, batch)

    Args:
        functions: Each by its name. A list offers alternatives with the same results, the simplest
            first and the smallest last. The later ones are traced only if the first does not fit,
            or fits only slowly, and the fastest one found that fits is taken.
        memory_limit: As for `snugfit.jit`.
        reserved_bytes: Memory that the caller holds all the time, which counts for every function.
        state: The arrays or shapes that stay in memory between calls. Each function is charged for
            those that it does not take, which are told apart by identity, so give the same objects
            to all. The default is all that any function donates or closes over.
        devices: As for `snugfit.jit`. The state lies in one way for all the functions.
        earlier: A plan to replay, for each function that is the same and still fits.
        target: A GPU that is not here, as for `.report`. Nothing that is planned for it can run.
    """
    check_limit(memory_limit)
    check_devices(devices)
    check_earlier(earlier)
    reserved_bytes = checked_bytes(reserved_bytes)
    card = None if target is None else find_card(target)
    offered = {
        name: [functools.partial(function._trace, devices, card) for function in each]
        for name, each in _alternatives(functions).items()
    }
    # Much of XLA's compiling and loading keeps only one core busy, as does tracing.
    with ThreadPoolExecutor(_WORKERS) as workers:
        try:
            joint = Joint(offered, memory_limit, reserved_bytes, state, earlier, workers)
            return Planned(joint.reports())
        except BaseException:
            workers.shutdown(cancel_futures=True)
            raise


def _alternatives(functions: Any) -> dict[str, list[Function]]:
    if not isinstance(functions, Mapping) or not functions:
        raise ValueError("functions must be a dict from names to snugfit.Function, and not empty.")
    found = {}
    for name, given in functions.items():
        found[name] = each = list(given) if isinstance(given, list | tuple) else [given]
        if not isinstance(name, str) or not each or not all(isinstance(f, Function) for f in each):
            raise ValueError(
                f"functions[{name!r}] must have a string as its name, and be a "
                "snugfit.Function(fun, args) or a list of them."
            )
    return found
