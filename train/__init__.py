"""Name a memory limit, and the model trains inside it with the same maths.

The names in `__all__`, here and in `train.data`, are the public API. They load on first use, so
that `--help` and mistyped flags do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snugfit import DoesNotFitError
    from train.advice._report import plan
    from train.advice._stepper import Stepper
    from train.common._errors import DivergedError, InputError
    from train.reports._page import write_gallery
    from train.reports._report import Report
    from train.short._api import make_config
    from train.sweep._api import run_sweep
    from train.task._config import Config
    from train.task._sites import Sites
    from train.task._task import (
        Context,
        Data,
        Evaluation,
        Group,
        Phase,
        Prediction,
        Predictor,
        Program,
        Run,
        Stage,
        Task,
    )
    from train.task._terms import Term
    from train.training._callbacks import Callback, EarlyStopping, Event
    from train.training._fit import fit
    from train.weights._api import TrainedModel, evaluate, export, load

__all__ = [
    "Callback",
    "Config",
    "Context",
    "Data",
    "DivergedError",
    "DoesNotFitError",
    "EarlyStopping",
    "Evaluation",
    "Event",
    "Group",
    "InputError",
    "Phase",
    "Prediction",
    "Predictor",
    "Program",
    "Report",
    "Run",
    "Sites",
    "Stage",
    "Stepper",
    "Task",
    "Term",
    "TrainedModel",
    "evaluate",
    "export",
    "fit",
    "load",
    "make_config",
    "plan",
    "run_sweep",
    "write_gallery",
]

_HOMES = dict.fromkeys(__all__, "task._task") | {
    "Callback": "training._callbacks",
    "Config": "task._config",
    "DivergedError": "common._errors",
    "DoesNotFitError": "reports._report",
    "EarlyStopping": "training._callbacks",
    "Event": "training._callbacks",
    "InputError": "common._errors",
    "Report": "reports._report",
    "Sites": "task._sites",
    "Stepper": "advice._stepper",
    "Term": "task._terms",
    "TrainedModel": "weights._api",
    "evaluate": "weights._api",
    "export": "weights._api",
    "fit": "training._fit",
    "load": "weights._api",
    "make_config": "short._api",
    "plan": "advice._report",
    "run_sweep": "sweep._api",
    "write_gallery": "reports._page",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'train' has no attribute {name!r}")
        return getattr(importlib.import_module(f"train.{_HOMES[name]}"), name)
