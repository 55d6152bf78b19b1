"""The Plan: how to execute a config. It never changes the maths or the parameter tree."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import PositiveInt, TypeAdapter

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Levers:
    """The choices for one compiled program. The default is the unplanned program."""

    recompute: tuple[str, ...] = ()
    """Blocks whose activations are computed again in the backward pass."""
    chunks: Mapping[str, PositiveInt] = field(default_factory=dict)
    """For a sum, map or recurrence, how many items are in flight at once."""
    microbatch_size: PositiveInt | None = None
    offload: tuple[str, ...] = ()
    """Recomputed blocks whose inputs wait for the backward pass in the host's memory."""
    early_updates: tuple[str, ...] = ()
    """Scans over stacked layers that update each layer as soon as its gradient is complete."""


@dataclass(frozen=True)
class Layout:
    """Where the state lies. All programs of a run share one."""

    devices: PositiveInt = 1
    sharding: Literal["none", "data", "optimizer", "weights", "layers"] = "none"
    """Each splits what those before it do. `optimizer` takes the gradients with it."""
    offload_optimizer: bool = False


@dataclass(frozen=True)
class Plan:
    """The levers of each compiled program, by its name, and the layout of the state."""

    programs: Mapping[str, Levers] = field(default_factory=dict)
    layout: Layout = Layout()

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": _FORMAT_VERSION,
            **TypeAdapter(Plan).dump_python(self, mode="json"),
        }

    @staticmethod
    def from_json(value: Mapping[str, Any]) -> Plan:
        """Reads what `to_json` gave. Anything else raises ValueError."""
        if value.get("format_version") != _FORMAT_VERSION:
            raise ValueError(f"unknown plan format_version {value.get('format_version')!r}")
        return TypeAdapter(Plan).validate_python(value)
