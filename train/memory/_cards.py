"""The GPUs that `report --target` knows, and devices that stand in for them at compile time."""

import importlib.util
import re
from typing import Any, NamedTuple

from jax.experimental import topologies

from train._config import suggest
from train._errors import InputError


class Card(NamedTuple):
    name: str
    memory_mib: int
    capability: tuple[int, int]
    cores: int
    """Streaming multiprocessors. The next three figures are those of one."""
    lanes: int
    threads: int
    shared_kib: int
    cache_mib: int
    gigabytes_per_second: int
    gigahertz: float


CARDS = {
    "t4": Card("T4", 15360, (7, 5), 40, 64, 1024, 64, 4, 320, 1.59),
    "rtx3060": Card("RTX 3060", 12288, (8, 6), 28, 128, 1536, 100, 3, 360, 1.78),
    "rtx3090": Card("RTX 3090", 24576, (8, 6), 82, 128, 1536, 100, 6, 936, 1.70),
    "rtx4090": Card("RTX 4090", 24564, (8, 9), 128, 128, 1536, 100, 72, 1008, 2.52),
    "l4": Card("L4", 23034, (8, 9), 58, 128, 1536, 100, 48, 300, 2.04),
    "a100": Card("A100 40GB", 40960, (8, 0), 108, 64, 2048, 164, 40, 1555, 1.41),
    "a100-80gb": Card("A100 80GB", 81920, (8, 0), 108, 64, 2048, 164, 40, 2039, 1.41),
    "h100": Card("H100", 81559, (9, 0), 132, 128, 2048, 228, 50, 3352, 1.98),
    "h200": Card("H200", 143771, (9, 0), 132, 128, 2048, 228, 50, 4814, 1.98),
}


def find_card(name: str) -> Card:
    """`name` in any case and spacing, with or without the maker's words."""

    def plain(text: str) -> str:
        return re.sub(r"nvidia|geforce|tesla|rtx|[\W_]", "", text.lower())

    for key, card in CARDS.items():
        if plain(name) in (plain(key), plain(card.name)):
            return card
    raise InputError(f"Unknown --target {name!r}. {suggest(name, CARDS)}")


def compiler_installed() -> bool:
    return importlib.util.find_spec("jax_cuda13_plugin") is not None


def stand_ins(card: Card, count: int) -> tuple[Any, ...]:
    """Devices that compile as `card` does, and run nothing."""
    if not compiler_installed():
        raise InputError(
            "--target needs XLA's GPU compiler. In a clone, run: pip install '.[target]' "
            "(or python run.py --extra=target python -m train ...)"
        )
    major, minor = card.capability
    shared = card.shared_kib * 1024
    facts = {
        "core_count": card.cores,
        "fpus_per_core": card.lanes,
        "threads_per_core_limit": card.threads,
        "threads_per_block_limit": 1024,
        "threads_per_warp": 32,
        "shared_memory_per_core": shared,
        "shared_memory_per_block": 48 * 1024,
        "shared_memory_per_block_optin": shared - 1024 * (major >= 8),
        "registers_per_core_limit": 2**16,
        "registers_per_block_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        "memory_bandwidth": card.gigabytes_per_second * 10**9,
        "l2_cache_size": card.cache_mib * 2**20,
        "device_memory_size": card.memory_mib * 2**20,
        "clock_rate_ghz": card.gigahertz,
        "cuda_compute_capability": f"{{major: {major} minor: {minor}}}",
    }
    description = (
        f"gpu_device_info {{{' '.join(f'{key}: {value}' for key, value in facts.items())}}} "
        f'platform_name: "CUDA" device_description_str: "{card.name}" '
        "dnn_version_info {major: 9 minor: 10}"
    )
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=description, topology=f"1x1x{count}"
    )
    return tuple(topology.devices)
