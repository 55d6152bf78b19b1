"""Every way to split every primitive gives the whole operation's result, in unequal chunks."""

import functools
import gc
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from snugfit import _compat
from snugfit._graph import _kinds
from snugfit._graph._evaluate import evaluate
from snugfit._graph._ir import Graph
from snugfit._graph._jaxpr import graph_of
from snugfit._passes._chunking._loops import build_loop
from snugfit._passes._chunking._splits import RULES, splits, units
from tests.snugfit.passes.support import assert_agree, normal

X, Y = normal(5, 7, 3), normal(5, 7, 3, seed=1)
UNIT = (np.tanh(X[0]) + 1) / 2
WHOLE = np.round(3 * X).astype(np.int32)
TIED = np.round(X)
IMAGES = normal(5, 7, 6, 3)
SQUARES = normal(5, 3, 3)
POSITIVE = SQUARES @ SQUARES.mT + np.eye(3, dtype=np.float32)
ROWS = np.array([[6, 0, 3], [9, 3, -1], [2, 2, 5], [-9, 4, 7], [1, 6, 6]], np.int32)
"""Indices into an axis of 7, some of them repeated, negative or out of bounds."""
MODES = ("fill", "clip")


def each(names, *operands):
    """Those of the functions in `lax` that this version of JAX has."""
    functions = [getattr(lax, name) for name in names.split() if hasattr(lax, name)]
    return lambda *operands: [function(*operands) for function in functions], *operands


def with_gradient(function):
    def both(*args):
        result, pull = jax.vjp(function, *args)
        return result, pull(jnp.cos(result))

    return both


def convolution(**options):
    settings = {"window_strides": (1, 1), "padding": "SAME"} | options
    layout = ("NHWC", "HWIO", "NHWC")
    return functools.partial(lax.conv_general_dilated, dimension_numbers=layout, **settings)


def pool(x, start, operation):
    return lax.reduce_window(x, start, operation, (1, 3, 2, 1), (1, 2, 1, 1), "SAME")


def scatters(table, rows, updates):
    places = table.at[:, rows]
    ways = (places.add, places.subtract, places.multiply, places.max, places.min)
    return [way(updates, mode=mode) for way in ways for mode in MODES]


