"""`snugfit.jit` and `snugfit.plan` on several CPU devices, against `jax.jit` on one."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import snugfit
from tests.snugfit.functions import MIB, pairwise, points, shape
from tests.snugfit.passes.support import assert_agree, normal

ADAM = optax.adam(1e-2, eps=1e-3)


def loss(weights, x):
    hidden = jnp.tanh(x @ weights["up"])
    hidden = (hidden - hidden.mean(0)) / hidden.std(0)  # Batch norm, over the whole batch.
    kept = jax.random.bernoulli(jax.random.key(0), 0.9, hidden.shape)
    return (((hidden * kept) @ weights["down"] - x) ** 2).mean()


def step(weights, state, x):
    value, gradients = jax.value_and_grad(loss)(weights, x)
    updates, state = ADAM.update(gradients, state)
    return value, optax.apply_updates(weights, updates), state


def arguments(batch=24, width=48, hidden=192):
    weights = {"up": normal(width, hidden) / 7, "down": normal(hidden, width) / 14}
    weights = jax.tree.map(jnp.asarray, weights)
    return weights, ADAM.init(weights), normal(batch, width)


def two_steps(function, weights, state, x):
    first, weights, state = function(weights, state, x)
    return first, *function(weights, state, x)


def at_smallest(function, *args, **keywords):
    least = snugfit.jit(function, memory_limit="1MiB", **keywords).report(*args).min_bytes
    return snugfit.jit(function, memory_limit=least, **keywords)


def mesh_of(*sizes, kind=AxisType.Auto):
    names = ("rows", "columns")[: len(sizes)]
    return Mesh(np.reshape(jax.devices(), sizes), names, axis_types=(kind,) * len(sizes))


def share(array):
    return array.sharding.shard_shape(array.shape)


@pytest.mark.parametrize(("devices", "batch"), [(4, 24), (3, 23)])
def test_a_step_agrees_with_one_device_with_room_and_without(devices, batch, compilations):
    expected = two_steps(jax.jit(step), *arguments(batch))
    keywords = {"devices": devices, "donate_argnums": (0, 1)}
    tight = at_smallest(step, *arguments(batch), **keywords)
    for function, split in ((snugfit.jit(step, **keywords), False), (tight, True)):
        function.lower(*arguments(batch))
        compiled = len(compilations)
        found = two_steps(function, *arguments(batch))
        assert_agree(found, expected, 1e-4)
        assert len(compilations) == compiled  # The second call finds its arguments in place.
        assert (share(found[2]["up"]) != (48, 192)) == split
        assert found[2]["up"].sharding.num_devices == devices


def test_the_optimiser_is_split_before_the_weights_as_the_limit_falls():
    args = jax.eval_shape(lambda: arguments(8, 1024, 4096))

    def split(mib):
        function = snugfit.jit(step, memory_limit=mib * MIB, devices=4, donate_argnums=(0, 1))
        report = function.report(*args)
        assert (report.fits, report.devices) == (True, 4)
        weights, state, batch = report.plan.shardings
        return [not x.is_fully_replicated for x in (batch, state[0].mu["up"], weights["up"])]

    assert split(400) == [True, False, False]
    assert split(120)[1:] == [True, False]
    assert split(75)[1:] == [True, True]


def test_state_made_in_the_plans_shardings_is_not_moved_or_planned_again(compilations):
    function = at_smallest(step, *arguments(), devices=4, donate_argnums=(0, 1))
    report = function.report(*jax.eval_shape(arguments))
    function.lower(*jax.eval_shape(arguments))
    compiled = len(compilations)
    placed = jax.jit(arguments, out_shardings=report.plan.shardings)()
    assert_agree(function(*placed), jax.jit(step)(*arguments()), 1e-4)
    assert len(compilations) == compiled
    assert placed[0]["up"].is_deleted()


def test_a_second_function_reads_its_executable_from_the_cache(compilations):
    first = snugfit.jit(step, memory_limit="1GiB", devices=4)(*arguments())
    compiled = len(compilations)
    assert_agree(snugfit.jit(step, memory_limit="1GiB", devices=4)(*arguments()), first, 0)
    assert len(compilations) == compiled


def test_one_image_is_split_into_bands_of_rows():
    def blurred(kernel, image):
        for _ in range(3):
            layout = "NHWC", "HWIO", "NHWC"
            image = lax.conv_general_dilated(image, kernel, (1, 1), "SAME", None, None, layout)
            image = jnp.tanh(image - image.mean((0, 1, 2)))
        return (image**2).mean()

    function, args = jax.grad(blurred), (normal(3, 3, 4, 4) / 6, normal(1, 250, 250, 4))
    spread, alone = snugfit.jit(function, devices=4), snugfit.jit(function)
    assert_agree(spread(*args), jax.jit(function)(*args), 1e-4)
    assert "neighbours' bands" in str(spread.report(*args).plan)
    temporaries = [f.report(*args).parts["temporaries"] for f in (spread, alone)]
    assert temporaries[0] < 0.6 * temporaries[1]


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_the_users_shardings_stay_and_each_share_is_chunked(kind):
    def function(weights, x):
        return jax.grad(lambda w: jnp.sin(jnp.tanh(x @ w)).sum())(weights), x * 2

    mesh, args = mesh_of(2, 2, kind=kind), (normal(8, 2048), normal(2048, 8))
    shardings = tuple(NamedSharding(mesh, spec) for spec in (P(None, "columns"), P("rows")))
    expected, placed = jax.jit(function)(*args), jax.device_put(args, shardings)
    with jax.set_mesh(mesh):
        tight = at_smallest(function, *placed)
        for planned in (snugfit.jit(function), tight):
            found = planned(*placed)
            assert_agree(found, expected, 1e-4)
            assert list(map(share, found)) == [(8, 1024), (1024, 8)]
        report = tight.report(*placed)
    assert "chunk" in {lever.kind for lever in report.levers}
    assert report.parts["temporaries"] < MIB


def test_a_shard_map_is_planned_inside():
    mesh = mesh_of(4)

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("rows")), out_specs=P())
    def total(weights, x):
        return lax.pmean(pairwise(jnp.tanh(x @ weights)), "rows")

    function, args = jax.value_and_grad(total), (normal(4, 4), points(4096))
    tight = at_smallest(function, *args)
    assert_agree(tight(*args), jax.jit(function)(*args), 1e-4)
    report = tight.report(*args)
    assert report.devices == 4
    assert report.parts["temporaries"] < 2 * MIB < report.unplanned_peak_bytes - report.peak_bytes


def test_constraints_and_in_and_out_shardings_are_followed():
    rows, columns = (NamedSharding(mesh_of(4), spec) for spec in (P("rows"), P(None, "rows")))

    def function(x):
        return jnp.tanh(lax.with_sharding_constraint(x @ x.T, columns)) @ x

    x = normal(512, 8) / 3
    found = at_smallest(function, x, in_shardings=(rows,), out_shardings=columns)(x)
    assert_agree(found, jnp.tanh(x @ x.T) @ x, 1e-4)
    assert found.sharding == columns


def test_loops_branches_and_callbacks_run_as_on_one_device():
    seen = []

    def function(x):
        y = lax.while_loop(lambda y: y.sum() < 1e4, lambda y: abs(y) * 2, jnp.tanh(x @ x.T))
        y = lax.cond(y[0, 0] > 0, jnp.sin, jnp.cos, y)
        jax.debug.callback(seen.append, y.sum())
        return jax.pure_callback(np.cos, y, y).sum(0)

    x = normal(24, 3)
    found = snugfit.jit(function, devices=4)(x)
    jax.effects_barrier()
    assert len(seen) == 1
    assert_agree(found, jax.jit(function)(x), 1e-4)


def test_nnx_objects_are_split_in_place():
    def train(model, optimiser, x):
        value, gradients = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
        optimiser.update(model, gradients)
        return value

    def made():
        model = nnx.Linear(64, 256, rngs=nnx.Rngs(0))
        return model, nnx.Optimizer(model, ADAM, wrt=nnx.Param), normal(10, 64)

    ours, theirs = made(), made()
    planned = at_smallest(train, *ours, devices=4, donate_argnums=(0, 1))
    for _ in range(2):
        assert_agree(planned(*ours), nnx.jit(train)(*theirs))
    assert share(ours[0].kernel[...]) == (64, 64)


def test_several_functions_share_one_layout():
    shapes = jax.eval_shape(arguments)
    functions = {
        "train": snugfit.Function(step, shapes, donate_argnums=(0, 1)),
        "evaluate": snugfit.Function(loss, (shapes[0], shapes[2])),
    }
    least = snugfit.plan(functions, memory_limit="1MiB", devices=4).min_bytes
    planned = snugfit.plan(functions, memory_limit=least, devices=4)
    shardings = planned.plan.shardings
    assert shardings["train"][0] == shardings["evaluate"][0]
    weights = planned.executables["train"](*arguments())[1]
    expected = loss(jax.jit(step)(*arguments())[1], arguments()[2])
    assert_agree(planned.executables["evaluate"](weights, arguments()[2]), expected, 1e-4)
    earlier = snugfit.Plan.from_json(planned.plan.to_json())
    assert snugfit.plan(functions, devices=4, earlier=earlier).plan == earlier


@pytest.mark.parametrize(
    ("devices", "cause"),
    [(0, "from 1 to"), ("2", "whole number"), (5, r"JAX has 4.*configure_process\(devices=5\)")],
)
def test_a_wrong_number_of_devices_is_named(devices, cause):
    with pytest.raises(ValueError, match=cause):
        snugfit.jit(jnp.sin, devices=devices).report(shape(4))


def test_arguments_on_other_devices_are_named():
    add, (first, second, *_) = snugfit.jit(lambda a, b: a + b), jax.devices()
    with pytest.raises(ValueError, match=r"one set of devices, but . is on .* and . is on"):
        add(jax.device_put(1.0, first), jax.device_put(1.0, second))
    spread = jax.device_put(np.ones(4), NamedSharding(mesh_of(4), P("rows")))
    with pytest.raises(ValueError, match="devices=2 was asked for, but x lies on 4"):
        snugfit.jit(lambda x: x + 1, devices=2)(spread)


HOST = """
import sys, jax, snugfit
address, index = sys.argv[1], int(sys.argv[2])
snugfit.configure_process(devices=2)
jax.distributed.initialize(
    address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
)
from jax.experimental.multihost_utils import process_allgather
from tests.snugfit.test_devices import *

keywords = {"devices": 4, "donate_argnums": (0, 1)}
least = snugfit.jit(step, memory_limit="1MiB", **keywords).report(*arguments()).min_bytes
# Alone, the second process would not need to split anything.
planned = snugfit.jit(step, memory_limit=least + index * 2**30, **keywords)
plan = planned.report(*arguments()).plan
found = two_steps(planned, *arguments())
assert share(found[2]["up"]) != (48, 192)
assert_agree(process_allgather(found, tiled=True), two_steps(jax.jit(step), *arguments()), 1e-4)
print("plan", plan.functions["step"].recipe)
"""


def test_two_processes_take_a_step_under_one_plan(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, address, str(index)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"SNUGFIT_CACHE": str(tmp_path / str(index))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for index in range(2)
    ]
    try:
        outputs = [host.communicate(timeout=200)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0], "\n".join(outputs)
    plans = [[line for line in text.splitlines() if line.startswith("plan")] for text in outputs]
    assert plans[0] == plans[1] != []
