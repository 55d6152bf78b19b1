"""Where the `snugfit` command and a sweep's jobs start.

It lies outside `train`, because that name may lead to the user's own `train.py` on the import path.
"""

import importlib.machinery
import importlib.util
import os
import pickle
import sys


def main() -> int:
    _import_engine()
    from train import cli

    return cli.main()


def call(pickled: bytes) -> None:
    """Calls a function of the engine, which cannot be unpickled until the engine is found."""
    _import_engine()
    pickle.loads(pickled)()


def _import_engine() -> None:
    """Gives the name `train` to the package beside this file."""
    if "train" in sys.modules:
        return
    spec = importlib.machinery.PathFinder.find_spec("train", [os.path.dirname(__file__)])
    assert spec is not None
    assert spec.loader is not None
    sys.modules["train"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["train"])
