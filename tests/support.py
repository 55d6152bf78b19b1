"""Helpers that several test modules share."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx
from orbax.checkpoint import v1 as ocp
from PIL import Image
from train.memory._analysis import Computation, compile_program
from train.memory._device import Device
from train.memory._placement import Placement

from train import Layout, Levers, Sites
from train.planning._planning import Planning
from train.step._executables import Executables
from train.step._model import AbstractModel, variables_of
from train.step._opt_ins import OptIns
from train.step._programs import Programs
from train.step._step import Clock, State, Step
from train.task._config_files import load_config

ROOT = Path(__file__).parents[1]
TOY = str(ROOT / "tests/tasks/toy.py")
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
    return jax.tree.map(lambda leaf: np.asarray(leaf).tobytes(), parts)


def assert_same_run(workdir, other, step):
    assert (workdir / "metrics.jsonl").read_text() == (other / "metrics.jsonl").read_text()
    assert arrays(workdir, step) == arrays(other, step)


def compiled(function, *args):
    """`function(*args)` under XLA's options of a real run."""
    options = Device.default().compiler_options()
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


def take_step(task, batch, levers=None, *, rate=0.01, step=3, opt_ins=None):
    """One real step of the last stage. The state's optimisers then hold the gradients."""
    levers, blueprint, stage = levers or Levers(), AbstractModel(task), task.stages()[-1]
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
    placement = Placement(Device.default().members)
    options = (levers.microbatch_size, placement, False, opt_ins or OptIns())
    function = Step(blueprint, stage, Sites(levers), *options).__call__
    return compiled(function, State(variables, optimizers), batch, Clock.at(1, step))


def trajectory(config, layout=None, levers=None, *, steps=3):
    """The metrics of a few steps of the last stage under a forced plan, and the state after."""
    layout = layout or Layout()
    planning = Planning(config, None, device=Device.default().with_count(layout.devices))
    attempt, rng = planning.attempt(layout, 0, print), np.random.default_rng(0)
    placed, step, stage = attempt.placed, attempt.largest_step, planning.computations.stages[-1]
    code, _ = compile_program(step, levers or Levers(), planning.device)
    executables = Executables(placed, {step.name: code}, {step.name: step.inputs})
    slots, values = placed.state_slots(stage), random_variables(placed.task)
    state = State(
        {path: slot.put(values[path]) for path, slot in slots.variables.items()},
        jax.tree.map(lambda slot: slot.put(np.zeros(slot.shape)), slots.optimizers),
    )

    def fill(shape):
        whole = np.issubdtype(shape.dtype, np.integer)
        values = rng.integers(4, size=shape.shape) if whole else rng.random(shape.shape)
        return values.astype(shape.dtype)

    metrics = []
    for number in range(steps):
        batch = jax.tree.map(fill, placed.batch_shapes(stage)[-1])
        state, found = executables.step(stage, state, batch, Clock.at(1, number))
        metrics.append(found)
    return metrics, state


def planned(config, limit, **values):
    """The report alone. `train.plan` would also look for the fewest devices, which takes long."""
    return Planning(load_config(config, values), limit).training(0, compile_all=False)[0]


def run_program(task, program, variables, batch, levers=None):
    (computation,) = Programs(task).inference([program])
    return compiled(computation.build(levers or Levers()), variables, batch, Clock.at(0))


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


def on_one_device(build, arguments, **more):
    """A program with no state."""
    return Computation(
        name="program",
        build=build,
        arguments=arguments,
        mesh=Placement(Device.default().members).mesh,
        inputs=(None,) * len(arguments),
        state_bytes=0,
        **more,
    )
