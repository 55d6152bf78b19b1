import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.extend.random import threefry2x32_p

from snugfit._cpu import _convolution_forms
from snugfit._cpu._kernels import scratch_bytes, tuned
from snugfit._sizes import MIB
from snugfit._xla._platform import compiler_options

NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")
NWC, NCW = ("NWC", "WIO", "NWC"), ("NCW", "OIW", "NCW")


def faces(
    layout, batch, size, taps, inputs, outputs, strides=1, padding="SAME", dtype="float32", **more
):
    """The equations of a convolution, its kernel's gradient and its input's, and their operands."""
    sides = "DHW"[-len(size) :]
    groups = more.get("feature_group_count", 1)
    images = {"N": batch, "C": inputs * groups, **dict(zip(sides, size, strict=True))}
    kernel = {"I": inputs, "O": outputs * groups, **dict(zip(sides, taps, strict=True))}
    strides = (strides,) * len(size) if isinstance(strides, int) else strides

    def with_gradients(x, w):
        y, pull_back = jax.vjp(
            lambda x, w: lax.conv_general_dilated(
                x, w, strides, padding, dimension_numbers=layout, **more
            ),
            x,
            w,
        )
        return y, pull_back(y)

    traced = jax.make_jaxpr(with_gradients)(
        jax.ShapeDtypeStruct([images[axis] for axis in layout[0]], dtype),
        jax.ShapeDtypeStruct([kernel[axis] for axis in layout[1]], dtype),
    )
    found = [e for e in traced.eqns if e.primitive.name == "conv_general_dilated"]
    return [(e, [operand.aval for operand in e.invars]) for e in found]


def check(found, tolerance=1e-5):
    """Compares each tuned form with its primitive, and returns how many there were."""
    rng = np.random.default_rng(0)
    cases = [
        (equation, form, [rng.standard_normal(a.shape).astype(a.dtype) for a in avals])
        for equation, avals in found
        if (form := tuned("conv_general_dilated", equation.params, avals))
    ]

    def both(values):
        return [
            (*form(*operands), equation.primitive.bind(*operands, **equation.params))
            for (equation, form, _), operands in zip(cases, values, strict=True)
        ]

    for ours, theirs in jax.jit(both)([operands for _, _, operands in cases]):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)
    return len(cases)