EXAMPLES = {
    "barrier": (lax.optimization_barrier, X),
    "one operand": each(
        """abs acos acospi asin asinh asinpi atan atanh atanpi bessel_i0e bessel_i1e cbrt ceil cos
        cosh cospi digamma erf erf_inv erfc exp exp2 exp2m1 expm1 floor is_finite lgamma log log1p
        log2 log2p1 logistic neg one_minus_square round rsqrt sign sin sinh sinpi sqrt square tan
        tanh tanpi""",
        UNIT,
    ),
    "two operands": each(
        """add atan2 atan2pi complex div eq ge gt igamma igamma_grad_a igammac le lt max min mul ne
        nextafter pow rem sub""",
        UNIT,
        UNIT[:1] + 1,
    ),
    "three operands": each("betainc clamp fma fmuladd", UNIT, UNIT[::-1], UNIT),
    "above one": (
        lambda x: (lax.acosh(x), lax.zeta(x, x), lax.polygamma(jnp.ones_like(x), x), x**3),
        UNIT + 1.5,
    ),
    "one integer": each("bitwise_not clz population_count", WHOLE),
    "two integers": each(
        """bitwise_and bitwise_or bitwise_xor mulhi shift_left shift_right_arithmetic
        shift_right_logical""",
        WHOLE,
        abs(WHOLE[:, :1]),
    ),
    "complex": (lambda z: (z.real, z.imag, z.conj(), jnp.fft.fft(z)), X + 1j * Y),
    "types": (
        lambda x: (
            x.astype(jnp.bfloat16),
            lax.reduce_precision(x, 5, 10),
            lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.uint8), np.int32),
        ),
        X,
    ),
    "identities": (lambda x: checkpoint_name(lax.stop_gradient(jnp.copy(x)), "name"), X),
    "selection": (lambda x, y: jnp.where(x > 0, x, y), X, Y),
    "total order": (lambda *x: [p.bind(*x) for p in (lax.eq_to_p, lax.le_to_p, lax.lt_to_p)], X, Y),
    "sum of cotangents": (jax.grad(lambda x: (x * jnp.sin(x)).sum()), X),
    "random": (lambda a, b: _compat.threefry(a, b, b, a), *abs(WHOLE[:2]).astype(np.uint32)),
    "iota": (lambda: (lax.broadcasted_iota(int, (5, 7), 1), lax.iota(jnp.bfloat16, 601)),),
    "broadcast": (lambda x: lax.broadcast_in_dim(x, (5, 3, 7, 11), (0, 2, 3)), X[..., :1]),
    "transpose": (lambda x: x.transpose(2, 0, 1), X),
    "reshape": (
        lambda x: (
            x.reshape(35, 3).reshape(5, 21),
            x.reshape(5, 1, 7, 3).squeeze(1),
            lax.reshape(x, (21, 5), (1, 2, 0)),
        ),
        X,
    ),
    "slices": (
        lambda x, i: (
            x[:, 1:6:2],
            lax.dynamic_slice_in_dim(x, i, 3, 1),
            lax.dynamic_update_slice_in_dim(x, -x[:2], i, 0),
            jnp.split(x, [2], 1),
        ),
        X,
        2,
    ),
    "joins": (
        lambda x, y: (jnp.concatenate([x, y], 1), jnp.stack([x, y], 1), jnp.unstack(x, axis=2)),
        X,
        Y,
    ),
    "moves": (
        lambda x: (
            x[:, ::-1],
            jnp.tile(x, (1, 2, 1)),
            lax.pad(x, 2.0, [(0, 0, 0), (-1, 1, 0), (0, 0, 0)]),
            lax.pad(x, 2.0, [(0, 0, 1), (0, 0, 0), (1, 2, 0)]),
        ),
        X,
    ),
    "cumulative": each("cumlogsumexp cummax cummin cumprod cumsum", X),
    "sorts": (lambda x: (jnp.argsort(x, 1), lax.top_k(x, 2)), TIED),
    "reductions": (lambda x: (x.sum((0, 2)), x.prod(1), x.max(0), x.min((1, 2))), X),
    "narrow sum": (lambda x: lax.reduce_sum(x, (0,)), np.ones((67, 3), jnp.bfloat16)),
    "integer reductions": (
        lambda x: (x.max(1), x.min(1), *each("reduce_and reduce_or reduce_xor")[0](x, (1,))),
        WHOLE,
    ),
    "boolean reductions": (lambda x: (x.any(1), x.all(0), x.max(1), x[0] @ x[0].T), X > 1),
    "places of ties": (lambda x: (x.argmax(1), x.argmin(0)), TIED),
    "places of NaNs": (lambda x: (x.argmax(1), x.argmin(1)), np.where(X > 1, np.nan, X)),
    "places of infinities": (lambda x: (x.argmax(1), x.max(1)), np.where(X < 1, -np.inf, X)),
    "matmuls": (
        lambda x, y: (jnp.einsum("bid,bjd->bij", x, y), jnp.einsum("bid,bie->de", x, y)),
        X,
        Y,
    ),
    "convolution": (with_gradient(convolution(window_strides=(2, 1))), IMAGES, normal(3, 2, 3, 5)),
    "grouped convolution": (
        with_gradient(convolution(feature_group_count=3, rhs_dilation=(2, 1))),
        IMAGES,
        normal(3, 3, 1, 6),
    ),
    "pooling": (
        with_gradient(
            lambda x: pool(x, -np.inf, lax.max) + pool(x, np.inf, lax.min) + pool(x, 0.0, lax.add)
        ),
        IMAGES,
    ),
    "tangent of pooling": (
        lambda x: jax.jvp(lambda x: pool(x, -np.inf, lax.max), (x,), (-x,)),
        IMAGES,
    ),
    "real transforms": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x, axis=1), axis=1), X),
    "decompositions": (
        lambda x: (
            lax.linalg.cholesky(x),
            lax.linalg.eig(x),
            lax.linalg.eigh(x),
            lax.linalg.lu(x),
            lax.linalg.qr(x),
            lax.linalg.svd(x),
            lax.linalg.householder_product(*jnp.linalg.qr(x, mode="raw")),
        ),
        POSITIVE,
    ),
    "solves": (
        lambda a, b: (
            lax.linalg.triangular_solve(a, b),
            lax.linalg.triangular_solve(a, b.mT, left_side=True, transpose_a=True),
        ),
        POSITIVE,
        X,
    ),
    "gathers": (lambda x, i: [x.at[:, i].get(mode=mode) for mode in MODES], X, ROWS),
    "gathers by pairs": (lambda x, i: x[i % 5, i[::-1] % 7], X, ROWS),
    "gathers by example": (lambda x, i: jnp.take_along_axis(x, i, 1), X[..., 0], ROWS),
    "gathers by bytes": (lambda x, i: jnp.take(x, i, 0), normal(301, 3), ROWS.astype(np.uint8)),
    "windows": (jax.vmap(lambda x, i: lax.dynamic_slice_in_dim(x, i, 3)), X, ROWS[:, 0]),
    "scatters": (scatters, X[..., 0], ROWS[:, 0], normal(5, 5)),
    "writes": (lambda x, i, y: x.at[i].set(y), X[0], np.array([4, 9, 0, 2, 6]), Y[:, 0]),
    "scatters by example": (jax.vmap(lambda x, i, y: x.at[i].add(y)), X, ROWS, SQUARES),
}
if hasattr(lax, "polynomial"):  # From jax 0.12 on.
    EXAMPLES["polynomial"] = (lambda x, y: lax.polynomial(x, [y, 2.0, -y]), X, Y)


