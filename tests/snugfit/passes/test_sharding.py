"""The partitioner, forced along every axis and at every level, gives `jax.jit`'s results."""

import dataclasses
import itertools
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh

from snugfit._compiler import _on_each_device
from snugfit._layout import Specs
from snugfit._passes._sharding._assign import Assignment
from snugfit._passes._sharding._shares import PARTIAL
from snugfit._passes._sharding._spread import Level, Request
from snugfit._passes._sharding._ways import partial_way, whole_way
from snugfit._search._candidates import Candidates
from snugfit._search._recipe import UNPLANNED
from snugfit._xla._platform import compiler_options
from tests.snugfit.passes.programs import program
from tests.snugfit.passes.support import CHUNKED, TIGHTEST, assert_agree, normal

SEEDS = range(int(os.getenv("SNUGFIT_TEST_PROGRAMS", "8")))


def spread(function, args, count, recipe=UNPLANNED, specs=None):
    """One device's graph and the executable, once `count` devices have agreed with `jax.jit`."""
    jaxpr, arrays = jax.make_jaxpr(function)(*args), jax.tree.leaves(args)
    request = Request(
        axes={"devices": count},
        chosen_axis=None if specs else "devices",
        inputs=specs or [None] * len(arrays),
        outputs=[None] * len(jaxpr.out_avals),
        state=(),
        levels={},
        sources={},
    )
    candidates = Candidates(jaxpr, [False] * len(arrays), "cpu", request)
    shared, mesh = candidates.spread(recipe.spread), Mesh(jax.devices()[:count], ("devices",))
    run = _on_each_device(candidates.get(recipe).run, mesh, Specs(shared.inputs, shared.outputs))
    compiled = jax.jit(run).lower(*arrays).compile(compiler_options("cpu", count))
    assert_agree(compiled(*arrays), jax.jit(function)(*args), 1e-4, floor=1e-5)
    return shared.graph, compiled


def names(graph):
    return {op.name for op in graph.walk()}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_one_device(seed):
    function, args = program(seed)
    recipe = (UNPLANNED, CHUNKED, TIGHTEST)[(seed + seed // 3) % 3]
    recipe = dataclasses.replace(recipe, spread=Level(seed // 2 % 4))
    graph, _ = spread(function, args, (2, 3, 4)[seed % 3], recipe)
    assert names(graph) & {"psum", "all_gather", "reduce_scatter"}


@pytest.mark.parametrize("seed", SEEDS)
def test_it_agrees_whichever_way_each_operation_takes(seed, monkeypatch):
    rng = np.random.default_rng(seed)

    def any_way(self, op, held, sole_user):
        shares = [each.share for each in held]
        linear = [partial_way(op)] if set(shares) == {PARTIAL} else []
        ways = [whole_way(op), *self._ways(op, shares, None), *filter(None, linear)]
        return ways[rng.integers(len(ways))], 1.0

    monkeypatch.setattr(Assignment, "_cheapest", any_way)
    spread(*program(seed + 2000), (4, 2, 3)[seed % 3])


def banded(layer, rows, count):
    """A layer and its gradients, on one image whose rows are dealt among the devices."""

    def loss(kernel, image):
        image = jnp.tanh(image[:, :rows])  # Only rows that divide can come in shares.
        result = layer(kernel, image)
        return (result * normal(*result.shape)).sum()

    args = normal(4, 3, 2, 2), normal(1, -(-rows // count) * count, 64, 2)
    specs = [((),) * 4, ((), ("devices",), (), ())]
    return spread(jax.value_and_grad(loss, (0, 1)), args, count, specs=specs)[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_convolution_runs_in_bands_of_rows(seed):
    rng = np.random.default_rng(seed)
    stride, dilation, spacing, taps = map(int, rng.integers(1, (4, 3, 3, 5)))
    edges = tuple(map(int, rng.integers(0, 4, 2)))

    def layer(kernel, image):
        options = (stride, 1), (edges, (1, 1)), (dilation, 1), (spacing, 1)
        return lax.conv_general_dilated(image, kernel[:taps], *options, ("NHWC", "HWIO", "NHWC"))

    graph = banded(layer, int(rng.choice([83, 96, 101])), (2, 3, 4)[seed % 3])
    convolutions = [op for op in graph.walk() if op.name == "conv_general_dilated"]
    assert max(value.shape[1] for op in convolutions for value in op.inputs) < 83 * dilation


def pooled(operation, start, width, stride, padding):
    window = (1, width, 2, 1), (1, stride, 2, 1)
    return lambda kernel, x: lax.reduce_window(x, start, operation, *window, padding)


NEIGHBOURS = {
    **{
        f"{name} pool {width} by {stride} {padding}": pooled(*kind, width, stride, padding)
        for (name, *kind), (width, stride, padding) in itertools.product(
            [("max", lax.max, -np.inf), ("sum", lax.add, 0.0)],
            [(2, 2, "VALID"), (3, 2, "SAME"), (3, 1, "SAME")],
        )
    },
    "slice": lambda kernel, x: x[:, 3:-2] * x[:, 5:],
    "strided slice": lambda kernel, x: lax.slice_in_dim(x, 1, None, 3, axis=1),
    "pad": lambda kernel, x: lax.pad(x, 0.5, [(0, 0, 0), (2, -1, 1), (0, 0, 0), (0, 0, 0)]),
    "reflection": lambda kernel, x: jnp.pad(x, [(0, 0), (2, 2), (0, 0), (0, 0)], "reflect"),
    "concatenation": lambda kernel, x: jnp.concatenate([x[:, :4] ** 2, x], 1),
    "upsampling": lambda kernel, x: x.repeat(2, 1),
    "argmax": lambda kernel, x: x.max(1) * jnp.round(x).argmax(1),
    "norm": lambda kernel, x: (x - x.mean((1, 2))) / x.std((1, 2)),
}


@pytest.mark.parametrize(("rows", "count"), [(48, 4), (53, 3)])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_an_operation_that_reads_neighbouring_rows_agrees(name, rows, count):
    graph = banded(NEIGHBOURS[name], rows, count)
    if "pool" in name or "slice" in name:
        assert "all_gather" not in names(graph) or rows % count


def test_a_loop_that_communicates_is_fenced_off_from_other_collectives():
    """Otherwise CPU devices can deadlock, which only some runs would show."""

    def function(x, y):
        looped = lax.scan(lambda x, _: (jnp.tanh(x - x.mean(0)), None), x, length=3)[0]
        return looped, y.sum(0)

    specs, args = [(("devices",), ())] * 2, (normal(64, 32), normal(64, 32, seed=1))
    _, compiled = spread(function, args, 4, specs=specs)
    entry = compiled.as_text().partition("ENTRY")[2]
    order = re.findall(r"%(while|pmax|psum)[\w.]* = .* (?:while|all-reduce)\(", entry)
    assert order == ["pmax", "while", "pmax", "psum"]
