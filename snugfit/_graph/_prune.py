"""Removes what no output and no effect needs."""

from collections.abc import Iterable, Sequence

from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._scan import body_of, is_scan, operands, results


def prune(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for op in reversed(graph.ops):
        if op.effectful or not needed.isdisjoint(op.outputs):
            op = _pruned_scan(op, needed) if is_scan(op) else op
            needed.update(op.inputs)
            kept.append(op)
    return graph.with_ops(kept[::-1])


def ancestors(ops: Sequence[Op], values: Iterable[Value]) -> list[Op]:
    """Those of `ops` that compute `values`, in their order."""
    needed, kept = set(values), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.outputs):
            needed.update(op.inputs)
            kept.append(op)
    return kept[::-1]


def _pruned_scan(op: Op, needed: set[Value]) -> Op:
    body = body_of(op)
    wanted = [value in needed for value in op.outputs]
    carry = operands(op, body.inputs).carry
    while True:  # A carry is needed if the next step reads it.
        outputs = [value for value, want in zip(body.outputs, wanted, strict=True) if want]
        pruned = prune(Graph(body.inputs, body.ops, outputs))
        read = {value for step in pruned.ops for value in step.inputs}.union(outputs)
        more = [index for index, value in enumerate(carry) if value in read and not wanted[index]]
        if not more:
            break
        for index in more:
            wanted[index] = True
    used = operands(op, [value in read for value in body.inputs])
    kept_carry = results(op, wanted)[0]
    keep = used.constants + kept_carry + used.stacked

    def only(values: Sequence[Value], flags: list[bool]) -> list[Value]:
        return [value for value, flag in zip(values, flags, strict=True) if flag]

    return op.replace(
        inputs=only(op.inputs, keep),
        outputs=only(op.outputs, wanted),
        params={**op.params, "constants": sum(used.constants), "carries": sum(kept_carry)},
        body=Graph(only(body.inputs, keep), pruned.ops, outputs),
    )
