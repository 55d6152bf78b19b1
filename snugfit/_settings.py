"""JAX's settings at the moment of tracing.

A report compiles when a figure is first read, which may be after the user's `with` block has ended.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from snugfit._compat_calls import setting


class Settings(NamedTuple):
    x64: bool
    matmul_precision: str | None
    threefry_partitionable: bool
    mesh: Any

    @staticmethod
    def current() -> "Settings":
        mesh = jax.sharding.get_mesh()
        return Settings(
            setting("enable_x64"),
            setting("default_matmul_precision"),
            setting("threefry_partitionable"),
            None if mesh.empty else mesh,
        )

    @contextlib.contextmanager
    def restored(self, device: Any) -> Iterator[None]:
        with (
            jax.enable_x64(self.x64),
            jax.default_matmul_precision(self.matmul_precision),
            jax.threefry_partitionable(self.threefry_partitionable),
            jax.set_mesh(self.mesh),
            jax.default_device(device),
            # Strict promotion has already checked the user's code. It is not meant for ours.
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            yield
