"""The GPUs that a report can target, and devices that stand in for them at compile time."""

import functools
import re
from typing import Any, NamedTuple

from jax.experimental import topologies

from snugfit._sizes import GIB, MIB, format_size, parse_size
from snugfit._xla._driver import CONTEXT_BYTES, LIBRARY_BYTES, OLDEST_CAPABILITY, installed_cuda

BESIDE_BYTES = CONTEXT_BYTES + LIBRARY_BYTES
"""What a card must have beyond the limit."""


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

    @property
    def room_bytes(self) -> int:
        """What is left for JAX's allocator, if nothing else runs on the card."""
        return self.memory_mib * MIB - BESIDE_BYTES


_PASCAL, _TURING = (128, 2048, 96), (64, 1024, 64)
_AMPERE, _A100, _HOPPER = (128, 1536, 100), (64, 2048, 164), (128, 2048, 228)
CARDS = {
    "gtx1050ti": Card("GTX 1050 Ti", 4096, (6, 1), 6, *_PASCAL, 1, 112, 1.39),
    "gtx1060": Card("GTX 1060", 6144, (6, 1), 10, *_PASCAL, 1, 192, 1.71),
    "gtx1070": Card("GTX 1070", 8192, (6, 1), 15, *_PASCAL, 2, 256, 1.68),
    "gtx1080": Card("GTX 1080", 8192, (6, 1), 20, *_PASCAL, 2, 320, 1.73),
    "gtx1080ti": Card("GTX 1080 Ti", 11264, (6, 1), 28, *_PASCAL, 3, 484, 1.58),
    "gtx1650": Card("GTX 1650", 4096, (7, 5), 14, *_TURING, 1, 128, 1.67),
    "gtx1660": Card("GTX 1660", 6144, (7, 5), 22, *_TURING, 1, 192, 1.79),
    "rtx2060": Card("RTX 2060", 6144, (7, 5), 30, *_TURING, 3, 336, 1.68),
    "rtx2070": Card("RTX 2070", 8192, (7, 5), 36, *_TURING, 4, 448, 1.62),
    "rtx2080": Card("RTX 2080", 8192, (7, 5), 46, *_TURING, 4, 448, 1.71),
    "rtx2080ti": Card("RTX 2080 Ti", 11264, (7, 5), 68, *_TURING, 5, 616, 1.55),
    "rtx3050": Card("RTX 3050", 8192, (8, 6), 20, *_AMPERE, 2, 224, 1.78),
    "rtx3060": Card("RTX 3060", 12288, (8, 6), 28, *_AMPERE, 3, 360, 1.78),
    "rtx3060ti": Card("RTX 3060 Ti", 8192, (8, 6), 38, *_AMPERE, 4, 448, 1.67),
    "rtx3070": Card("RTX 3070", 8192, (8, 6), 46, *_AMPERE, 4, 448, 1.73),
    "rtx3080": Card("RTX 3080", 10240, (8, 6), 68, *_AMPERE, 5, 760, 1.71),
    "rtx3090": Card("RTX 3090", 24576, (8, 6), 82, *_AMPERE, 6, 936, 1.70),
    "rtx4050": Card("RTX 4050", 6141, (8, 9), 20, *_AMPERE, 12, 192, 1.76),
    "rtx4060": Card("RTX 4060", 8188, (8, 9), 24, *_AMPERE, 24, 272, 2.46),
    "rtx4060ti": Card("RTX 4060 Ti", 8188, (8, 9), 34, *_AMPERE, 32, 288, 2.54),
    "rtx4070": Card("RTX 4070", 12282, (8, 9), 46, *_AMPERE, 36, 504, 2.48),
    "rtx4080": Card("RTX 4080", 16376, (8, 9), 76, *_AMPERE, 64, 717, 2.51),
    "rtx4090": Card("RTX 4090", 24564, (8, 9), 128, *_AMPERE, 72, 1008, 2.52),
    "rtx5060": Card("RTX 5060", 8151, (12, 0), 30, *_AMPERE, 32, 448, 2.50),
    "rtx5070": Card("RTX 5070", 12227, (12, 0), 48, *_AMPERE, 48, 672, 2.51),
    "rtx5080": Card("RTX 5080", 16303, (12, 0), 84, *_AMPERE, 64, 960, 2.62),
    "p100": Card("P100", 16384, (6, 0), 56, 64, 2048, 64, 4, 732, 1.33),
    "v100": Card("V100", 16384, (7, 0), 80, 64, 2048, 96, 6, 900, 1.53),
    "t4": Card("T4", 15360, (7, 5), 40, *_TURING, 4, 320, 1.59),
    "l4": Card("L4", 23034, (8, 9), 58, *_AMPERE, 48, 300, 2.04),
    "a100": Card("A100 40GB", 40960, (8, 0), 108, *_A100, 40, 1555, 1.41),
    "a100-80gb": Card("A100 80GB", 81920, (8, 0), 108, *_A100, 40, 2039, 1.41),
    "h100": Card("H100", 81559, (9, 0), 132, *_HOPPER, 50, 3352, 1.98),
    "h200": Card("H200", 143771, (9, 0), 132, *_HOPPER, 50, 4814, 1.98),
}
_ARCHITECTURES = {
    "pascal": "gtx1070",
    "volta": "v100",
    "turing": "rtx2070",
    "ampere": "rtx3070",
    "ada": "rtx4070",
    "hopper": "h100",
    "blackwell": "rtx5070",
}
"""For each, the card that lends its other figures."""


