"""The few numbers that decide how a function is rewritten."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    rewritten: bool = True
    """False leaves the function exactly as it was traced."""
    planned: bool = True
    """False takes only the passes that cost no time, and ignores the sizes below."""
    large_bytes: int = 0
    """Values and residuals above this size are chunked, or computed again in their scan."""
    room_bytes: int = 0
    """What the temporaries of a loop's body should fit in."""
    budget_bytes: int = 0
    """Values are recomputed until all temporaries are estimated to fit in this."""
    slowdown: int = 4
    """How many times longer a group of operations may take once it is in loops."""


PLAIN = Recipe(rewritten=False, planned=False)
UNPLANNED = Recipe(planned=False)
