"""Split rules: along which axes each primitive can be computed a chunk at a time.

A rule lists every way. A primitive with no rule is computed whole, and ends the region around it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from snugfit._graph import _kinds
from snugfit._graph._ir import Op


class Split(NamedTuple):
    operands: tuple[int | None, ...]
    """The axis along which each operand is cut, or None if every chunk reads all of it."""
    axis: int | None
    """The axis along which the results are cut. None if each chunk adds to the whole result."""
    reduction: str = ""
    """How the chunks' results are then combined."""
    has_halo: bool = False
    """Whether a chunk reads other rows than its own. `_halos.py` has the rules for those."""


Step = tuple[Op, Split]

_Rule = Callable[[Op], Iterable[Split]]
RULES: dict[str, _Rule] = {}


def splits(op: Op) -> list[Split]:
    values = (*op.inputs, *op.outputs)
    if op.name not in RULES or op.effectful or not all(value.nbytes for value in values):
        return []
    return [split for split in RULES[op.name](op) if units(op, split) > 1]


def units(op: Op, split: Split) -> int:
    """The most chunks that it can be cut into. Axes that a reshape merges differ in length."""
    cut = zip(op.inputs, split.operands, strict=True)
    lengths = [value.shape[axis] for value, axis in cut if axis is not None]
    lengths += [value.shape[split.axis] for value in op.outputs if split.axis is not None]
    return math.gcd(*lengths)


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _along(op: Op, axes: Iterable[int]) -> Iterator[Split]:
    """The same axis of every operand that has it at full length."""
    for axis in axes:
        length = op.outputs[0].shape[axis]
        cut = (axis if x.shape[axis : axis + 1] == (length,) else None for x in op.inputs)
        yield Split(tuple(cut), axis)


def _other_axes(op: Op, excluded: Iterable[int]) -> Iterator[Split]:
    rank = len(op.outputs[0].shape)
    return _along(op, sorted(set(range(rank)) - {axis % rank for axis in excluded}))


@_rule(*sorted(_kinds.ELEMENTWISE), "iota")
def _elementwise(op: Op) -> Iterator[Split]:
    rank = len(op.outputs[0].shape)
    if op.name == "bitcast_convert_type":  # Between widths, it adds or removes a last axis.
        rank = min(rank, len(op.inputs[0].shape))
    return _along(op, range(rank))


@_rule("optimization_barrier")
def _barrier(op: Op) -> Iterable[Split]:
    """One around a single array stays around each chunk. One that ties several is left alone."""
    return _along(op, range(len(op.outputs[0].shape))) if len(op.inputs) == 1 else ()


@_rule("broadcast_in_dim")
def _broadcast(op: Op) -> Iterator[Split]:
    source, result = op.inputs[0].shape, op.outputs[0].shape
    origins = {
        axis: origin
        for origin, axis in enumerate(op.params["broadcast_dimensions"])
        if source[origin] == result[axis]
    }
    return (Split((origins.get(axis),), axis) for axis in range(len(result)))


@_rule("transpose")
def _transpose(op: Op) -> Iterator[Split]:
    return (Split((origin,), axis) for axis, origin in enumerate(op.params["permutation"]))


@_rule("reshape", "squeeze")
def _reshape(op: Op) -> Iterator[Split]:
    """An axis matches another if the same number of elements lie before each."""
    source, result = op.inputs[0].shape, op.outputs[0].shape
    order = op.params.get("dimensions") if op.name == "reshape" else None
    before = 1
    for origin in order or range(len(source)):
        for axis in range(len(result)):
            if math.prod(result[:axis]) == before:
                yield Split((origin,), axis)
        before *= source[origin]


@_rule("slice", "dynamic_slice", "dynamic_update_slice", "split", "take_chunk", "put_chunk")
def _whole_axes(op: Op) -> Iterator[Split]:
    """The axes from which nothing is cut."""
    arrays = [value for value in (*op.inputs, *op.outputs) if value.shape]
    rank = len(op.outputs[0].shape)
    cut = [axis for axis in range(rank) if len({value.shape[axis] for value in arrays}) > 1]
    return _other_axes(op, cut + ([op.params["axis"]] if "axis" in op.params else []))


@_rule(*sorted(_kinds.COLLECTIVES))
def _collective(op: Op) -> Iterator[Split]:
    """The axes along which devices neither join nor deal out their shares."""
    names = ("all_gather_dimension", "scatter_dimension", "split_axis", "concat_axis")
    if len(op.inputs) == 1 and len(op.inputs[0].shape) == len(op.outputs[0].shape):
        yield from _other_axes(op, (op.params[name] for name in names if name in op.params))


@_rule("concatenate", "sort")
def _all_but_dimension(op: Op) -> Iterator[Split]:
    return _other_axes(op, [op.params["dimension"]])


