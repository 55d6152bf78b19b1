"""Compiling a program's candidates, or recalling them from the cache."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend.core import jaxpr_as_fun
from jax.sharding import make_single_device_sharding

from snugfit import _cache
from snugfit._compat import frames
from snugfit._compat_calls import passes_constants
from snugfit._constants import content_digest, embedded_constants, nested_jaxprs
from snugfit._cpu._packing import packing_bytes
from snugfit._digest import digest
from snugfit._placement import ONE_DEVICE
from snugfit._program import Program
from snugfit._search._candidates import Candidate, Candidates
from snugfit._search._recipe import PLAIN, Recipe
from snugfit._sources import source_line
from snugfit._xla._analysis import Footprint, analyse, compile_lowered, size_bytes
from snugfit._xla._buffers import Buffer, peak_buffers
from snugfit._xla._machine import compiler_identity
from snugfit._xla._platform import compiler_options
from snugfit._xla._serialize import deserialize, serialize


class RewriteError(RuntimeError):
    """A rewritten program failed to compile, which is a fault in snugfit."""


class _Plain(NamedTuple):
    """What is read from the function's lowering, before any pass."""

    digest: str
    calls_python: bool
    """Its executables then point to objects of this process, and cannot be stored."""
    has_batched_matmul: bool
    """That is usually attention, whose gradient hides buffers on CPU."""


