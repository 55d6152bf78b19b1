"""A scan and its gradient keep a few carries, in place of the residuals of every step.

After differentiation, a forward scan stacks residuals and a reversed scan reads them. Here the
forward scan stacks only its carry, at the start of every segment of k steps, and the reader makes
a segment's residuals again from that. With n steps, k = sqrt(n * carry / residuals) holds least.
Where there is room, it also stacks the results of its dearest matmuls, which then run only once.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._builder import Builder
from snugfit._graph._costs import Machine
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._prune import ancestors, prune
from snugfit._graph._scan import Operands, body_of, is_scan, operands, results, scan_op
from snugfit._passes._lever import Lever

_Step = Callable[[Builder, Operands[Value]], Sequence[Value]]


class _Span(NamedTuple):
    """Steps `start` and on, as `segments` of `length` steps."""

    start: int
    segments: int
    length: int


def shorten_scans(graph: Graph, large_bytes: int, kept_bytes: int, machine: Machine) -> Graph:
    """Rewrites every scan whose residuals take more than `large_bytes`."""
    saved = _worth_keeping(graph, large_bytes, kept_bytes, machine) if kept_bytes else set()
    while pair := next(_paying_pairs(graph, large_bytes), None):
        graph = pair.rewritten(graph, large_bytes, saved)
    return graph


def _paying_pairs(graph: Graph, large_bytes: int) -> Iterator["_Pair"]:
    """A rewritten scan may pay again, and then keeps still fewer carries."""
    users = graph.users()
    for op in graph.ops:
        pair = _Pair.of(op, graph, users) if is_scan(op) and not op.params.get("keeps") else None
        if pair and pair.pays(large_bytes):
            yield pair


def _worth_keeping(graph: Graph, large_bytes: int, kept_bytes: int, machine: Machine) -> set[Value]:
    """The results in the scans' bodies that save most time for their size.

    Among equals the later come first, since they wait for a shorter time.
    """
    offers = []
    for pair in _paying_pairs(graph, large_bytes):
        for op in pair.repeated_products():
            (result,) = op.outputs
            # It is copied into the stack, and out of it again.
            seconds = machine.compute_seconds(op) - 4 * result.nbytes / machine.memory_bandwidth
            if seconds > 0 and result.nbytes:
                offers.append((seconds / result.nbytes, result, pair.steps))
    kept = set()
    for _, result, steps in sorted(offers, key=lambda offer: offer[0])[::-1]:
        if steps * result.nbytes <= kept_bytes:
            kept.add(result)
            kept_bytes -= steps * result.nbytes
    return kept


class _Pair:
    def __init__(self, forward: Op, residuals: list[Value], readers: list[Op]) -> None:
        self._forward, self._residuals, self._readers = forward, residuals, readers
        self._saved: dict[Value, Value] = {}
        """The results in the body that are kept, each with its stack."""
        self.steps: int = forward.params["length"]
        self._residual_bytes = sum(value.nbytes for value in residuals)
        self._carry_bytes = sum(x.nbytes for x in operands(forward, forward.inputs).carry)

    @staticmethod
    def of(op: Op, graph: Graph, users: dict[Value, list[Op]]) -> "_Pair | None":
        def only_scanned(value: Value) -> bool:
            return value not in graph.outputs and all(
                is_scan(user)
                and value not in (found := operands(user, user.inputs)).constants + found.carry
                for user in users.get(value, ())
            )

        residuals = [value for value in results(op, op.outputs)[1] if only_scanned(value)]
        readers = dict.fromkeys(user for value in residuals for user in users.get(value, ()))
        return _Pair(op, residuals, list(readers)) if readers else None

    def pays(self, large_bytes: int) -> bool:
        if self._residual_bytes <= large_bytes or self.steps < 2:
            return False
        length = self._segment_length(large_bytes)
        held = self.steps / length * self._carry_bytes + length * self._residual_bytes / self.steps
        again = self._body(self._residuals, with_carry=length > 1)
        return held < 0.8 * self._residual_bytes and all(op.repeatable for op in again.ops)

    def repeated_products(self) -> list[Op]:
        again = self._body(self._residuals, with_carry=False)
        return [op for op in again.ops if op.name in _kinds.PRODUCTS]

    def rewritten(self, graph: Graph, large_bytes: int, saved: Collection[Value]) -> Graph:
        made = (value for op in body_of(self._forward).ops for value in op.outputs)
        self._saved = {x: Value((self.steps, *x.shape), x.dtype) for x in made if x in saved}
        length = self._segment_length(large_bytes)
        count, rest = divmod(self.steps, length)
        spans = [_Span(0, count, length)] + [_Span(count * length, 1, rest)] * bool(rest)
        ops: list[Op] = []
        names: dict[Value, Value] = {}
        checkpoints: dict[_Span, list[Value]] = {}
        for op in graph.ops:
            builder = Builder(op)
            if op is self._forward:
                kept = [value for value in op.outputs if value not in self._residuals]
                kept += self._saved.values()
                new = self._keep_carries(builder, kept, spans, checkpoints)
                self._saved = dict(
                    zip(self._saved, new[len(new) - len(self._saved) :], strict=True)
                )
                names.update(zip(kept, new, strict=True))
            elif op in self._readers:
                new = self._read_again(builder, op.reading(names), spans, checkpoints)
                names.update(zip(op.outputs, new, strict=True))
            else:
                builder.add(op.reading(names))
            ops += builder.ops
        return prune(Graph(graph.inputs, ops, [names.get(v, v) for v in graph.outputs]))

    def _segment_length(self, large_bytes: int) -> int:
        """One step, unless even the carries are large. A length that divides needs no copies."""
        best = math.sqrt(self.steps**2 * self._carry_bytes / max(1, self._residual_bytes))
        if self.steps * self._carry_bytes <= large_bytes or best < 1.5:
            return 1
        near = range(max(2, math.ceil(best / 2)), min(self.steps // 2, int(2 * best)) + 1)
        divisors = [length for length in near if self.steps % length == 0]
        length = min(divisors, key=lambda n: abs(math.log(n / best)), default=round(best))
        return min(length, self.steps)

    def _body(self, wanted: Sequence[Value], *, with_carry: bool) -> Graph:
        """The forward step, without its effects, giving only these of the scan's outputs."""
        body = body_of(self._forward)
        inner = dict(zip(self._forward.outputs, body.outputs, strict=True))
        outputs = results(self._forward, body.outputs)[0] * with_carry + [inner[v] for v in wanted]
        ops = [op for op in body.ops if self._saved.keys().isdisjoint(op.outputs)]
        return Graph([*body.inputs, *self._saved], ancestors(ops, outputs), outputs)

    def _keep_carries(
        self,
        builder: Builder,
        kept: list[Value],
        spans: list[_Span],
        checkpoints: dict[_Span, list[Value]],
    ) -> list[Value]:
        op, body = self._forward, body_of(self._forward)
        inner = dict(zip(op.outputs, body.outputs, strict=True))
        inner |= {stack: value for value, stack in self._saved.items()}
        lighter = prune(Graph(body.inputs, body.ops, [inner[value] for value in kept]))
        constants, carry, stacked = operands(op, op.inputs)
        outputs: dict[_Span, list[Value]] = {}
        for span in spans[:: -1 if op.params["reverse"] else 1]:

            def segment(
                builder: Builder, given: Operands[Value], n: int = span.length
            ) -> list[Value]:
                return _repeat(builder, op, lighter, given, n) + given.carry

            given = Operands(constants, carry, [self._split(builder, x, span) for x in stacked])
            made = _scan(builder, op, segment, given, span.segments)
            carry, outputs[span] = made[: len(carry)], made[len(carry) : len(kept)]
            builder.ops[-1].params = {**builder.ops[-1].params, "keeps": bool(self._saved)}
            checkpoints[span] = made[len(kept) :]
        return carry + self._joined(builder, outputs)

    def _read_again(
        self, builder: Builder, op: Op, spans: list[_Span], checkpoints: dict[_Span, list[Value]]
    ) -> list[Value]:
        constants, carry, stacked = operands(op, op.inputs)
        wanted = [value for value in self._residuals if value in stacked]
        others = [value for value in stacked if value not in wanted]
        first = operands(self._forward, [*self._forward.inputs, *self._saved.values()])
        outputs: dict[_Span, list[Value]] = {}
        for span in spans[:: -1 if op.params["reverse"] else 1]:

            def segment(
                builder: Builder, given: Operands[Value], n: int = span.length
            ) -> list[Value]:
                own, rest = given.stacked[: len(others)], given.stacked[len(others) :]
                start = Operands(
                    given.constants[len(constants) :],
                    rest[: len(first.carry)],
                    rest[len(first.carry) :],
                )
                again = self._body(wanted, with_carry=n > 1)
                made = _repeat(builder, self._forward, again, start, n)[-len(wanted) :]
                found = dict(zip(others + wanted, own + made, strict=True))
                slices = [found[value] for value in stacked]
                reading = Operands(given.constants[: len(constants)], given.carry, slices)
                return _repeat(builder, op, body_of(op), reading, n)

            scanned = [self._split(builder, value, span) for value in others] + checkpoints[span]
            scanned += [self._split(builder, value, span) for value in first.stacked]
            given = Operands(constants + first.constants, carry, scanned)
            made = _scan(builder, op, segment, given, span.segments)
            carry, outputs[span] = made[: len(carry)], made[len(carry) :]
            builder.ops[-1].lever = self._lever(span) if span.start == 0 else None
        return carry + self._joined(builder, outputs)

    def _lever(self, span: _Span) -> Lever:
        often = f"every {span.length} steps" if span.length > 1 else "for each step"
        if count := len(self._saved):
            often += f" and the results of {count} matmul{'s' * (count > 1)}"
        detail = f"the scan keeps its carry {often}, and computes the rest again"
        largest = max(self._residuals, key=lambda value: value.nbytes)
        return Lever("scan", self._forward.origin.line, str(largest), detail)

    def _split(self, builder: Builder, value: Value, span: _Span) -> Value:
        if (size := span.segments * span.length) < self.steps:
            end = span.start + size
            (value,) = builder.trace(lambda x: lax.slice_in_dim(x, span.start, end), value)
        if span.length == 1:
            return value
        return builder.reshape(value, (span.segments, span.length, *value.shape[1:]))

    def _joined(self, builder: Builder, outputs: dict[_Span, list[Value]]) -> list[Value]:
        parts = [
            [
                builder.reshape(x, (s.segments * s.length, *x.shape[2:])) if s.length > 1 else x
                for x in outputs[s]
            ]
            for s in sorted(outputs)
        ]
        if len(parts) == 1:
            return parts[0]
        joined = (
            builder.trace(lambda *xs: lax.concatenate(xs, 0), *xs)
            for xs in zip(*parts, strict=True)
        )
        return [value for (value,) in joined]


