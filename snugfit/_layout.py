"""Where a program's flat inputs and outputs lie, in one tier of the search."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, make_single_device_sharding

from snugfit._donation import pair_donations
from snugfit._passes._sharding._placed import Spec, spec_of
from snugfit._passes._sharding._spread import Level, Request
from snugfit._placement import is_on_host, plain_sharding
from snugfit._program import Program
from snugfit._search._candidates import Candidates
from snugfit._search._recipe import Offload, Tier
from snugfit._xla._analysis import size_bytes


@dataclasses.dataclass(frozen=True)
class Specs:
    """The part of a layout that the passes choose. It can be stored."""

    inputs: Sequence[Spec] | None = None
    """None where the function is not partitioned by the library."""
    outputs: Sequence[Spec] | None = None
    hosted: Sequence[int] = ()
    """The inputs that lie on the host, as do the outputs that overwrite them."""

    @staticmethod
    def chosen(candidates: Candidates, tier: Tier) -> "Specs":
        hosted = tuple(candidates.hosted(tier.spread)) if tier.offload >= Offload.OPTIMIZER else ()
        if spread := candidates.spread(tier.spread):
            return Specs(spread.inputs, spread.outputs, hosted)
        return Specs(hosted=hosted)


class Layout:
    def __init__(self, program: Program, specs: Specs) -> None:
        self._program, self.specs = program, specs
        placement = program.placement
        self.is_chosen = bool(placement.chooses or specs.hosted or placement.card)
        """Whether arguments are moved into it, as opposed to lying where the user put them."""
        hosted_outputs = [program.donated.index(i) for i in specs.hosted]
        self.inputs = self._shardings(program.in_shardings, specs.inputs, specs.hosted)
        self.outputs = self._shardings(program.out_shardings, specs.outputs, hosted_outputs)
        if len(placement.devices) > 1 and specs.inputs is None:
            for output, source in enumerate(program.donated):  # Or it could not be overwritten.
                self.outputs[output] = self.outputs[output] or self.inputs[source]
        # The shardings of a card that is not here forget their kind of memory.
        shares = enumerate(map(share_bytes, program.inputs, self.inputs))
        self.input_bytes = [0 if i in specs.hosted else size for i, size in shares]
        """Of each input, on one device."""
        made = list(zip(program.jaxpr.out_avals, self.outputs, strict=True))[len(program.donated) :]
        unknown = len(placement.devices)  # XLA may split an output that has no sharding yet.
        self.result_bytes = sum(share_bytes(x, s) // (1 if s else unknown) for x, s in made)
        """Of the results that are not written over an argument."""

    @property
    def held_bytes(self) -> int:
        return sum(self.input_bytes) + self.result_bytes

    def argument_shardings(self) -> Any:
        """In the structure of the arguments that are not static."""
        program = self._program
        alone = make_single_device_sharding(program.placement.devices[0])
        whole = NamedSharding(mesh, PartitionSpec()) if (mesh := program.placement.mesh) else alone
        args, kwargs = program.argument_structure.filled(own or whole for own in self.inputs)
        return (args, kwargs) if kwargs else args

    def _shardings(
        self, given: Sequence[Any], specs: Sequence[Spec] | None, hosted: Sequence[int]
    ) -> list[Any]:
        placement = self._program.placement
        if placement.mesh and specs is not None:
            made: list[Any] = [NamedSharding(placement.mesh, partition_spec(s)) for s in specs]
        elif self.is_chosen and len(placement.devices) == 1:
            made = [make_single_device_sharding(placement.devices[0])] * len(given)
        else:
            return list(given)
        for place, own in enumerate(given):
            if own is not None and not placement.card and not is_on_host(own):
                made[place] = own
            if place in hosted or is_on_host(own):
                made[place] = plain_sharding(made[place]).with_memory_kind("pinned_host")
        return made


def request_for(program: Program, levels: dict[int, Level]) -> Request | None:
    """What the partitioner is told, or None on one device."""
    mesh = program.placement.mesh
    if mesh is None:
        return None

    def specs(shardings: Sequence[Any], avals: Sequence[Any]) -> list[Spec | None]:
        pairs = zip(map(plain_sharding, shardings), avals, strict=True)
        return [sharding and spec_of(sharding.spec, aval.ndim) for sharding, aval in pairs]

    jaxpr, count = program.jaxpr, len(program.donated)
    # A result that is the next value of an argument lies as that does, donated or not.
    others = pair_donations(jaxpr.jaxpr, set(range(len(program.origins))))
    sources = {output: source for source, output in others.items() if output >= count}
    return Request(
        axes=dict(mesh.shape),
        chosen_axis=max(mesh.shape, key=mesh.shape.__getitem__)
        if program.placement.chooses
        else None,
        inputs=specs(program.in_shardings, jaxpr.in_avals),
        outputs=specs(program.out_shardings, jaxpr.out_avals),
        state=frozenset({*program.donated, *program.unchanged, *levels}),
        levels=levels,
        sources=sources | dict(enumerate(program.donated)),
    )


def partition_spec(spec: Spec) -> PartitionSpec:
    entries = [names[0] if len(names) == 1 else tuple(names) or None for names in spec]
    while entries and entries[-1] is None:
        entries.pop()
    return PartitionSpec(*entries)


def share_bytes(array: Any, sharding: Any) -> int:
    """What one device holds of an array or a shape."""
    sharding = plain_sharding(sharding)
    if is_on_host(sharding):
        return 0
    shape = sharding.shard_shape(array.shape) if sharding else array.shape
    return size_bytes(jax.ShapeDtypeStruct((math.prod(shape),), array.dtype))
