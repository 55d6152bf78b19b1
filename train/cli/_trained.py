"""Opens the model that the flags of `eval`, `predict` and `export` name."""

import argparse
import contextlib
from collections.abc import Iterator

from train.common._errors import InputError
from train.weights._judging import with_best_weights
from train.weights._trained import Trained, in_file, in_workdir


@contextlib.contextmanager
def opened(flags: argparse.Namespace) -> Iterator[Trained]:
    if getattr(flags, "weights", None):
        if flags.newest:
            raise InputError("A file holds one set of weights. Leave out --newest.")
        yield in_file(flags.weights, flags.config, flags.overrides)
        return
    with contextlib.ExitStack() as held:
        trained = in_workdir(flags.workdir, flags.config, flags.overrides, held)
        resources = (getattr(flags, name, None) for name in ("memory_limit", "devices"))
        yield trained if flags.newest else with_best_weights(trained, *resources)
