"""snugfit's planned step. It also writes the config, weights and batch that PyTorch then uses."""

import dataclasses
import importlib
import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import optax

import train
from contenders import serve
from largest import random_batch


class Snugfit:
    def __init__(
        self, config: str, values: dict[str, Any], limit: str | None, folder: str, check: bool
    ) -> None:
        """To `check`, optimisers only keep the gradients, and no weight or length is special."""
        if limit is None:  # The other contenders need the card too.
            os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        self._folder, rng = Path(folder), np.random.default_rng(0)
        named = importlib.import_module(f"configs.{config}").config
        self._stepper = stepper = train.Stepper(
            _keeping_gradients(named) if check else named, overrides=values, memory_limit=limit
        )
        self._batch = random_batch(stepper.batch_shapes[-1], stepper.config, rng, padded=check)
        self._monitor = stepper.devices.monitor()
        for path, array in stepper.variables.items():
            if check and not (weight := np.asarray(array)).std():
                stepper.set_variable(path, weight + 0.1 * rng.standard_normal(weight.shape))

    def share(self) -> None:
        values = dataclasses.asdict(self._stepper.config)
        (self._folder / "config.json").write_text(json.dumps(values))
        _save(self._folder / "batch", self._batch)
        _save(self._folder / "weights", self._stepper.variables)

    def step(self) -> dict[str, float]:
        started = time.perf_counter()
        loss = self._stepper.step(self._batch)["loss"]
        return {"seconds": time.perf_counter() - started, "loss": loss}

    def share_gradients(self) -> None:
        kept = self._stepper.optimizers.values()
        _save(self._folder / "gradients", {p: g for group in kept for p, g in group.items()})

    def facts(self) -> dict[str, Any]:
        report = self._stepper.report
        return {
            "device": report.device,
            "planned_bytes": report.peak_bytes,
            "observed_bytes": self._monitor.peak_bytes(),
            "planning_seconds": report.planning_seconds,
        }


def _keeping_gradients(config: train.Config) -> train.Config:
    """The same config, whose task has optimisers that move nothing and store the gradient."""
    zeros = optax.tree.zeros_like
    keep = optax.GradientTransformation(zeros, lambda gradients, *_: (zeros(gradients), gradients))
    task_class: Any = type(config.task())

    def phase(old: train.Phase) -> train.Phase:
        return train.Phase(old.loss, [train.Group(g.name, g.parameters, keep) for g in old.groups])

    def stages(task: train.Task) -> list[train.Stage]:
        found = task_class.stages(task)
        return [dataclasses.replace(each, phases=[*map(phase, each.phases)]) for each in found]

    keeping = type("KeepingTask", (task_class,), {"stages": stages})
    return type("Keeping", (type(config),), {"task": lambda self: keeping(self)})(**vars(config))


def _save(folder: Path, arrays: Any) -> None:
    """One file an array, so that no second copy of them all counts towards a peak."""
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name.replace('/', '.')}.npy", array)


if __name__ == "__main__":
    serve(Snugfit)
