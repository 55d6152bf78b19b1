"""A kernel that is only reversed for a convolution, or after one, is not stored reversed.

JAX writes the gradients of a convolution, and a transposed one, with reversed kernels. The CPU's
forms mostly reverse them back, so the two must meet with no barrier or loop between them.
"""

from typing import Any

from jax import lax

from snugfit import _compat
from snugfit._graph._builder import Builder, merge_pairs, rewrite
from snugfit._graph._ir import Graph, Op, Value


def fold_reversals(graph: Graph) -> Graph:
    return merge_pairs(rewrite(graph, _reading_reversed), _giving_reversed)


def _reading_reversed(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    if op.name not in ("rev", "conv_general_dilated"):
        return None
    maker = producers.get(op.inputs[-1])
    if maker is None or maker.name != "rev":
        return None
    axes = set(maker.params["dimensions"])
    if op.name == "rev":
        return list(maker.inputs) if axes == set(op.params["dimensions"]) else None
    if axes != set(op.params["dimension_numbers"].rhs_spec[2:]):
        return None
    inputs, params = [op.inputs[0], *maker.inputs], {**op.params, "reverses_rhs": True}
    changes = {"inputs": inputs, "outputs": [op.outputs[0].like()], "params": params}
    return builder.add(op.replace(function=_convolve, **changes))


def _giving_reversed(maker: Op, op: Op) -> Op | None:
    if (maker.name, op.name) != ("conv_general_dilated", "rev"):
        return None
    if set(op.params["dimensions"]) != set(maker.params["dimension_numbers"].out_spec[2:]):
        return None
    return maker.replace(function=_convolve, params={**maker.params, "reverses_result": True})


def _convolve(
    lhs: Any, rhs: Any, *, reverses_rhs: bool = False, reverses_result: bool = False, **params: Any
) -> Any:
    numbers = params["dimension_numbers"]
    rhs = lax.rev(rhs, numbers.rhs_spec[2:]) if reverses_rhs else rhs
    result = _compat.bind(lax.conv_general_dilated_p, [lhs, rhs], params)
    return lax.rev(result, numbers.out_spec[2:]) if reverses_result else result