def _scan(
    builder: Builder, like: Op, step: _Step, given: Operands[Value], length: int
) -> list[Value]:
    """A scan in the direction of `like`, whose body `step` builds."""
    slices = [Value(value.shape[1:], value.dtype) for value in given.stacked]
    formal = Operands([x.like() for x in given.constants], [x.like() for x in given.carry], slices)
    inner = Builder(like.replace(stretch=None))
    outputs = step(inner, formal)
    body = Graph([*formal.constants, *formal.carry, *slices], inner.ops, outputs)
    inputs = [*given.constants, *given.carry, *given.stacked]
    constants, carries = len(given.constants), len(given.carry)
    op = scan_op(
        body, inputs, constants, carries, like.origin, length=length, reverse=like.params["reverse"]
    )
    return builder.add(op.replace(stretch=builder.at.stretch))


def _repeat(
    builder: Builder, like: Op, body: Graph, given: Operands[Value], length: int
) -> list[Value]:
    """So many steps of `body`. A single step takes and gives slices that are not stacked."""
    if length == 1:
        return builder.inline(body, [*given.constants, *given.carry, *given.stacked])

    def step(builder: Builder, given: Operands[Value]) -> list[Value]:
        return _repeat(builder, like, body, given, 1)

    outputs = _scan(builder, like, step, given, length)
    builder.ops[-1].params = {**builder.ops[-1].params, "unroll": like.params["unroll"]}
    return outputs
