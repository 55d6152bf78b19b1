"""What a program needs beyond XLA's analysis and the allowance that every program has."""

import math
import re

import jax

from snugfit._cpu._packing import packing_bytes
from snugfit._cpu._reductions import reduction_bytes
from snugfit._xla._platform import allowance_bytes
from snugfit._xla._pool import spare_bytes


def workspace_bytes(
    compiled: jax.stages.Compiled, platform: str, largest_array_bytes: int, *, absent: bool
) -> int:
    """A real card's kernels have their workspace in the analysis. An `absent` one's is estimated.

    `largest_array_bytes` is that of the arguments and the results.
    """
    if platform == "cpu":
        program = compiled.as_text() or ""
        return max(packing_bytes(program), reduction_bytes(program))
    if platform != "gpu":
        return 0
    pool_bytes = max(0, spare_bytes(largest_array_bytes) - allowance_bytes(platform))
    return max(pool_bytes, _cudnn_bytes(compiled.as_text() or "") if absent else 0)


def _cudnn_bytes(program: str) -> int:
    """Twice the largest result of a convolution: room to rearrange that and one operand."""
    results = re.findall(r"= \(\w+?(\d+)\[([\d,]+)\].*__cudnn\$conv", program)
    sizes = (int(bits) // 8 * math.prod(map(int, shape.split(","))) for bits, shape in results)
    return 2 * max(sizes, default=0)
