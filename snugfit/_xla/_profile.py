"""One profile of constants for each platform.

The rates are round figures, which only rank plans. The accelerator's are guesses for a mid-range
card, and have not been measured.
"""

from dataclasses import dataclass

from snugfit._sizes import MIB


@dataclass(frozen=True, kw_only=True)
class Profile:
    platform: str
    matmul_flops: float
    elementwise_flops: float
    memory_bandwidth: float
    cache_bandwidth: float
    link_bandwidth: float
    """Bytes a second from one device to another."""
    host_bandwidth: float
    """Bytes a second to or from the host, or 0 if the device's memory is the host's."""
    launch_seconds: float
    cache_bytes: int
    """Arrays up to this size are taken to stay in the cache."""
    slice_bytes: int
    """How much a loop that is there only to bound its temporaries works on at a time."""
    least_loop_bytes: int
    """Smaller values are never chunked, since their kernels would mostly wait to be launched."""


_CPU = Profile(
    platform="cpu",
    matmul_flops=8e10,
    elementwise_flops=1.5e10,
    memory_bandwidth=1e10,
    cache_bandwidth=3e10,
    link_bandwidth=3e9,
    host_bandwidth=0,
    launch_seconds=3e-6,
    cache_bytes=2 * MIB,
    slice_bytes=MIB,
    least_loop_bytes=256,
)


def profile_of(platform: str) -> Profile:
    if platform == "cpu":
        return _CPU
    return Profile(
        platform=platform,
        matmul_flops=1e13,
        elementwise_flops=5e12,
        memory_bandwidth=5e11,
        cache_bandwidth=1.5e12,
        link_bandwidth=2.5e10,
        host_bandwidth=1.2e10,
        launch_seconds=1e-5,
        cache_bytes=32 * MIB,
        slice_bytes=32 * MIB,
        least_loop_bytes=4 * MIB,
    )
