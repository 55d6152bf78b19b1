"""A planned program that can be called with the user's own pytrees."""

import functools
import warnings
from typing import Any

import jax

from snugfit import _process
from snugfit._compat_calls import InternalFloatingPointError
from snugfit._errors import DoesNotFitError
from snugfit._placement import lies_in, put, requested_device
from snugfit._planner import Planner
from snugfit._pytrees import Boundary
from snugfit._report import Report
from snugfit._signature import refuse_transformations
from snugfit._sizes import format_size
from snugfit._xla._margin import is_out_of_memory

_MOST_RETRIES = 3


class Executable:
    """Like `jax.stages.Compiled`, it is called without the static arguments."""

    def __init__(self, planner: Planner, report: Report) -> None:
        self.report, self._planner, self._program = report, planner, planner.program
        placement = planner.program.placement
        self._on_cpu, self._sharing = placement.platform == "cpu", len(placement.own)
        self._device = requested_device(planner.program.keywords)
        self._is_proven = not placement.is_real_accelerator
        self._load()

    def _load(self) -> None:
        planner, compiled = self._planner, self._planner.executable()
        if compiled is None:
            raise DoesNotFitError(self.report)
        self._compiled, self._layout = compiled, planner.layout
        self._temporary_bytes = planner.compiler.footprint(planner.recipe).temporary_bytes
        self._spare_bytes = planner.limit.size_bytes - planner.peak_bytes(planner.recipe)
        self._constants: list[Any] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        program = self._program
        refuse_transformations(program.keywords.name)
        with Boundary() as boundary:
            arrays, structure = boundary.flatten((args, kwargs))
            if structure != program.argument_structure:
                raise ValueError(
                    f"{program.keywords.name} was planned for arguments of another structure. Pass "
                    "them as they were passed then, and leave the static ones out."
                )
            return self.run(arrays, boundary)

    def run(self, arrays: list[Any], boundary: Boundary) -> Any:
        for retries in reversed(range(_MOST_RETRIES + 1)):
            try:
                outputs = self._outputs(arrays)
                break
            except (RuntimeError, ValueError) as error:
                if not (self._program.placement.is_real_accelerator and is_out_of_memory(error)):
                    raise
                self._plan_lower(arrays, error, retries)
        results = map((outputs + arrays).__getitem__, self._program.result_sources)
        return boundary.unflatten(self._program.result_structure, results, inside=False)[1]

    def _outputs(self, arrays: list[Any]) -> list[Any]:
        """Any of `arrays` that has to be moved is replaced by its copy."""
        program = self._program
        if self._constants is None:
            self._constants = self._place_constants(arrays)
        if self._layout.is_chosen:
            self._move(arrays)
        elif self._device:
            arrays[:] = jax.device_put(arrays, self._device)
        start = functools.partial(self._compiled, *arrays, *self._constants)
        try:
            if self._on_cpu:
                sizes = self._temporary_bytes, self._spare_bytes
                return _process.run_on_cpu(start, *sizes, self._sharing)
            # Only a call that waits can see the device run out, so the first one does.
            outputs = start() if self._is_proven else jax.block_until_ready(start())
        except InternalFloatingPointError as error:
            raise FloatingPointError(
                f"{program.keywords.name} gave a value that is {error.ty}. To find the operation, "
                "call it at a small size under jax.disable_jit()."
            ) from None
        self._is_proven = True
        return outputs

    def _move(self, arrays: list[Any]) -> None:
        """A donated array that has been moved is freed at once, so that its device has room."""
        for i, (array, sharding) in enumerate(zip(arrays, self._layout.inputs, strict=False)):
            if lies_in(array, sharding):
                continue
            freed = i in self._program.donated and isinstance(array, jax.Array)
            freed = freed and sum(other is array for other in arrays) == 1
            arrays[i] = put(array, sharding, may_alias=not freed)
            if freed:
                arrays[i].block_until_ready()
                array.delete()

    def _plan_lower(self, arrays: list[Any], error: Exception, retries: int) -> None:
        planner, name = self._planner, self._program.keywords.name
        planned = format_size(peak_bytes := planner.peak_bytes(planner.recipe))
        planner.retreat()
        intact = not any(isinstance(x, jax.Array) and x.is_deleted() for x in arrays)
        if not intact or not retries or self._program.placement.spans_processes:
            lost = "" if intact else ", and its donated arguments are gone"
            raise MemoryError(
                f"The device ran out of memory in {name}, which was planned at {planned}{lost}. "
                "This kind of card is given a wider margin from now on. "
                f"Run it again with memory_limit={peak_bytes}."
            ) from error
        warnings.warn(
            f"The device ran out of memory in {name}, which was planned at {planned}. "
            "It is planned again lower, and this kind of card is given a wider margin from now on.",
            stacklevel=4,
        )
        self._load()

    def memory_analysis(self) -> Any:
        return self._compiled.memory_analysis()

    def cost_analysis(self) -> Any:
        return self._compiled.cost_analysis()

    def as_text(self) -> str | None:
        return self._compiled.as_text()

    def runtime_executable(self) -> Any:
        return self._compiled.runtime_executable()

    def _place_constants(self, arrays: list[Any]) -> list[Any]:
        """A constant that is also a donated argument is copied, as `jax.jit` copies them all."""
        program = self._program
        donated = {id(arrays[i]) for i in program.donated}
        alone = program.placement.devices[0] if len(program.placement.devices) == 1 else None
        places = self._layout.inputs[len(program.origins) :]
        return [
            put(value, place or alone, may_alias=id(value) not in donated)
            for value, place in zip(program.constants, places, strict=True)
        ]


class Lowered:
    """Like `jax.stages.Lowered`, for the program that the planner chose and has compiled."""

    def __init__(self, planner: Planner, executable: Executable) -> None:
        self._planner, self._executable = planner, executable

    def compile(self, compiler_options: None = None) -> Executable:
        if compiler_options:
            raise ValueError("Give compiler_options to snugfit.jit, since they change the plan.")
        return self._executable

    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        return self._lowered.as_text(dialect, debug_info=debug_info)

    def compiler_ir(self, dialect: str | None = None) -> Any:
        return self._lowered.compiler_ir(dialect)

    def cost_analysis(self) -> Any:
        return self._lowered.cost_analysis()

    @functools.cached_property
    def _lowered(self) -> jax.stages.Lowered:
        return self._planner.compiler.lower(self._planner.recipe)
