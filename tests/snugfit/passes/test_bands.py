"""Convolutions, pooling and what lies between them give the same results in bands with halos.

`SNUGFIT_TEST_PROGRAMS=200` tries more geometries and networks.
"""

import dataclasses
import os
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import snugfit
from snugfit._graph._evaluate import evaluate
from snugfit._graph._ir import Graph
from snugfit._graph._jaxpr import graph_of
from snugfit._passes._band_forms import for_bands
from snugfit._passes._chunking._halos import _RULES
from snugfit._passes._chunking._loops import build_loop
from snugfit._passes._chunking._streams import Streams
from snugfit._passes._chunking._windows import find_windows
from snugfit._passes._kernels import use_cpu_kernels
from snugfit._passes._reversals import fold_reversals
from snugfit._search._candidates import Candidates
from snugfit._search._recipe import Recipe
from tests.snugfit.passes.support import NEVER, assert_agree, forced, normal
from tests.snugfit.passes.test_splits import with_gradient

SEEDS = range(int(os.getenv("SNUGFIT_TEST_PROGRAMS", "6")))
BANDED = Recipe(large_bytes=2048, room_bytes=2**15, budget_bytes=NEVER, slowdown=100, bands=True)


def check_every_halo(function, *args, seed=0):
    """Compares each operation with its own loops, and returns the names of those that have any."""
    rng = np.random.default_rng(seed)
    graph = for_bands(fold_reversals(graph_of(jax.make_jaxpr(function)(*args))), 0)
    streams, loops = Streams(graph, NEVER, bands=True), []
    for op in graph.ops:
        for step in ((op, split) for split in streams.splits(op) if split.has_halo):
            windows = find_windows({step: streams.halo(*step)}, [step])
            region = SimpleNamespace(
                steps=[step].copy, sinks=dict([step]), units=windows.units, windows=windows
            )
            size = int(rng.integers(1, windows.units // 2 + 2))
            loops.append((op, build_loop(region, size, use_cpu_kernels)))
    ops = [*graph.ops, *(step for _, loop in loops for step in loop.ops)]
    wholes = [op.outputs[0] for op, _ in loops]
    banded = [loop.results[op.outputs[0]] for op, loop in loops]
    results = jax.jit(lambda *args: evaluate(Graph(graph.inputs, ops, wholes + banded), args))(
        *args
    )
    assert_agree(results[len(wholes) :], results[: len(wholes)])
    return {op.name for op, _ in loops}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_convolution_of_any_geometry_and_its_gradients(seed):
    rng, rank = np.random.default_rng(seed), (2, 1, 2, 3, 1, 2)[seed % 6]
    strides, spreads, gaps = rng.integers(1, 4, (3, rank)).tolist()
    taps, edges = rng.integers(1, 5, rank), rng.integers(-1, 5, (rank, 2)).tolist()
    sides = rng.integers(12, 18, rank) if rank < 3 else rng.integers(8, 11, rank)
    gaps, groups = np.minimum(gaps, 2 if rank < 3 else 1).tolist(), int(rng.choice([1, 1, 2, 4]))
    if seed % 2:  # The CPU has forms of its own for what is not spread and strided at once.
        gaps, spreads = [1] * rank, [1] * rank
        strides, spreads = rng.permutation([[strides[0]] * rank, spreads]).tolist()
    axes = "DHW"[-rank:]
    first = rng.random() < 0.5
    layout = (f"NC{axes}", f"OI{axes}") if first else (f"N{axes}C", f"{axes}IO")
    image = normal(2, 4, *sides) if first else normal(2, *sides, 4)
    kernel = normal(8, 4 // groups, *taps) if first else normal(*taps, 4 // groups, 8)

    def convolve(image, kernel):
        options = strides, edges, spreads, gaps, (*layout, layout[0]), groups
        return lax.conv_general_dilated(image, kernel, *options)

    assert "conv_general_dilated" in check_every_halo(
        with_gradient(convolve), image, kernel, seed=seed
    )


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_pooling_of_any_geometry_and_its_derivatives(seed):
    rng = np.random.default_rng(seed)
    width, stride, rows = map(int, rng.integers((2, 1, 11), (5, 4, 20)))
    edges = [(0, 0), tuple(rng.integers(0, width, 2).tolist()), (0, 0)]
    start, pick = [(-np.inf, lax.max), (np.inf, lax.min)][seed // 2 % 2]

    def pool(x, start=start, operation=pick, gap=1):
        sizes = (1, width, 1), (1, stride, 1), edges
        return lax.reduce_window(x, start, operation, *sizes, window_dilation=(1, gap, 1))

    def all_of(x):
        summed = with_gradient(lambda x: pool(x, 0.0, lax.add, gap=2))(x)
        return with_gradient(pool)(x), jax.jvp(pool, (x,), (jnp.sin(x),)), summed

    names = check_every_halo(all_of, np.round(2 * normal(2, rows, 3)), seed=seed)
    assert names >= {"reduce_window_sum", "select_and_gather_add", "select_and_scatter_add"}


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_rows_that_are_moved(seed):
    rng = np.random.default_rng(seed)
    before, after, between, start, stride = map(int, rng.integers((-2, -2, 0, 0, 1), 4))

    def moves(x, fill):
        return (
            lax.pad(x, fill, [(before, after, between), (1, 0, 0)]),
            lax.slice_in_dim(x, start, 12, stride),
            jnp.concatenate([x[:1], x, x[::-1, ::-1]]),
            jnp.split(x, [start + 1]),
        )

    names = check_every_halo(moves, normal(13, 3), np.float32(7), seed=seed)
    assert names == {name for name in _RULES if not re.search("conv|window|select", name)}


def conv(x, kernel, stride=1, padding="SAME"):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


def norm(x, groups=2):
    parts = x.reshape(*x.shape[:3], groups, -1)
    return jax.nn.standardize(parts, (1, 2, 4), algorithm="stable").reshape(x.shape)


def padded(mode, width=1):
    edges = [(0, 0), (width, width), (width, width), (0, 0)]
    return lambda x, kernel: conv(jnp.pad(x, edges, mode), kernel, padding="VALID")


def resized(x, like, method):
    return jax.image.resize(x, like.shape, method)


def halved(x, start=-np.inf, operation=lax.max):
    return lax.reduce_window(x, start, operation, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def cropped(x, like):
    return x[:, : like.shape[1], : like.shape[2]]


def transposed(x, kernel):
    return lax.conv_transpose(x, kernel, (2, 2), "SAME")


def skip(x, kernel):
    both = jnp.concatenate([x, cropped(transposed(jnp.tanh(conv(x, kernel, 2)), kernel), x)], -1)
    return conv(both, jnp.concatenate([kernel, -kernel.mT], 2))


def dropout(x, kernel):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.7, x.shape), conv(x, kernel), 0)


def shuffled(x, kernel):
    _, rows, columns, channels = x.shape
    wide = conv(x, jnp.tile(kernel, 4) * jnp.linspace(0, 2, 4 * channels), 2)
    wide = wide.reshape(*wide.shape[:3], 2, 2, channels).swapaxes(2, 3)
    return cropped(wide.reshape(1, rows + rows % 2, columns + columns % 2, channels), x)


LAYERS = {
    "residual": lambda x, kernel: x + conv(x, kernel),
    "norm": lambda x, kernel: norm(conv(x, kernel)),
    "skip": skip,
    "reflect": padded("reflect"),
    "symmetric": lambda x, kernel: padded("symmetric", 3)(x, kernel)[:, 1:-3, 2:-2],
    "edge": padded("edge"),
    "wrap": padded("wrap"),
    "zeros": padded("constant"),
    "dropout": dropout,
    "shuffle": shuffled,
    "repeat": lambda x, kernel: cropped(conv(halved(x), kernel).repeat(2, 1).repeat(2, 2), x),
    "nearest": lambda x, kernel: resized(conv(halved(x, 0.0, lax.add), kernel), x, "nearest") / 9,
    "bilinear": lambda x, kernel: resized(conv(x, kernel, 2), x, "bilinear"),
    "gate": lambda x, kernel: conv(x * jax.nn.sigmoid(x.max((1, 2), keepdims=True)), kernel),
    "places": lambda x, kernel: conv(x + lax.broadcasted_iota(x.dtype, x.shape, 1) / 40, kernel),
    "upside down": lambda x, kernel: conv(x, kernel) + x[:, ::-1],
}


def network(names, rows, columns):
    def apply(kernels, image):
        x = conv(image, kernels[0][:, :, :1])
        for name, kernel in zip(names, kernels[1:-1], strict=True):
            x = LAYERS[name](jnp.tanh(x), kernel)
        return conv(jnp.tanh(x), kernels[-1][..., :1])

    kernels = [normal(3, 3, 4, 4, seed=seed) / 6 for seed in range(len(names) + 2)]
    return apply, kernels, normal(1, rows, columns, 1)


def training(apply):
    def step(kernels, image):
        def loss(kernels):
            return jnp.square(apply(kernels, image) - image).mean()

        value, gradients = jax.value_and_grad(loss)(kernels)
        return value, gradients

    return step


def band_levers(levers):
    return [lever for lever in levers if lever.kind == "bands"]


@pytest.mark.parametrize("seed", SEEDS[:-2])
def test_a_random_network_agrees_with_jit(seed):
    """Four seeds in a row have every kind of layer."""
    names = np.random.default_rng(seed // 4).permutation(list(LAYERS))[seed % 4 :: 4]
    rows, columns = np.random.default_rng(seed).integers((30, 8), (50, 12))
    apply, *args = network(names, int(rows), int(columns))
    assert band_levers(forced(BANDED, apply, *args).levers)


@pytest.mark.parametrize("seed", SEEDS[:-5])
def test_a_training_step_at_batch_1_agrees_with_jit(seed):
    rng = np.random.default_rng(seed)
    names = rng.choice(list(LAYERS), 2) if seed else ["reflect", "norm", "skip"]
    apply, *args = network(names, int(rng.integers(30, 50)), 10)
    recipe = dataclasses.replace(BANDED, budget_bytes=0)
    levers = forced(recipe, training(apply), *args, tolerance=1e-4).levers
    assert band_levers(levers) or seed  # Chunks of channels may do for another network.


def enlarged(kernels, x):
    x = jax.image.resize(jnp.tanh(conv(x, kernels[0])), (1, 3 * 40, 2 * 16, 8), "nearest")
    return conv(x, kernels[1])[:, ::3, ::2]


def channels_first(kernels, x):
    x = lax.conv(x.transpose(0, 3, 1, 2), kernels[0].T, (1, 1), "SAME")
    x = jax.nn.standardize(x.reshape(1, 2, -1), algorithm="stable").reshape(x.shape)
    return lax.conv(jnp.tanh(x), kernels[1].T, (1, 1), "SAME").transpose(0, 2, 3, 1)


def looked_up(kernels, x):
    table = kernels[0].reshape(9, 8)
    return conv(jnp.tanh(conv(table[(2 * x[..., 0]).astype(int)], kernels[1])), kernels[0])[..., :1]


@pytest.mark.parametrize("apply", [enlarged, channels_first, looked_up])
def test_lookups_and_flattened_norms_leave_no_wide_picture_whole(apply):
    args = [normal(3, 3, 1, 8) / 3, normal(3, 3, 8, 1) / 9], normal(1, 40, 16, 1)
    recipe = dataclasses.replace(BANDED, large_bytes=2 * args[1].nbytes, room_bytes=2**16)
    candidate = forced(recipe, training(apply), *args, tolerance=1e-4)
    assert band_levers(candidate.levers)
    assert max(value.size for op in candidate._fused.ops for value in op.outputs) < 8 * 40 * 16


def test_a_lookup_of_other_rows_is_not_taken_for_an_enlargement():
    def lookups(x, rows):
        return x[jnp.arange(8) * 3 % 4], x[rows], x[np.arange(8) // 2]

    args = normal(4, 3), np.arange(8) // 2
    graph = for_bands(graph_of(jax.make_jaxpr(lookups)(*args)), 0)
    assert [op.name for op in graph.ops].count("gather") == 2
    assert_agree(jax.jit(lambda *args: evaluate(graph, args))(*args), lookups(*args))


def test_rows_beyond_the_ends_reach_no_result():
    """They are zeros, of which this makes infinities and NaNs, and then adds up over the rows."""

    def apply(kernels, x):
        return conv(jnp.log(jnp.abs(conv(1 / x, kernels[0]))), kernels[1])

    args = [normal(3, 3, 1, 4), normal(3, 3, 4, 1)], 3 + jnp.tanh(normal(1, 37, 12, 1))
    assert band_levers(forced(BANDED, training(apply), *args, tolerance=1e-3).levers)


def test_bands_nest_where_one_row_is_too_large():
    apply, *args = network(["residual"], 19, 23)
    levers = band_levers(forced(dataclasses.replace(BANDED, room_bytes=4096), apply, *args).levers)
    assert {lever.detail[-1] for lever in levers} == {"1", "2"}


class TestUnderALimit:
    KERNELS = normal(3, 3, 1, 16), normal(3, 3, 16, 16) / 12, normal(3, 3, 16, 1) / 12
    IMAGE = normal(1, 301, 257, 1)

    @staticmethod
    def denoise(kernels, x):
        first, second, last = kernels
        return conv(jnp.tanh(conv(jnp.tanh(conv(x, first)), second)), last)

    def test_the_least_limit_fits_in_bands_that_the_report_names(self):
        args = self.KERNELS, self.IMAGE
        refusal = snugfit.jit(self.denoise, memory_limit="1MiB").report(*args)
        fitted = snugfit.jit(self.denoise, memory_limit=refusal.min_bytes)
        assert_agree(fitted(*args), jax.jit(self.denoise)(*args))
        assert refusal.min_bytes < refusal.unplanned_peak_bytes - 16 * self.IMAGE.nbytes
        assert re.search(r"test_bands.py:\d+.*\d+ bands with halos", str(fitted.report(*args)))

    def test_no_band_is_planned_where_other_levers_suffice(self, cache, monkeypatch):
        asked, get = [], Candidates.get
        monkeypatch.setattr(Candidates, "get", lambda *args: asked.append(args[1]) or get(*args))
        args = self.KERNELS, jax.ShapeDtypeStruct((16, *self.IMAGE.shape[1:]), np.float32)
        assert snugfit.jit(self.denoise, memory_limit="128MiB").report(*args).fits
        assert any(recipe.planned for recipe in asked)
        assert not any(recipe.bands for recipe in asked)