def find_card(target: Any) -> Card:
    """A card's name as people write it, or a name or an architecture with a size: `ada:6GiB`."""

    def plain(text: str) -> str:
        return re.sub(r"nvidia|geforce|tesla|[rg]tx|[\W_]", "", text.lower())

    name, sized, size = str(target).partition(":")
    cards = {plain(key): card for each, card in CARDS.items() for key in (each, card.name)}
    kinds = {"sm{}{}".format(*card.capability): card for card in CARDS.values()}
    kinds |= {kind: CARDS[key] for kind, key in _ARCHITECTURES.items()}
    card = cards.get(plain(name)) or (kinds.get(plain(name)) if sized else None)
    if card is None:
        raise ValueError(
            f"The target {target!r} is not known. Give an architecture and a size, such as "
            f"'ampere:8GiB' or 'sm_86:8GiB'. The architectures are {', '.join(_ARCHITECTURES)}, "
            f"and the cards known by name are {', '.join(CARDS)}."
        )
    if not sized:
        return card
    # A card that is sold as 8 GB has 8 GiB.
    size_bytes = parse_size(re.sub(r"(?i)gb?\s*$", "GiB", size), card.memory_mib * MIB)
    if size_bytes < GIB:
        raise ValueError(f"The target {target!r} must have at least 1 GiB.")
    label = card.name if plain(name) in cards else name.strip()
    return card._replace(
        name=f"{label} with {size_bytes / GIB:g} GiB", memory_mib=size_bytes // MIB
    )


def caveat(peak_bytes: int) -> str:
    """What a report on a card that is not here must say."""
    return (
        "This was compiled without the card, and not run. The allowance is an estimate for the "
        "workspace of cuDNN and for fragmentation. CUDA's context and libraries are outside the "
        f"limit, so the card needs {format_size(peak_bytes + BESIDE_BYTES)} free in all."
    )


@functools.cache
def stand_ins(card: Card, count: int) -> tuple[Any, ...]:
    """Devices that compile as `card` does, and run nothing."""
    if (cuda := installed_cuda()) is None:
        raise ValueError(
            "A target needs XLA's GPU compiler. In a clone, run: pip install '.[target]' "
            "(or put --extra=target after python run.py)"
        )
    major, minor = max(card.capability, OLDEST_CAPABILITY[cuda])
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
