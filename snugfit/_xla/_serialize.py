"""Executables as bytes.

XLA serialises the code, and a pickle holds what JAX needs to call it: shapes, shardings and
layouts. `jax.experimental.serialize_executable` does the same, but it unpickles any class, and in
jax 0.12 the shapes and key types that it loads no longer equal those of other arrays.
"""

import io
import pickle
import re
from typing import Any

import jax

from snugfit import _compat_calls

_ALLOWED = re.compile(
    r"""jax\.P
    | jax\._src\.array\._reconstruct_array
    | jax\._src\.core\.MemorySpace
    | jax\._src\.interpreters\.pxla\.(AllArgsInfo|UnloadedMeshExecutable)
    | jax\._src\.layout\.(AutoLayoutSingleton|Layout)
    | jax\._src\.linear_util\.DebugInfo
    | jax\._src\.mesh\.(AbstractDevice|AbstractMesh|AxisType|Mesh)
    | jax\._src\.named_sharding\._unpickle_named_sharding
    | jax\._src\.sharding_impls\._unpickle_single_device_sharding
    | jax\._src\.stages\.ArgInfo
    | jaxlib\._jax\.DeviceList
    | ml_dtypes\.(bfloat|float|u?int)\d\w*
    | numpy\.(dtype|ndarray)
    | numpy\._core\.(multiarray\._reconstruct|numeric\._frombuffer)""",
    re.VERBOSE,
)
_OBJECT_FILES = b"\x7fELF", b"\xcf\xfa\xed\xfe"
"""How machine code begins on Linux and on macOS."""


def serialize(compiled: jax.stages.Compiled) -> bytes | None:
    """None if it cannot be stored. It must take its arrays by position, and return a list."""
    file = io.BytesIO()
    try:
        _Pickler(file, compiled.runtime_executable()).dump(_compat_calls.unloaded(compiled))
    except Exception:  # JAX, XLA and pickle each have several ways to say that they cannot.
        return None
    return file.getvalue()


def deserialize(content: bytes, devices: list[Any]) -> jax.stages.Compiled | None:
    """None if it cannot be loaded, or names a class that an executable does not need."""
    try:
        return _compat_calls.loaded(*_Unpickler(io.BytesIO(content), devices).load())
    except Exception:  # The caller compiles it again, and so meets any error that is real.
        return None


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, executable: Any) -> None:
        super().__init__(file)
        self._executable = executable

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if value is self._executable:
            code = value.client.serialize_executable(value)
            # One that came from JAX's own cache is written without its kernels, and would fail
            # only when it runs.
            if value.client.platform == "cpu" and not any(mark in code for mark in _OBJECT_FILES):
                raise pickle.PicklingError("The executable has no machine code.")
            return "executable", code
        if value is self._executable.client:
            return ("client",)
        if isinstance(value, jax.Device):
            return "device", value.id
        if isinstance(value, jax.core.ShapedArray):
            dtype = _compat_calls.generator_name(value.dtype) or value.dtype
            return "aval", value.shape, dtype, value.weak_type, value.sharding, value.memory_space
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, devices: list[Any]) -> None:
        super().__init__(file)
        self._devices, self._client = devices, devices[0].client

    def find_class(self, module: str, name: str) -> Any:
        if "." in name or not _ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"An executable has no need of {module}.{name}.")
        return super().find_class(module, name)

    def persistent_load(self, identity: Any) -> Any:
        match identity:
            case "executable", code:
                return self._client.deserialize_executable(code, self._devices)
            case ("client",):
                return self._client
            case "device", number:
                return {device.id: device for device in self._devices}[number]
            case "aval", shape, dtype, weak_type, sharding, memory_space:
                dtype = jax.random.key_dtype(dtype) if isinstance(dtype, str) else dtype
                return jax.core.ShapedArray(
                    shape, dtype, weak_type, sharding=sharding, memory_space=memory_space
                )
        raise pickle.UnpicklingError("An executable holds no such part.")
