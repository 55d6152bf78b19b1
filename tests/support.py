"""Helpers that several test modules share."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax
from flax import nnx
from orbax.checkpoint import v1 as ocp
from PIL import Image

import snugfit
from snugfit._planner import Planner
from snugfit._search._recipe import Recipe
from snugfit.machine import Devices
from train import Sites
from train.planning._planning import Planning
from train.step._model import AbstractModel, variables_of
from train.step._opt_ins import OptIns
from train.step._programs import Programs, Split
from train.step._step import Clock, State, Step
from train.task._config_files import load_config

ROOT = Path(__file__).parents[1]
TOY = str(ROOT / "tests/tasks/toy.py")
PLAIN = str(ROOT / "tests/tasks/plain.py")
TIGHT = Recipe(large_bytes=512, room_bytes=2048, budget_bytes=0, slowdown=100)
"""It takes every lever of the library, even on a tiny model."""
TINY_PIX2PIX = {"image_size": 16, "levels": 3, "ngf": 4, "ndf": 4, "discriminator_layers": 1}


def flags(values):
    return [f"--config.{key}={value}" for key, value in values.items()]


def command(*words):
    return [sys.executable, "-m", "train", *map(str, words)]


def run_command(*words):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=600, check=False)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def arrays(workdir, step):
    """A checkpoint's bytes, read by Orbax alone."""
    parts = ocp.load_checkpointables(workdir / "checkpoints" / str(step))
    return jax.tree.map(_bytes, parts)


def _bytes(leaf):
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()


def assert_same_run(workdir, other, step):
    assert (workdir / "metrics.jsonl").read_text() == (other / "metrics.jsonl").read_text()
    assert arrays(workdir, step) == arrays(other, step)


def compiled(function, *args):
    """`function(*args)` under XLA's options of a real run."""
    options = Devices.find().compiler_options()
    return jax.device_get(jax.jit(function, compiler_options=options)(*args))


def random_variables(task, seed=0):
    """Weights large enough that every path through the model matters."""
    blueprint, rng = AbstractModel(task), np.random.default_rng(seed)
    if blueprint.has_state:
        return variables_of(task.model(nnx.Rngs(seed)))
    return {
        path: (rng.normal(0, 0.2, shape.shape) + path.endswith("scale")).astype(np.float32)
        for path, shape in blueprint.shapes.items()
    }


def recording_sgd(rate):
    """Plain descent whose state is the gradient that it was last given."""
    return optax.GradientTransformation(
        optax.tree.zeros_like, lambda gradients, *_: (optax.tree.scale(-rate, gradients), gradients)
    )


def take_step(task, batch, split=None, *, recipe=None, rate=0.01, step=3, opt_ins=None):
    """One real step of the last stage. The state's optimisers then hold the gradients.

    It is rewritten by the library's `recipe`, or else left to `jax.jit`.
    """
    split, blueprint, stage = split or Split(), AbstractModel(task), task.stages()[-1]
    variables, optimizers, phases = random_variables(task), {}, []
    for phase in stage.phases:
        groups = [
            dataclasses.replace(g, optimizer=recording_sgd(rate), clip_norm=None)
            for g in phase.groups
        ]
        phases.append(dataclasses.replace(phase, groups=groups))
        for group in groups:
            optimizers[group.name] = {p: variables[p] for p in blueprint.select(group.parameters)}
    stage = dataclasses.replace(stage, phases=phases)
    sites = Sites(_pieces=split.pieces) if recipe is None else small_chunks(pieces=split.pieces)
    function = Step(blueprint, stage, sites, opt_ins or OptIns(), split.microbatch_size).__call__
    arguments = State(variables, optimizers), batch, Clock.at(1, step)
    if recipe is None:
        return compiled(function, *arguments)
    with forcing(recipe):
        planned_step = snugfit.jit(function, donate_argnums=0)
        return jax.device_get(planned_step(*jax.tree.map(jax.numpy.array, arguments)))


def small_chunks(cache_bytes=64, pieces=1):
    """Sites whose streams run in chunks even on a tiny model."""
    sites = Sites(_pieces=pieces)
    sites._cache_bytes = cache_bytes
    return sites


def forcing(recipe):
    """Every function that is planned meanwhile gets this recipe."""
    return mock.patch.object(Planner, "_choose", return_value=recipe)


def planning_for(config, limit=None, devices=1, vocabulary=None):
    return Planning(config, Devices.find(devices), limit, vocabulary)


def layout_of(report):
    """The level at which the state is split, and that at which it is offloaded."""
    recipes = [function.recipe for function in report.plan.functions.values()]
    return tuple(max(recipe[key] for recipe in recipes) for key in ("spread", "offload"))


def trajectory(config, devices=1, recipe=None, split=None, *, steps=3):
    """The metrics of a few steps of the last stage under a forced recipe, and the state after."""
    found, rng = Devices.find(devices), np.random.default_rng(0)
    programs = Planning(config, found).programs
    step = [program for program in programs.training(devices) if program.trains][-1]
    variables = random_variables(programs.task)
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), step.state.optimizers)
    state, function = (
        jax.tree.map(jax.numpy.array, State(variables, zeros)),
        step.build(split or Split()),
    )
    if recipe is None:
        function = jax.jit(function, compiler_options=found.compiler_options())
    else:
        function = snugfit.jit(function, devices=devices, donate_argnums=0)

    def fill(shape):
        whole = np.issubdtype(shape.dtype, np.integer)
        values = rng.integers(4, size=shape.shape) if whole else rng.random(shape.shape)
        return values.astype(shape.dtype)

    metrics = []
    with forcing(recipe):
        for number in range(steps):
            state, found = function(state, jax.tree.map(fill, step.batch), Clock.at(1, number))
            metrics.append({name: float(value) for name, value in found.items()})
    return metrics, state


def planned(config, limit, **values):
    """The report alone. `train.plan` would also look for the fewest devices, which takes long."""
    return planning_for(load_config(config, values), limit).report()


def run_program(task, program, variables, batch, split=None):
    function = Programs(task).inference(program).build(split or Split())
    return compiled(lambda *arguments: function(*arguments), variables, batch, Clock.at(0))


def assert_close(actual, expected, tolerance=1e-4):
    """Every array agrees to `tolerance`, relative to its own largest value.

    An array that is zero but for rounding, such as the gradient of a bias in front of a norm,
    is held to a hundredth of the tree's largest value instead.
    """
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    floor = 0.01 * max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected))
    for (path, wanted), found in zip(
        jax.tree.leaves_with_path(expected), jax.tree.leaves(actual), strict=True
    ):
        assert np.shape(found) == np.shape(wanted), path
        assert np.abs(found - wanted).max() <= tolerance * max(np.abs(wanted).max(), floor), path


def assert_same_step(actual, expected):
    (state, metrics), (expected_state, expected_metrics) = actual, expected
    for name, gradients in expected_state.optimizers.items():
        assert_close(state.optimizers[name], gradients)
    assert metrics.keys() == expected_metrics.keys()
    for name, value in expected_metrics.items():
        np.testing.assert_allclose(metrics[name], value, rtol=1e-4)


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels)).save(path, **options)
    return path


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
