"""Name a memory limit, and the model trains inside it with the same maths.

The names in `__all__`, here and in `train.data`, are the public API. They load on first use, so
that `--help` and mistyped flags do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from train._config import Config
    from train._errors import DivergedError, DoesNotFitError, InputError
    from train._fit import fit
    from train._report import plan
    from train._task import (
        Context,
        Data,
        Evaluation,
        Group,
        Phase,
        Prediction,
        Program,
        Run,
        Stage,
        Task,
        Term,
    )
    from train.memory._plan import Layout, Levers, Plan
    from train.memory._sites import Sites
    from train.reports._page import write_gallery
    from train.reports._report import Report

__all__ = [
    "Config",
    "Context",
    "Data",
    "DivergedError",
    "DoesNotFitError",
    "Evaluation",
    "Group",
    "InputError",
    "Layout",
    "Levers",
    "Phase",
    "Plan",
    "Prediction",
    "Program",
    "Report",
    "Run",
    "Sites",
    "Stage",
    "Task",
    "Term",
    "fit",
    "plan",
    "write_gallery",
]

_HOMES = dict.fromkeys(__all__, "_task") | {
    "Config": "_config",
    "DivergedError": "_errors",
    "DoesNotFitError": "_errors",
    "InputError": "_errors",
    "Layout": "memory._plan",
    "Levers": "memory._plan",
    "Plan": "memory._plan",
    "Report": "reports._report",
    "Sites": "memory._sites",
    "fit": "_fit",
    "plan": "_report",
    "write_gallery": "reports._page",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'train' has no attribute {name!r}")
        return getattr(importlib.import_module(f"train.{_HOMES[name]}"), name)
