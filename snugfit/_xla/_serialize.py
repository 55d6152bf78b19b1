"""Executables as bytes.

JAX wraps XLA's own format in a pickle. Before JAX reads one, it is read with stand-ins for every
class and function, and refused if it names any that an executable does not need.
"""

import io
import pickle
import re
from typing import Any

import jax
from jax.experimental import serialize_executable

_ALLOWED = re.compile(
    r"""jax\.P
    | jax\._src\.array\._reconstruct_array
    | jax\._src\.core\.(ManualAxisType|MemorySpace|ShapedArray)
    | jax\._src\.interpreters\.pxla\.(AllArgsInfo|UnloadedMeshExecutable)
    | jax\._src\.layout\.(AutoLayoutSingleton|Layout)
    | jax\._src\.linear_util\.DebugInfo
    | jax\._src\.mesh\.(AbstractDevice|AbstractMesh|AxisType|Mesh)
    | jax\._src\.named_sharding\._unpickle_named_sharding
    | jax\._src\.random\.prng\.(KeyTy|PRNGImpl)
    | jax\._src\.random\.(threefry2x32|rbg)\.\w+_(fold_in|random_bits|raw_bits|seed|split)
    | jax\._src\.sharding_impls\._unpickle_single_device_sharding
    | jax\._src\.stages\.ArgInfo
    | jaxlib\._jax\.DeviceList
    | ml_dtypes\.(bfloat|float|u?int)\d\w*
    | numpy\.(dtype|ndarray)
    | numpy\._core\.(multiarray\._reconstruct|numeric\._frombuffer)""",
    re.VERBOSE,
)


def serialize(compiled: jax.stages.Compiled) -> bytes | None:
    """None if it could not be loaded again."""
    try:
        content, _, _ = serialize_executable.serialize(compiled)
        _Inspector(io.BytesIO(content)).load()
    except Exception:  # JAX, XLA and pickle each have several ways to say that they cannot.
        return None
    return content


def deserialize(
    content: bytes, inputs: int, outputs: int, device: Any
) -> jax.stages.Compiled | None:
    """An executable that takes its arrays by position and returns a list, or None if it fails."""
    in_tree, out_tree = jax.tree.structure(((0,) * inputs, {})), jax.tree.structure([0] * outputs)
    try:
        _Inspector(io.BytesIO(content)).load()
        return serialize_executable.deserialize_and_load(
            content, in_tree, out_tree, device.client, [device]
        )
    except Exception:  # The caller compiles it again, and so meets any error that is real.
        return None


class _StandIn:
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _Inspector(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if "." in name or not _ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"An executable has no need of {module}.{name}.")
        return _StandIn

    def persistent_load(self, identity: Any) -> Any:
        return _StandIn()
