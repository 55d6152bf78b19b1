"""A planned program that can be called with the user's own pytrees."""

import functools
from typing import Any

import jax

from snugfit import _process
from snugfit._compat_calls import InternalFloatingPointError
from snugfit._errors import DoesNotFitError
from snugfit._placement import requested_device
from snugfit._planner import Planner
from snugfit._pytrees import Boundary
from snugfit._report import Report
from snugfit._signature import refuse_transformations


class Executable:
    """Like `jax.stages.Compiled`, it is called without the static arguments."""

    def __init__(self, planner: Planner, report: Report) -> None:
        compiled = planner.executable()
        if compiled is None:
            raise DoesNotFitError(report)
        self.report = report
        self._compiled, self._program = compiled, planner.program
        self._on_cpu = planner.program.device.platform == "cpu"
        self._moves = requested_device(planner.program.keywords) is not None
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
        program = self._program
        if self._constants is None:
            self._constants = self._place_constants(arrays)
        if self._moves:
            arrays = jax.device_put(arrays, program.device)
        start = functools.partial(self._compiled, *arrays, *self._constants)
        try:
            if self._on_cpu:
                outputs = _process.run_on_cpu(start, self._temporary_bytes, self._spare_bytes)
            else:
                outputs = start()
        except InternalFloatingPointError as error:
            raise FloatingPointError(
                f"{program.keywords.name} gave a value that is {error.ty}. To find the operation, "
                "call it at a small size under jax.disable_jit()."
            ) from None
        results = map((outputs + arrays).__getitem__, program.result_sources)
        return boundary.unflatten(program.result_structure, results, inside=False)[1]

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
        return [
            jax.device_put(value, program.device, may_alias=id(value) not in donated)
            for value in program.constants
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