def graph_and_arguments(name):
    function, *args = EXAMPLES[name]
    return graph_of(jax.make_jaxpr(function)(*args)), args


def in_chunks(op, split):
    """The loop of this one operation, with a shorter last chunk wherever its length allows."""
    count = units(op, split)
    region = SimpleNamespace(
        steps=lambda: [(op, split)], sinks={op: split}, units=count, windows=None
    )
    return build_loop(region, next((n for n in range(2, count) if count % n), 1), lambda x: x)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_split_gives_the_whole_result(name):
    graph, args = graph_and_arguments(name)
    ops, wholes, chunked = list(graph.ops), [], []
    for op in graph.ops:
        ways = splits(op)
        for split in ways[-1:] if op.name in _kinds.ELEMENTWISE else ways:
            loop = in_chunks(op, split)
            ops += loop.ops
            wholes += op.outputs
            chunked += [loop.results[value] for value in op.outputs]
    assert wholes
    both = Graph(graph.inputs, ops, wholes + chunked)
    results = jax.jit(lambda *args: evaluate(both, args))(*args)
    assert_agree(results[len(wholes) :], results[: len(wholes)])


def test_every_rule_has_an_example():
    gc.unfreeze()
    existing = {item.name for item in gc.get_objects() if type(item) is core.Primitive}
    graphs = (graph_and_arguments(name)[0] for name in EXAMPLES)
    reached = {op.name for graph in graphs for op in graph.ops if splits(op)}
    assert len(existing & set(RULES)) > 120
    assert existing & set(RULES) - reached == _kinds.COLLECTIVES == set(COLLECTIVES)


COLLECTIVES = {
    "all_gather": functools.partial(lax.all_gather, axis=1, tiled=True),
    "all_to_all": functools.partial(lax.all_to_all, split_axis=1, concat_axis=0, tiled=True),
    "pmax": lax.pmax,
    "pmin": lax.pmin,
    "ppermute": functools.partial(lax.ppermute, perm=[(0, 1), (1, 0)]),
    "psum": lax.psum,
    "reduce_scatter": functools.partial(lax.psum_scatter, scatter_dimension=1, tiled=True),
}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_every_split_of_a_collective_gives_the_whole_result(name):
    def on_each_device(x):
        graph = graph_of(jax.make_jaxpr(lambda x: COLLECTIVES[name](x, "devices"))(x))
        (op,) = (op for op in graph.ops if op.name == name)
        loops = [in_chunks(op, split) for split in splits(op)]
        ops = [*graph.ops, *(step for loop in loops for step in loop.ops)]
        chunked = [loop.results[op.outputs[0]] for loop in loops]
        return evaluate(Graph(graph.inputs, ops, [op.outputs[0], *chunked]), [x])

    mesh, rows = jax.sharding.Mesh(jax.devices()[:2], "devices"), jax.P("devices")
    mapped = jax.shard_map(
        on_each_device, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False
    )
    whole, *chunked = jax.jit(mapped)(normal(10, 6, 7))
    assert chunked
    assert_agree(chunked, [whole] * len(chunked))
