"""Chooses a way for every operation, along one axis of the mesh.

Shares are followed forwards from the inputs, and each operation takes its cheapest way. That leaves
whole whatever no cut input reaches, such as masks, random bits and summed gradients. So the shares
that operations ask for are then followed backwards, and the next forward pass makes those directly.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from snugfit._graph._costs import Machine
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._scan import body_of, is_scan, operands, results
from snugfit._passes._chunking._rows import Band
from snugfit._passes._sharding._bands import band_ways
from snugfit._passes._sharding._placed import PLACED, placed_shares
from snugfit._passes._sharding._shares import PARTIAL, Share, moved_bytes
from snugfit._passes._sharding._ways import Way, partial_way, split_ways, whole_way

_MOST_ROUNDS = 3


class Held(NamedTuple):
    share: Share
    leads: bool = False
    """An operation keeps such a share where it can, and moves its other operands to suit it.

    Shares of the batch lead. Those of the weights do not, so a weight is gathered for its use.
    """


WHOLE = Held(None)


class Assignment:
    def __init__(
        self,
        graph: Graph,
        name: str,
        count: int,
        machine: Machine,
        given: Mapping[Value, Held],
        wanted: Mapping[Value, Held],
    ) -> None:
        """`given` inputs keep their shares. `wanted` values, such as outputs, should get theirs."""
        self.name, self.count, self._machine, self._given = name, count, machine, given
        self._wanted = wanted
        self._hints = {value: held for value, held in wanted.items() if held.share}
        self._offers: dict[tuple[object, ...], list[Way]] = {}
        self.held: dict[Value, Held] = {}
        self.ways: dict[Op, Way] = {}
        for number in range(_MOST_ROUNDS + 1):
            self.held |= {v: given.get(v) or self._hints.get(v, WHOLE) for v in graph.inputs}
            self.seconds = self._forward(graph)
            known = len(self._hints)
            if number < _MOST_ROUNDS:
                self._backward(graph, [wanted.get(value) for value in graph.outputs])
            if len(self._hints) == known:
                break

    def share(self, value: Value) -> Share:
        return self.held.get(value, WHOLE).share

    def outer_shares(self, op: Op) -> tuple[list[Share], list[Share]]:
        """Of the operands and the results of a scan, or of an operation that the user placed."""
        if op.name == PLACED:
            return placed_shares(op, self.name, self.count)
        body = body_of(op)
        constants, carry, stacked = operands(op, list(map(self.share, body.inputs)))
        made = map(self.share, results(op, body.outputs)[1])
        stacks = [_shifted(share, 1) if share != PARTIAL else None for share in made]
        return constants + carry + [_shifted(share, 1) for share in stacked], carry + stacks

    def _forward(self, graph: Graph) -> float:
        """The estimated seconds of the graph on one device."""
        seconds, users = 0.0, Counter(value for op in graph.ops for value in op.inputs)
        for op in graph.ops:
            held = [self.held.get(value, WHOLE) for value in op.inputs]
            if is_scan(op) or op.name == PLACED:
                seconds += self._forward_scan(op, held) if is_scan(op) else 0
                asked, made = self.outer_shares(op)
                seconds += self._moving_seconds(op.inputs, held, asked)
                leads = [True] * len(made)
                if is_scan(op):
                    leads = [self.held.get(value, WHOLE).leads for value in body_of(op).outputs]
            else:
                way, cost = self._cheapest(op, held, all(users[x] == 1 for x in op.inputs))
                self.ways[op], seconds = way, seconds + cost
                made = [way.result] * len(op.outputs)
                leads = [any(each.leads for each in held)] * len(made)
            for value, share, lead in zip(op.outputs, made, leads, strict=True):
                hint = self._hints.get(value)
                if hint and (hint.share == share or not isinstance(share, Band)):
                    self.held[value] = Held(hint.share, hint.leads or (lead and share != PARTIAL))
                else:
                    self.held[value] = Held(share, lead and isinstance(share, Band))
        return seconds

    def _cheapest(self, op: Op, held: list[Held], sole_user: bool) -> tuple[Way, float]:
        shares = [each.share for each in held]
        hint = next(filter(None, map(self._hints.get, op.outputs)), WHOLE).share
        ways = [whole_way(op)]
        if hint or any(isinstance(share, Band) for share in shares):
            ways += self._ways(op, shares, hint)
        elif sole_user and set(shares) == {PARTIAL} and (way := partial_way(op)):
            return way, self._machine.seconds(op)
        leading = [
            (i, h.share) for i, h in enumerate(held) if h.leads and isinstance(h.share, Band)
        ]
        following = [
            way
            for way in ways
            if any(_axis(way.operands[place]) == band.axis for place, band in leading)
        ]

        def seconds(way: Way) -> float:
            made = [Held(way.result)] * len(op.outputs)
            moving = self._moving_seconds(op.inputs, held, way.operands)
            moving += self._moving_seconds(op.outputs, made, [hint] * len(made)) if hint else 0
            if way.result == PARTIAL:
                moving += 2 * op.outputs[0].nbytes / self._machine.link_bandwidth
            # The results are counted again, so that a view that costs nothing is also shared.
            work = self._machine.seconds(op) + self._machine.traffic_seconds(op.outputs) / 8
            return moving + way.work * work

        best = min(following or ways, key=seconds)
        return best, seconds(best)

    def _ways(self, op: Op, shares: Sequence[Share], wanted: Share) -> list[Way]:
        if (key := (op, *shares, wanted)) not in self._offers:
            ways = split_ways(op, self.count, shares, wanted)
            self._offers[key] = [*ways, *band_ways(op, self.count)]
        return self._offers[key]

    def _moving_seconds(
        self, values: Sequence[Value], held: Sequence[Held], wanted: Sequence[Share]
    ) -> float:
        moves = zip(values, held, wanted, strict=True)
        size = sum(
            moved_bytes(value, each.share, share, self.count) for value, each, share in moves
        )
        return size / self._machine.link_bandwidth

    def _forward_scan(self, op: Op, held: list[Held]) -> float:
        body = body_of(op)
        constants, carry, stacked = operands(op, held)
        # A weight is gathered once, and not in every step.
        constants = [each if each.leads else WHOLE for each in constants]
        stacked = [Held(_shifted(each.share, -1), each.leads) for each in stacked]
        for value, each in zip(body.inputs, constants + carry + stacked, strict=True):
            self.held[value] = each if _axis(each.share) >= 0 else self._hints.get(value, WHOLE)
        before, after = operands(op, body.inputs).carry, results(op, body.outputs)[0]
        # A running sum of partial sums is added up among the devices once, after the last step.
        users = body.users()
        for value in before:
            if [user.name for user in users.get(value, ())] in (["add"], ["add_any"]):
                self.held[value] = Held(PARTIAL)
        for _ in range(_MOST_ROUNDS):
            seconds = self._forward(body)
            pairs = zip(before, (self.held.get(value, WHOLE) for value in after), strict=True)
            changed = {
                value: new
                for value, new in pairs
                if (old := self.share(value)) != new.share
                and (old == PARTIAL or (old is None and isinstance(new.share, Band)))
            }
            if not changed:
                break
            self.held |= changed
        return int(op.params["length"]) * seconds

    def _backward(self, graph: Graph, wanted: Sequence[Held | None]) -> set[Value]:
        """Hints at the cut that each value is asked for. Returns those that are needed whole."""
        asked: dict[Value, Counter[Held]] = {}
        whole: set[Value] = set()

        def ask(value: Value, share: Share, leads: bool) -> None:
            if isinstance(share, Band):
                cut = Held(share.as_cut(value, self.count), leads)
                asked.setdefault(value, Counter())[cut] += 1
            elif share is None:
                whole.add(value)

        def settle(value: Value) -> None:
            if value in asked and value not in whole and value not in self._given:
                self._hints.setdefault(value, asked[value].most_common(1)[0][0])

        for value, held in zip(graph.outputs, wanted, strict=True):
            if held:
                ask(value, *held)
        for op in reversed(graph.ops):
            for value in op.outputs:
                settle(value)
            for value, held in zip(op.inputs, self._asks(op, whole), strict=True):
                if held:
                    ask(value, *held)
        for value in graph.inputs:
            settle(value)
        return whole

    def _asks(self, op: Op, whole: set[Value]) -> Sequence[Held | None]:
        """What an operation wants of each operand, or None where any share would do."""
        if op.name == PLACED:
            return [Held(share, True) for share in self.outer_shares(op)[0]]
        if is_scan(op):
            return self._scan_asks(op)
        held = [self.held.get(value, WHOLE) for value in op.inputs]
        way, hint = self.ways[op], next(filter(None, map(self._hints.get, op.outputs)), None)
        if hint and hint.share != way.result:
            way, _ = self._cheapest(op, held, False)
        if way.work < 1 or any(way.operands):
            leads = hint.leads if hint and hint.share == way.result else False
            return [Held(share, leads or any(h.leads for h in held)) for share in way.operands]
        # It is whole for now. It could follow a cut operand, unless its results are needed whole.
        rigid = not self._ways(op, [None] * len(held), None)
        needed = max((value.size for value in op.outputs if value in whole), default=0)
        return [WHOLE if rigid or value.size <= needed else None for value in op.inputs]

    def _scan_asks(self, op: Op) -> list[Held | None]:
        body = body_of(op)
        carry, stacks = results(op, list(map(self._hints.get, op.outputs)))
        wanted: list[Held | None] = []
        for value, hint in zip(operands(op, body.inputs).carry, carry, strict=True):
            own = self.held[value]
            wanted.append(own if own.share else self._hints.get(value) or hint)
        wanted += [_shifted_hint(hint, -1) for hint in stacks]
        whole = self._backward(body, wanted)
        inner = (WHOLE if value in whole else self._hints.get(value) for value in body.inputs)
        constants, carry, stacked = operands(op, list(inner))
        return constants + carry + [_shifted_hint(hint, 1) or hint for hint in stacked]


def _axis(share: Share) -> int:
    return share.axis if isinstance(share, Band) else -1


def _shifted(share: Share, axes: int) -> Share:
    """The same cut of a value that has so many more leading axes. A scan's own axis is not cut."""
    if isinstance(share, Band) and share.axis + axes >= 0:
        return share._replace(axis=share.axis + axes)
    return None


def _shifted_hint(hint: Held | None, axes: int) -> Held | None:
    share = hint and _shifted(hint.share, axes)
    return Held(share, hint.leads) if hint and share else None
