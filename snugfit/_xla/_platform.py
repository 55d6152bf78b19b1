"""What depends on the platform: compiler options, and the memory that no analysis shows.

`devices` is how many devices a program runs on, and `sharing` how many of them use the memory of
this process.
"""

import os
from typing import Any

import jax

from snugfit._sizes import MIB

YNN_OPTION = "xla_cpu_experimental_ynn_fusion_type"
YNN_MATMULS = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
LEVEL_OPTION = "xla_backend_optimization_level"
UNTUNED = {"xla_gpu_autotune_level": 0}
"""Timing a GPU's kernels allocates their operands, which a candidate may have no room for."""
_LARGE_BYTES, _SCRATCH_SHARE, _MOST_SCRATCH_BYTES = 1280 * MIB, 0.08, 48 * MIB
"""Larger programs outgrow the CPU's fixed allowance, as measured on captioning and translation."""


def allowance_bytes(platform: str, devices: int = 1, sharing: int = 1) -> int:
    """What the back end holds beyond XLA's analysis. docs/results.md has the measurements."""
    if platform != "cpu":
        return 64 * MIB
    # Every device has the scratch of its own matmuls and collectives. The rest is shared.
    own = 12 if devices == 1 else 24
    return own * MIB + (28 + (os.cpu_count() or 1)) * MIB // sharing


def scratch_bytes(platform: str, program_bytes: int) -> int:
    """What a large program adds to the allowance."""
    excess = max(0, program_bytes - _LARGE_BYTES) if platform == "cpu" else 0
    return min(int(_SCRATCH_SHARE * excess), _MOST_SCRATCH_BYTES)


def compiler_options(platform: str, devices: int = 1) -> dict[str, Any]:
    """Those that `XLA_FLAGS` names are left to it."""
    named = {flag.lstrip("-").partition("=")[0] for flag in os.getenv("XLA_FLAGS", "").split()}
    return {name: value for name, value in _options(platform, devices).items() if name not in named}


def _options(platform: str, devices: int) -> dict[str, Any]:
    if platform == "gpu":
        return {
            # Hosts may compile different candidates, so none may wait for another's autotuning.
            "xla_gpu_shard_autotuning": False,
            # Timing kernels puts guard bands around every operand, by default of 16 MiB in all.
            "xla_gpu_redzone_padding_bytes": 2**16,
            # Triton's matmuls fail to compile for the Transformer. cuBLAS takes them instead.
            "xla_gpu_enable_triton_gemm": False,
        }
    if platform != "cpu":
        return {}
    options: dict[str, Any] = {
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        # Without this, every weight and moment is copied before it is updated in place.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        # YNNPACK's convolutions take hundreds of MiB that no analysis shows, so Eigen does those.
        YNN_OPTION: f"{YNN_MATMULS},LIBRARY_FUSION_TYPE_REDUCE",
        # Higher levels compile up to six times longer, for a step that is no faster.
        LEVEL_OPTION: 1,
    }
    passes = []
    if devices > 1:
        # Summing all gradients in one collective would hold them all, twice.
        passes.append("cpu-all-reduce-combiner")
    if jax.__version_info__ < (0, 11):
        # jax 0.10 drops the barriers around recomputation so early that it saves nothing,
        passes.append("cse_barrier_expander")
        # (a small loop that is compiled as one kernel could not hold them)
        passes.append("small-while-loop-hoisting")
        # and its newer code generator needs 500 MiB more to compile, for no faster code.
        options["xla_cpu_use_fusion_emitters"] = False
    return options | ({"xla_disable_hlo_passes": ",".join(passes)} if passes else {})