class Compiler:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._platform: str = program.device.platform
        self._options = compiler_options(self._platform) | program.keywords.compiler_options
        self._footprints: dict[Recipe, Footprint] = {}
        self._executables: dict[Recipe, jax.stages.Compiled] = {}

    @functools.cached_property
    def candidates(self) -> Candidates:
        """Only a search or a report needs them. A plan that is cached does not."""
        program = self.program
        donated = [i in program.donated for i in range(len(program.inputs))]
        with self.settings():
            return Candidates(program.jaxpr, donated, self._platform)

    @property
    def graph_digest(self) -> str:
        """Equal for functions that compute the same, wherever their code stands."""
        return self._plain.digest

    @functools.cached_property
    def lines_digest(self) -> str:
        """Equal while each operation of the same graph comes from the same source line."""
        equations = (eqn for jaxpr in nested_jaxprs(self.program.jaxpr) for eqn in jaxpr.eqns)
        stacks = (frames(equation.source_info.traceback) for equation in equations)
        return digest("\n".join(map(source_line, stacks)))

    def settings(self) -> Any:
        return self.program.settings.restored(self.program.device)

    def key(self, *parts: Any) -> tuple[Any, ...]:
        """The cache's key for something that follows from this graph, compiled here."""
        machine, settings = compiler_identity(self.program.device), self.program.settings
        options = sorted(self._options.items())
        return self.graph_digest, _library_digest(), machine, settings, options, parts

    def candidate(self, recipe: Recipe) -> Candidate:
        with self.settings():
            return self.candidates.get(recipe)

    def footprint(self, recipe: Recipe) -> Footprint:
        if recipe not in self._footprints:
            if stored := _cache.read_json(self.key("footprint", recipe)):
                self._footprints[recipe] = Footprint(*stored)
            else:
                self._compile(recipe)
        return self._footprints[recipe]

    def executable(self, recipe: Recipe) -> jax.stages.Compiled:
        """Afterwards, `footprint` is that of this very executable."""
        if recipe not in self._executables:
            content, devices = _cache.read(self._executable_key(recipe)), [self.program.device]
            with self.settings():
                loaded = content and deserialize(content.partition(b"\n")[2], devices)
            if loaded:
                self._remember(recipe, loaded)
            else:
                self._compile(recipe)
        return self._executables[recipe]

    def keep_only(self, recipe: Recipe) -> None:
        """Frees the executables of the other candidates."""
        self._executables = {r: kept for r, kept in self._executables.items() if r == recipe}

    def buffers(self, recipe: Recipe) -> list[Buffer]:
        """The temporaries at the peak. A cached executable may name lines that have since moved."""
        content = _cache.read(self._executable_key(recipe))
        if content and not content.startswith(self.lines_digest.encode()):
            self._compile(recipe)
        return peak_buffers(self.executable(recipe))

    def lower(self, recipe: Recipe) -> jax.stages.Lowered:
        plain = recipe == PLAIN
        return self._lower(
            jaxpr_as_fun(self.program.jaxpr) if plain else self.candidate(recipe).run
        )

    def _lower(self, run: Callable[..., Any]) -> jax.stages.Lowered:
        program = self.program

        def flat(*arrays: Any) -> list[Any]:
            return list(run(*arrays))

        flat.__name__ = flat.__qualname__ = program.keywords.name
        out_shardings = program.out_shardings
        if program.committed and not any(shape.sharding for shape in program.inputs):
            out_shardings = [
                s or make_single_device_sharding(program.device) for s in out_shardings
            ]
        shardings = {"in_shardings": tuple(program.in_shardings), "out_shardings": out_shardings}
        given: dict[str, Any] = {name: each for name, each in shardings.items() if any(each)}
        # An unused argument would vanish from the analysis, but not from memory.
        jitted = jax.jit(flat, donate_argnums=program.donated, keep_unused=True, **given)
        with self.settings():
            return jitted.lower(*program.inputs)

    def _compile(self, recipe: Recipe) -> None:
        if recipe != PLAIN:
            self.candidates  # noqa: B018 (A graph that is too large is the user's to mend.)
        try:
            with self.settings():
                lowered, draft_first = self.lower(recipe), self._plain.has_batched_matmul
                compiled = compile_lowered(lowered, self._platform, self._options, draft_first)
        except Exception as error:
            if recipe == PLAIN:
                raise
            raise RewriteError(
                f"snugfit rewrote {self.program.keywords.name} with {recipe}, and the result "
                f"failed to compile. This is a fault in snugfit. The cause was: {error}"
            ) from error
        self._remember(recipe, compiled)
        _cache.write_json(self.key("footprint", recipe), self._footprints[recipe])
        if not self._plain.calls_python and (content := serialize(compiled)):
            _cache.write(self._executable_key(recipe), f"{self.lines_digest}\n".encode() + content)

    def _remember(self, recipe: Recipe, compiled: jax.stages.Compiled) -> None:
        footprint = analyse(compiled)
        if self._platform == "cpu" and not passes_constants(compiled):
            # Only a GPU's analysis counts the constants that are part of the code.
            constant_bytes = size_bytes([jax.typeof(array) for array in self._embedded])
            footprint = footprint._replace(code_bytes=footprint.code_bytes + constant_bytes)
        if self._platform == "cpu":
            footprint = footprint._replace(workspace_bytes=packing_bytes(compiled.as_text() or ""))
        self._footprints[recipe], self._executables[recipe] = footprint, compiled

    def _executable_key(self, recipe: Recipe) -> tuple[Any, ...]:
        """JAX stores more with an executable than the graph shows, such as weak types."""
        program = self.program
        types = program.inputs, program.jaxpr.out_avals
        places = program.device.id, program.committed, program.in_shardings, program.out_shardings
        return self.key("executable", recipe, types, places)

    @functools.cached_property
    def _embedded(self) -> list[Any]:
        return embedded_constants(self.program.jaxpr)

    @functools.cached_property
    def _plain(self) -> _Plain:
        header, _, body = self.lower(PLAIN).as_text().partition("\n")
        if (count := re.search(r"num_partitions = (\d+)", header)) and count[1] != "1":
            name = self.program.keywords.name
            raise ValueError(f"{ONE_DEVICE}, but {name} shards its values over {count[1]}.")
        return _Plain(
            # From jax 0.12 on, the text leaves out the values of constants.
            digest(body + content_digest(self._embedded)),
            calls_python=bool(re.search(r"custom_call @\w*callback", body)),
            has_batched_matmul=", batching_dims = " in body,
        )


@functools.cache
def _library_digest() -> str:
    """A recipe means another program once the library's own code has changed."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return digest("".join(digest(file.read_bytes()) for file in files))