@_rule("cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "top_k")
def _all_but_axis(op: Op) -> Iterator[Split]:
    return _other_axes(op, [op.params.get("axis", -1)])


@_rule("rev")
def _reverse(op: Op) -> Iterator[Split]:
    return _other_axes(op, op.params["dimensions"])


@_rule("tile")
def _tile(op: Op) -> Iterator[Split]:
    return _other_axes(op, (axis for axis, times in enumerate(op.params["reps"]) if times != 1))


@_rule("pad")
def _pad(op: Op) -> Iterator[Split]:
    edges = enumerate(op.params["padding_config"])
    return _other_axes(op, (axis for axis, amounts in edges if any(amounts)))


@_rule("stack")
def _stack(op: Op) -> Iterator[Split]:
    for origin in range(len(op.inputs[0].shape)):
        yield Split((origin,) * len(op.inputs), origin + (origin >= op.params["axis"]))


@_rule("unstack")
def _unstack(op: Op) -> Iterator[Split]:
    for axis in range(len(op.outputs[0].shape)):
        yield Split((axis + (axis >= op.params["axis"]),), axis)


@_rule(*sorted(_kinds.REDUCTIONS))
def _reduction(op: Op) -> Iterator[Split]:
    reduced = op.params["axes"]
    kept = [axis for axis in range(len(op.inputs[0].shape)) if axis not in reduced]
    yield from (Split((origin,), axis) for axis, origin in enumerate(kept))
    yield from (Split((origin,), None, op.name.removeprefix("reduce_")) for origin in reduced)


@_rule("dot_general")
def _matmul(op: Op) -> Iterator[Split]:
    contracted, batched = op.params["dimension_numbers"]
    left, right = (
        [axis for axis in range(len(value.shape)) if axis not in (*contracted[i], *batched[i])]
        for i, value in enumerate(op.inputs)
    )
    pairs = [*zip(*batched, strict=True), *((a, None) for a in left), *((None, a) for a in right)]
    yield from (Split(pair, axis) for axis, pair in enumerate(pairs))
    yield from (Split(pair, None, "sum") for pair in zip(*contracted, strict=True))


@_rule("conv_general_dilated")
def _convolution(op: Op) -> Iterator[Split]:
    """By examples, by output channels, or by the input channels that are summed.

    The gradient of a kernel is a convolution too, in which the examples are what is summed.
    """
    images, kernel, result = op.params["dimension_numbers"]
    channel_groups, batch_groups = op.params["feature_group_count"], op.params["batch_group_count"]
    if batch_groups == 1:
        yield Split((images[0], None), result[0])
    if channel_groups == batch_groups == 1:
        yield Split((None, kernel[0]), result[1])
    if channel_groups == 1:
        yield Split((images[1], kernel[1]), None, "sum")


@_rule(
    "reduce_window_max",
    "reduce_window_min",
    "reduce_window_sum",
    "select_and_gather_add",
    "select_and_scatter_add",
)
def _pooling(op: Op) -> Iterator[Split]:
    """Pooling and its derivatives, along the axes that the window does not span."""
    names = ("window_dimensions", "window_strides", "base_dilation")
    sizes = zip(*(op.params[name] for name in names if name in op.params), strict=True)
    windows = enumerate(zip(sizes, op.params["padding"], strict=True))
    return _other_axes(op, (axis for axis, (size, edges) in windows if max(size) > 1 or any(edges)))


@_rule("fft")
def _fourier(op: Op) -> Iterator[Split]:
    return _other_axes(op, range(-len(op.params["fft_lengths"]), 0))


@_rule(
    "cholesky", "eig", "eigh", "geqrf", "householder_product", "lu", "qr", "svd", "triangular_solve"
)
def _matrices(op: Op) -> Iterator[Split]:
    """By the batch. A triangular solve also treats its right-hand sides one by one."""
    rank = len(op.inputs[0].shape)
    yield from _along(op, range(rank - 2))
    if op.name == "triangular_solve":
        axis = rank - 1 if op.params["left_side"] else rank - 2
        yield Split((None, axis), axis)


@_rule("gather")
def _gather(op: Op) -> Iterator[Split]:
    numbers, sizes, table = op.params["dimension_numbers"], op.params["slice_sizes"], op.inputs[0]
    paired = dict(
        zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    )
    lookups = [axis for axis in range(len(op.outputs[0].shape)) if axis not in numbers.offset_dims]
    yield from (Split((paired.get(index), index), axis) for index, axis in enumerate(lookups))
    gone = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    windows = [axis for axis in range(len(table.shape)) if axis not in gone]
    for origin, axis in zip(windows, numbers.offset_dims, strict=True):
        if sizes[origin] == table.shape[origin] and origin not in numbers.start_index_map:
            yield Split((origin, None), axis)
    for origin in numbers.start_index_map:
        if sizes[origin] == 1:
            yield Split((origin, None), None, "lookup")


@_rule(*sorted(_kinds.SCATTERS))
def _scatter(op: Op) -> Iterator[Split]:
    numbers, (table, _, updates) = op.params["dimension_numbers"], op.inputs
    indexed = numbers.scatter_dims_to_operand_dims
    paired = dict(
        zip(numbers.scatter_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    )
    writes = [axis for axis in range(len(updates.shape)) if axis not in numbers.update_window_dims]
    for index, axis in enumerate(writes):
        if index in paired:
            yield Split((paired[index], index, axis), paired[index])
        else:
            yield Split((None, index, axis), None, "scatter")
    gone = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    others = [axis for axis in range(len(table.shape)) if axis not in gone]
    windows = dict(zip(others, numbers.update_window_dims, strict=True))
    for axis, length in enumerate(table.shape):
        width = updates.shape[windows[axis]] if axis in windows else 1
        if axis in indexed and width == 1:
            yield Split((axis, None, None), axis)
        elif axis in windows and axis not in indexed and width == length:
            yield Split((axis, None, windows[axis]), axis)
