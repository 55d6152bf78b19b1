"""What a program's kernels allocate for themselves, where XLA's analysis leaves that out."""

import math
import re

import jax

from snugfit._cpu._packing import packing_bytes


def workspace_bytes(compiled: jax.stages.Compiled, platform: str, *, absent: bool) -> int:
    """An estimate for a CPU, or for a card that is `absent`. A real card's is in the analysis."""
    if absent:
        return _cudnn_bytes(compiled.as_text() or "")
    return packing_bytes(compiled.as_text() or "") if platform == "cpu" else 0


def _cudnn_bytes(program: str) -> int:
    """Twice the largest result of a convolution: room to rearrange that and one operand."""
    results = re.findall(r"= \(\w+?(\d+)\[([\d,]+)\].*__cudnn\$conv", program)
    sizes = (int(bits) // 8 * math.prod(map(int, shape.split(","))) for bits, shape in results)
    return 2 * max(sizes, default=0)