def test_a_negative_edge_at_the_start_crops_the_images():
    """XLA's own convolution reads outside its images here, so the oracle crops them itself."""
    (equation, avals), *_ = faces(NHWC, 2, (6, 42), (3, 2), 8, 4, padding=((0, 0), (-2, 2)))
    x, w = (np.random.default_rng(0).standard_normal(a.shape, np.float32) for a in avals)
    (found,) = jax.jit(tuned("conv_general_dilated", equation.params, avals))(x, w)
    moved = np.pad(x[:, :, 2:], [(0, 0), (0, 0), (0, 2), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(moved, (3, 2), (1, 2))
    np.testing.assert_allclose(found, np.einsum("nhwirc,rcio->nhwo", patches, w), atol=1e-4)


@st.composite
def convolutions(draw):
    layout = draw(st.sampled_from([NHWC, NCHW, NWC, NCW, ("NHWC", "HWOI", "NCHW")]))

    def each(values):
        return draw(st.tuples(*[values] * (len(layout[0]) - 2)))

    def factors():
        return draw(st.sampled_from([each(st.just(2)), each(st.just(3)), each(st.integers(1, 3))]))

    more = {
        name: factors()
        for name in draw(st.sets(st.sampled_from(["strides", "lhs_dilation", "rhs_dilation"])))
    }
    return more | {
        "layout": layout,
        "batch": draw(st.integers(1, 3)),
        "size": each(st.integers(12, 17)),
        "taps": each(st.integers(1, 4)),
        "inputs": draw(st.sampled_from([1, 3, 8])),
        "outputs": draw(st.sampled_from([1, 2, 5])),
        "padding": each(st.tuples(st.integers(-1, 3), st.integers(-1, 3))),
        "feature_group_count": draw(st.sampled_from([1, 1, 1, 3])),
    }


@settings(max_examples=20)
@given(convolutions())
def test_any_convolution_and_its_gradients_match_the_primitive(convolution):
    assert check(faces(**convolution)) == 3


UP = {"lhs_dilation": (2, 2), "padding": [(2, 1)] * 2}
USUAL = {
    "strided with uneven padding": (NHWC, 5, (12, 10), (5, 5), 3, 4, {"strides": 2}),
    "channels first": (NCHW, 5, (9, 8), (7, 7), 3, 4, {"strides": 2}),
    "transposed": (NHWC, 5, (4, 5), (3, 3), 3, 4, UP),
    "signal": (NWC, 5, (40,), (11,), 3, 4, {"strides": 2}),
    "depthwise": (NHWC, 5, (8, 8), (3, 3), 1, 1, {"strides": 2, "feature_group_count": 4}),
    "padded by a whole stride": (
        NHWC,
        2,
        (5, 7),
        (4, 4),
        2,
        3,
        {"strides": 2, "padding": [(2, 2)] * 2},
    ),
    "whole vectors of examples": (NHWC, 19, (6, 5), (3, 3), 3, 4, {}),
    "volume": (("NCDHW", "OIDHW", "NCDHW"), 3, (4, 5, 6), (3, 2, 3), 2, 3, {"strides": 2}),
    "long rows": (NHWC, 2, (12, 14), (7, 7), 40, 2, {"strides": 2}),
    "few pixels": (NHWC, 1, (4, 4), (3, 3), 2, 9, {"strides": 2}),
    "Winograd": (NCHW, 1, (40, 42), (3, 3), 64, 64, {}),
}


@pytest.mark.parametrize("kind", USUAL)
def test_all_three_faces_of_the_usual_layers_are_tuned(kind, monkeypatch):
    monkeypatch.setattr(_convolution_forms, "_PART_BYTES", 1024)
    *sizes, more = USUAL[kind]
    assert check(faces(*sizes, **more)) == 3


def test_sixteen_bit_operands_keep_their_type():
    assert check(faces(NHWC, 2, (6, 6), (3, 3), 3, 4, 2, dtype=jnp.bfloat16), 1e-2) == 3


def test_a_large_batch_is_never_copied_whole():
    for equation, avals in faces(NCHW, 256, (64, 64), (3, 3), 32, 32, 2):
        form = tuned("conv_general_dilated", equation.params, avals)
        compiled = jax.jit(form).lower(*avals).compile(compiler_options("cpu"))
        held = compiled.memory_analysis().temp_size_in_bytes
        estimate = scratch_bytes("conv_general_dilated", equation.params, avals)
        assert held < 2 * estimate < 40 * MIB  # The images are 128 MiB.


@pytest.mark.parametrize(("dtype", "rank"), [("int32", 4), ("complex64", 4), ("float32", 6)])
def test_other_convolutions_keep_the_primitive(dtype, rank):
    x = jax.ShapeDtypeStruct((2,) * rank, dtype)
    traced = jax.make_jaxpr(lambda x: lax.conv(x, x, (1,) * (rank - 2), "SAME"))(x)
    (equation,) = traced.eqns
    assert tuned("conv_general_dilated", equation.params, [x, x]) is None
    assert scratch_bytes("conv_general_dilated", equation.params, [x, x]) == 0
    assert tuned("add", {}, [x, x]) is None


@pytest.mark.parametrize(
    "shapes", [[(), (), (3, 5), (3, 5)], [(3, 1), (3, 1), (1, 5), (1, 5)], [(7,), (7,), (), ()]]
)
def test_random_bits_are_the_primitives(shapes):
    rng = np.random.default_rng(0)
    operands = [rng.integers(0, 2**32, shape, np.uint32) for shape in shapes]
    ours = jax.jit(tuned("threefry2x32", {}, operands))(*operands)
    np.testing.assert_array_equal(ours, threefry2x32_p.bind(*operands), strict=True)
