"""What a trial would record if it started now. This opens the data, so it runs in a job."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train.data._keys import SplitKeys
from train.sweep._state import Recipe, Split, Survey
from train.task._binding import Bound
from train.task._config_files import load_config
from train.training._setup import Setup
from train.training._start import donor_at
from train.workdir._origin import Origin
from train.workdir._workdir import Workdir


def survey(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A `Survey` as JSON, from the arguments of `train.fit`."""
    overrides, source, init_from = (arguments[key] for key in ("overrides", "data", "init_from"))
    (config, data, vocabulary), origin = opened(arguments, overrides)
    scored_on: Split = "validation"
    if data.unsplit is not None:
        scored_on = "validation" if len(data.validation) else "train"
    elif source is not None and isinstance(config, SplitKeys) and config.validate_on_test:
        # The key has an effect only where the data has no validation split of its own.
        _, without = opened(arguments, {**overrides, "validate_on_test": False})
        if without.validation_fingerprint != origin.validation_fingerprint:
            scored_on = "test"
    recipe = dataclasses.replace(Recipe.of(origin), init_from=init_from and _digest(init_from))
    words = hashlib.sha256(json.dumps(dict(vocabulary), sort_keys=True).encode()).hexdigest()[:16]
    return dataclasses.asdict(Survey(overrides, recipe, data.steps, words, scored_on))


def opened(arguments: Mapping[str, Any], overrides: Mapping[str, Any]) -> tuple[Bound, Origin]:
    """The trial's data, and its config as the data completes it."""
    folder, source = Workdir(arguments["workdir"]), arguments["data"]
    # A run with a checkpoint has its own vocabulary, and would refuse other weights at once.
    donor = arguments["init_from"] if folder.checkpoints.latest_step() is None else None
    with contextlib.ExitStack() as held:
        setup = Setup(folder, None, load_config(arguments["config"]), overrides, donor, held)
        bound = setup.bind(source, skip_bad=arguments["skip_bad"])
        return bound, setup.origin(bound.config, source, bound.data)


@functools.cache
def _digest(init_from: Path) -> str:
    with contextlib.ExitStack() as held:
        return donor_at(init_from, held).digest()
