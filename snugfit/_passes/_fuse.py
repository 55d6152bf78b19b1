"""Groups operations as XLA will, so that only the values which reach memory are left.

Each operation of the result is a "fusion". Its parameters say how long it takes, what scratch it
holds, and which inputs its outputs may be written over.
"""

from snugfit._cpu._kernels import scratch_bytes
from snugfit._graph import _kinds
from snugfit._graph._costs import Machine
from snugfit._graph._ir import Graph, Op, Value, free_inputs
from snugfit._graph._liveness import peak_bytes
from snugfit._graph._scan import body_of, is_scan, operands, results
from snugfit._passes._matmuls import layout, product_of

_FUSING = _kinds.FUSIBLE | _kinds.UPDATES
_WRITING = _kinds.UPDATES | _kinds.SCATTERS
_REARRANGING = _kinds.MOVES | {"transpose"}


def fuse(graph: Graph, machine: Machine) -> Graph:
    """The bodies of scans must be fused already."""
    outputs = set(graph.outputs)
    members: dict[Op, list[Op]] = {}  # By each fusion's last operation, which is its root.
    # The roots that read each value, and whether they read each element only once.
    readers: dict[Value, dict[Op, bool]] = {}
    for op in reversed(graph.ops):
        roots: dict[Op, bool] = {}
        for value in op.outputs:
            for root, once in readers.get(value, {}).items():
                roots[root] = once and roots.get(root, True)
        if not outputs.isdisjoint(op.outputs) or not _joins(op, roots):
            roots, members[op] = {op: True}, []
        size = max((value.size for value in op.outputs), default=0)
        for root, once in roots.items():
            members[root].append(op)
            for value in op.inputs:
                seen = readers.setdefault(value, {})
                seen[root] = once and value.size >= size and seen.get(root, True)
    return graph.with_ops([_fusion(ops[::-1], machine) for ops in reversed(members.values())])


def _joins(op: Op, roots: dict[Op, bool]) -> bool:
    if op.name in _kinds.VIEWS:
        return bool(roots)
    if op.name not in _kinds.FUSIBLE or len(roots) != 1 or op.pinned:
        return False
    ((root, once),) = roots.items()
    return once and root.name in _FUSING and root.stretch is op.stretch


def _fusion(ops: list[Op], machine: Machine) -> Op:
    root, inputs = ops[-1], free_inputs(ops)
    makers = {value: op for op in ops for value in op.outputs}
    scratch = 0 if root.name in _FUSING else _scratch_bytes(root, makers, machine)
    if is_scan(root):
        seconds = machine.seconds(root) + machine.traffic_seconds(results(root, root.outputs)[1])
    else:
        seconds = machine.launch_seconds + sum(map(machine.compute_seconds, ops))
        seconds += machine.traffic_seconds(_touched(ops, inputs))
        seconds += 2 * scratch / machine.memory_bandwidth
    # XLA would fill these arrays at the very start. A barrier can delay them by their scalar.
    fills = [
        fill
        for value in _written_over(root)
        if (fill := _base(value, makers)).constant is not None
        and (is_scan(root) or value.nbytes > machine.cache_bytes)
    ]
    inputs += dict.fromkeys(fills)
    params = {
        "root": root.name,
        "seconds": seconds,
        "scratch_bytes": scratch,
        "overwrites": _overwrites(ops, inputs, makers),
        "fills": bool(fills),
        "updates": root.params.get("updates", False),
    }
    body = Graph(inputs, ops, root.outputs)
    flags = root.effectful, root.repeatable, root.pinned, root.stretch
    return Op("fusion", None, inputs, root.outputs, root.origin, params, body, *flags)


def _touched(ops: list[Op], inputs: list[Value]) -> list[Value]:
    """What a fusion reads and writes. It does not pass over an array of which it takes a part."""
    root, parts = ops[-1], {}
    for op in ops:
        if op.name in ("take_chunk", "dynamic_slice", "gather", "slice"):
            parts[op.inputs[0]] = op.outputs[0]
    if root.name in _WRITING:
        parts[root.inputs[0]] = parts[root.outputs[0]] = root.inputs[1 + (root.name[0] == "s")]
    return [parts.get(value, value) for value in (*inputs, *root.outputs)]


def _written_over(root: Op) -> list[Value]:
    if is_scan(root):
        return operands(root, root.inputs).carry
    return list(root.inputs[:1]) if root.name in _WRITING else []


def _overwrites(
    ops: list[Op], inputs: list[Value], makers: dict[Value, Op]
) -> tuple[tuple[int, tuple[int, ...]], ...]:
    """For each output that can be made in place, the inputs whose buffer it may take."""
    root, places = ops[-1], {value: place for place, value in enumerate(inputs)}
    if written := _written_over(root):
        bases = (_base(value, makers) for value in written)
        return tuple(
            (output, (places[base],))
            for output, base in enumerate(bases)
            if base in places and base.nbytes == root.outputs[output].nbytes
        )
    if root.name not in _kinds.FUSIBLE or any(op.name in _REARRANGING for op in ops):
        return ()
    size = root.outputs[0].nbytes
    return ((0, tuple(place for value, place in places.items() if value.nbytes == size)),)


def _base(value: Value, makers: dict[Value, Op]) -> Value:
    while (op := makers.get(value)) and op.name in _kinds.VIEWS and op.inputs:
        value = op.inputs[0]
    return value


def _scratch_bytes(root: Op, makers: dict[Value, Op], machine: Machine) -> int:
    """The copies that an operation needs of operands which are views, and its own work space."""
    written = set(_written_over(root))
    copied = {
        value
        for value in root.inputs
        if value not in written and root.name not in _kinds.REDUCTIONS and _is_copy(value, makers)
    }
    own = 0
    if is_scan(root):
        body = body_of(root)
        slices = operands(root, body.inputs).stacked + results(root, body.outputs)[1]
        own = peak_bytes(body) + sum(value.nbytes for value in slices)
    elif root.name == "dot_general":
        sides = zip(root.inputs, (layout(root, 0), layout(root, 1)), strict=True)
        copied |= {value for value, lies in sides if lies is None}
        if machine.platform == "cpu":
            own = product_of(root).copied_size * root.outputs[0].dtype.itemsize
    elif root.name == "conv_general_dilated" and machine.platform == "cpu":
        own = scratch_bytes(root.name, root.params, root.inputs)
    elif root.name in ("while", "cond"):
        own = sum(value.nbytes for value in root.outputs)
    return own + sum(value.nbytes for value in copied)


def _is_copy(value: Value, makers: dict[Value, Op]) -> bool:
    while op := makers.get(value):
        grows = not op.inputs or op.inputs[0].size != value.size
        if grows or (op.name == "transpose" and len(value.shape) > 2):
            return True
        value = op.inputs[0]
    return False
