"""Two steps of one subject under one limit. Each trial needs a process in which JAX is fresh."""

import contextlib
import importlib.metadata
import platform
from typing import Any, NamedTuple

import jax
import numpy as np

import snugfit
from snugfit.machine import PeakMonitor, suitable_cuda
from train.advice._measure import random_batch
from train.advice._stepper import Stepper
from train.card._steps import MODELS
from train.common._sizes import format_size
from train.planning._planning import Planning
from train.runtime._devices import start_devices
from train.task._config_files import load_config

_PACKAGES = ("snugfit", "jax", "jaxlib", "flax", "optax")
_DONATED = (0, 1)


class Outcome(NamedTuple):
    results: list[np.ndarray]
    """Each is compared with the reference's by its norm."""
    planned_bytes: int
    observed_bytes: int = 0
    smallest_bytes: int = 0
    """Only the reference finds the smallest limit."""


def describe_machine(devices: int) -> list[str]:
    device, cuda = start_devices(devices), suitable_cuda()
    sizes = f"{format_size(device.free_bytes)} free of {format_size(device.total_bytes)}"
    versions = (f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES)
    backend = " ".join(device.members[0].client.platform_version.split())
    return [
        f"Device: {devices} x {device.name}, {sizes} ({backend})",
        *([f"Card: {cuda.reason}"] if cuda else []),
        f"System: {platform.platform()}, Python {platform.python_version()}",
        f"Versions: {', '.join(versions)}",
    ]


def run_trial(name: str, limit_bytes: int | None, devices: int) -> Outcome:
    """Without a limit, it is the reference: `jax.jit` for a step, or else the config's own plan."""
    return (_run_step if name in MODELS else _run_config)(name, limit_bytes, devices)


def _run_step(name: str, limit_bytes: int | None, devices: int) -> Outcome:
    snugfit.configure_process(limit_bytes, devices)
    jax.config.update("jax_default_matmul_precision", "highest")
    model = MODELS[name]
    shapes = jax.eval_shape(model.arguments)
    planned = snugfit.jit(
        model.step, memory_limit=limit_bytes or "1MiB", devices=devices, donate_argnums=_DONATED
    )
    report = planned.report(*shapes)
    if limit_bytes is None:
        results = _two_steps(jax.jit(model.step, donate_argnums=_DONATED), model.arguments())
        return Outcome(_flat(results), report.unplanned_peak_bytes, 0, report.peak_bytes)
    step = planned.lower(*shapes).compile()
    arguments = jax.jit(model.arguments, out_shardings=report.plan.shardings).lower().compile()
    with contextlib.closing(PeakMonitor(jax.local_devices()[:devices])) as monitor:
        results = _two_steps(step, arguments())
        observed_bytes = monitor.peak_bytes()
    return Outcome(_flat(results), report.peak_bytes, observed_bytes)


def _two_steps(step: Any, arguments: Any) -> list[Any]:
    weights, momentum, batch = arguments
    first, weights, momentum = step(weights, momentum, batch)
    second, _, momentum = step(weights, momentum, batch)
    return jax.block_until_ready([first, second, momentum])


def _run_config(name: str, limit_bytes: int | None, devices: int) -> Outcome:
    config = load_config(name)
    # The longest sentences decide the peak.
    values = {"length_buckets": 1} if hasattr(config, "length_buckets") else {}
    stepper = Stepper(config, overrides=values, memory_limit=limit_bytes, devices=devices)
    losses = []
    with contextlib.closing(stepper.devices.monitor()) as monitor:
        for step in range(2):
            batch = random_batch(stepper.batch_shapes[-1], np.random.default_rng(step))
            losses.append([value for key, value in stepper.step(batch).items() if "loss" in key])
        outcome = Outcome(_flat(losses), stepper.report.peak_bytes, monitor.peak_bytes())
    if limit_bytes is None:
        smallest_bytes = Planning(stepper.config, stepper.devices).smallest_bytes()
        return outcome._replace(smallest_bytes=smallest_bytes)
    return outcome


def _flat(trees: list[Any]) -> list[np.ndarray]:
    return [np.concatenate([*map(np.ravel, jax.tree.leaves(t))], dtype=float) for t in trees]
