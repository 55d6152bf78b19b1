"""Compiling a program's candidates, or recalling them from the cache."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend.core import jaxpr_as_fun
from jax.sharding import make_single_device_sharding

from snugfit import _cache
from snugfit._compat import frames, with_weak_type
from snugfit._compat_calls import passes_constants
from snugfit._constants import content_digest, embedded_constants, nested_jaxprs
from snugfit._digest import digest
from snugfit._layout import Layout, Specs, partition_spec, request_for, share_bytes
from snugfit._passes._sharding._spread import Level
from snugfit._placement import is_on_host, is_own_mesh, plain_sharding
from snugfit._program import Program
from snugfit._search._candidates import Candidate, Candidates
from snugfit._search._recipe import Offload, Recipe, Tier
from snugfit._sources import source_line
from snugfit._time_limit import check_time
from snugfit._trace_digest import trace_digest
from snugfit._xla._analysis import Footprint, analyse, compile_lowered, size_bytes
from snugfit._xla._buffers import Buffer, peak_buffers
from snugfit._xla._machine import compiler_identity
from snugfit._xla._platform import UNTUNED, compiler_options
from snugfit._xla._serialize import deserialize, serialize
from snugfit._xla._workspace import workspace_bytes


class RewriteError(RuntimeError):
    """A rewritten program failed to compile, which is a fault in snugfit."""


class _Plain(NamedTuple):
    """What is known of the function as it was written."""

    digest: str
    calls_python: bool
    """Its executables then point to objects of this process, and cannot be stored."""


class _Built(NamedTuple):
    compiled: jax.stages.Compiled
    footprint: Footprint


class _Stored(NamedTuple):
    """An executable in the cache. Its footprint lies with it, since analysing it again is slow."""

    lines_digest: str
    footprint: Footprint
    code: bytes

    @staticmethod
    def read(key: Any) -> "_Stored | None":
        if (content := _cache.read(key)) is None:
            return None
        head, _, code = content.partition(b"\n")
        lines_digest, footprint = json.loads(head)
        return _Stored(lines_digest, Footprint(*footprint), code)

    def write(self, key: Any) -> None:
        _cache.write(
            key, f"{json.dumps([self.lines_digest, self.footprint])}\n".encode() + self.code
        )


class Compiler:
    def __init__(self, program: Program) -> None:
        self.program, self._placement = program, program.placement
        self._platform, count = self._placement.platform, len(self._placement.devices)
        self._options = compiler_options(self._platform, count) | program.keywords.compiler_options
        self._footprints: dict[Recipe, Footprint] = {}
        self._executables: dict[Recipe, jax.stages.Compiled] = {}
        self._compiling: dict[Recipe, Future[jax.stages.Compiled]] = {}
        self._loading: dict[Recipe, Future[_Built | None]] = {}
        self._layouts: dict[Tier, Layout] = {}
        self._levels: dict[int, Level] = {}

    def share_state(self, levels: dict[int, Level]) -> None:
        """These inputs are state that other functions take too, and are split at these levels."""
        if levels != self._levels:
            self._levels, self._layouts, self._footprints, self._executables = levels, {}, {}, {}
            self.forget_candidates()

    def forget_candidates(self) -> None:
        """Their graphs take tens of MiB, and slow down every garbage collection."""
        vars(self).pop("candidates", None)

    @functools.cached_property
    def levels(self) -> list[Level]:
        """For each input, the level at which it is split if it is state."""
        if (stored := _cache.read_json(key := (self.graph_digest, _library_digest()))) is None:
            _cache.write_json(key, stored := self.candidates.levels)
        return [Level(level) for level in stored]

    @functools.cached_property
    def candidates(self) -> Candidates:
        """Only a search or a report needs them. A plan that is cached does not."""
        program = self.program
        donated = [i in program.donated for i in range(len(program.inputs))]
        request = request_for(program, self._levels)
        with self.settings():
            return Candidates(program.jaxpr, donated, self._platform, request)

    @property
    def is_partitioned(self) -> bool:
        """False on one device, and where only XLA can follow the user's shardings."""
        return self.layout(Tier()).specs.inputs is not None

    def layout(self, tier: Tier) -> Layout:
        tier = tier if tier.offload >= Offload.OPTIMIZER else Tier(tier.spread)
        if tier not in self._layouts:
            self._layouts[tier] = Layout(self.program, self._specs(tier))
        return self._layouts[tier]

    def _specs(self, tier: Tier) -> Specs:
        if self._placement.mesh is None and not tier.offload:
            return Specs()
        if stored := _cache.read_json(key := self.key("specs", tier)):
            return Specs(**stored)
        with self.settings():
            specs = Specs.chosen(self.candidates, tier)
        _cache.write_json(key, dataclasses.asdict(specs))
        return specs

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
        placement = self._placement
        alone = len(placement.devices) == 1 and not placement.card
        return self.program.settings.restored(placement.devices[0] if alone else None)

    def key(self, *parts: Any) -> tuple[Any, ...]:
        """The cache's key for something that follows from this graph, compiled here."""
        program, placement = self.program, self._placement
        machine = compiler_identity(placement.own[0]), placement.card
        options, places = sorted(self._options.items()), None
        if len(placement.devices) > 1:
            given = program.in_shardings, program.out_shardings, program.unchanged, self._levels
            places = placement.mesh, placement.chooses, len(placement.own), digest(repr(given))
        return (
            self.graph_digest,
            _library_digest(),
            machine,
            program.settings,
            options,
            places,
            parts,
        )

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
            if loaded := _result(self._loading.pop(recipe, None)) or self._loaded(recipe):
                self._executables[recipe], self._footprints[recipe] = loaded
            else:
                self._compile(recipe)
        return self._executables[recipe]

    def roomy(self, tier: Tier) -> Recipe | None:
        """What needed no lever under one limit is the first choice under any that it fits."""
        stored = _cache.read_json(self.key("roomy", tier))
        return Recipe(**stored) if stored else None

    def start_loading(self, workers: Executor) -> None:
        """Another thread loads the likeliest executable, while this one traces the next."""
        recipe = None if self._placement.mesh or self._executables else self.roomy(Tier())
        if recipe:
            self._loading[recipe] = workers.submit(self._loaded, recipe)

    def _loaded(self, recipe: Recipe) -> _Built | None:
        if not (stored := _Stored.read(self._executable_key(recipe))):
            return None
        with self.settings():
            compiled = deserialize(stored.code, list(self._placement.devices))
        return _Built(compiled, stored.footprint) if compiled else None

    def keep_only(self, recipe: Recipe | None) -> None:
        """Frees the executables of the other candidates."""
        self._executables = {r: kept for r, kept in self._executables.items() if r == recipe}
        self._loading = {r: kept for r, kept in self._loading.items() if r == recipe}

    def buffers(self, recipe: Recipe) -> list[Buffer]:
        """The temporaries at the peak. A cached executable may name lines that have since moved."""
        stored = _Stored.read(self._executable_key(recipe))
        if stored and stored.lines_digest != self.lines_digest:
            self._compile(recipe)
        again = functools.partial(self._compiled, recipe)
        program, layout = self.program, self.layout(recipe.tier)
        state = [
            (program.inputs[i].shape, plain_sharding(layout.inputs[i])) for i in program.donated
        ]
        shapes = {shape for shape, _ in state} | {own.shard_shape(s) for s, own in state if own}
        compiled = None if self._placement.card else self.executable(recipe)
        return peak_buffers(compiled, shapes, again)

    def lower(self, recipe: Recipe) -> jax.stages.Lowered:
        program, layout = self.program, self.layout(recipe.tier)
        run = self.candidate(recipe).run if recipe.rewritten else jaxpr_as_fun(program.jaxpr)
        if recipe.rewritten and self.is_partitioned:
            run = _on_each_device(run, self._placement.mesh, layout.specs)
        return self._lower(_typed(run, program), layout.inputs, layout.outputs)

    def _lower(
        self, run: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> jax.stages.Lowered:
        program, placement = self.program, self._placement

        def flat(*arrays: Any) -> list[Any]:
            return list(run(*arrays))

        flat.__name__ = flat.__qualname__ = program.keywords.name
        alone = len(placement.devices) == 1 and not placement.card
        if alone and placement.committed and not any(shape.sharding for shape in program.inputs):
            outputs = [s or make_single_device_sharding(placement.devices[0]) for s in outputs]
        shapes = [
            shape.update(sharding=plain_sharding(sharding)) if is_on_host(sharding) else shape
            for shape, sharding in zip(program.inputs, inputs, strict=True)
        ]
        shardings = {"in_shardings": tuple(inputs), "out_shardings": list(outputs)}
        given: dict[str, Any] = {name: each for name, each in shardings.items() if any(each)}
        # An unused argument would vanish from the analysis, but not from memory.
        jitted = jax.jit(flat, donate_argnums=program.donated, keep_unused=True, **given)
        with self.settings():
            return jitted.lower(*shapes)

    def start_compiling(self, recipe: Recipe, workers: Executor) -> None:
        """Other threads compile it, while this one goes on to the next function."""
        if recipe not in self._compiling and not _cache.read_json(self.key("footprint", recipe)):
            # Whatever goes wrong is met again by the search, which knows what to say.
            with contextlib.suppress(Exception):
                self._compiling[recipe] = workers.submit(
                    self._compile_lowered, self.lower(recipe), recipe, {}
                )

    def _compiled(self, recipe: Recipe, more_options: dict[str, Any]) -> jax.stages.Compiled:
        started = None if more_options else self._compiling.pop(recipe, None)
        return _result(started) or self._compile_lowered(self.lower(recipe), recipe, more_options)

    def _compile_lowered(
        self, lowered: jax.stages.Lowered, recipe: Recipe, more_options: dict[str, Any]
    ) -> jax.stages.Compiled:
        untuned = UNTUNED if self._platform == "gpu" and not recipe.tuned else {}
        options = untuned | self._options | more_options
        draft_first = not recipe.rewritten and _has_batched_matmul(self.program.jaxpr)
        with self.settings():
            return compile_lowered(lowered, self._platform, options, draft_first)

    def _compile(self, recipe: Recipe) -> None:
        check_time()
        if recipe.rewritten:
            self.candidates  # noqa: B018 (A graph that is too large is the user's to mend.)
        try:
            compiled = self._compiled(recipe, {})
        except Exception as error:
            if not recipe.rewritten or recipe.tuned:
                raise
            raise RewriteError(
                f"snugfit rewrote {self.program.keywords.name} with {recipe}, and the result "
                f"failed to compile. This is a fault in snugfit. The cause was: {error}"
            ) from error
        footprint = self._analysed(recipe, compiled)
        self._executables[recipe], self._footprints[recipe] = compiled, footprint
        _cache.write_json(self.key("footprint", recipe), footprint)
        storable = not self._plain.calls_python and not self._placement.card
        if storable and (code := serialize(compiled)):
            _Stored(self.lines_digest, footprint, code).write(self._executable_key(recipe))

    def _analysed(self, recipe: Recipe, compiled: jax.stages.Compiled) -> Footprint:
        footprint = analyse(compiled)
        if self._platform == "cpu" and not passes_constants(compiled):
            # Only a GPU's analysis counts the constants that are part of the code.
            constant_bytes = size_bytes([jax.typeof(array) for array in self._embedded])
            footprint = footprint._replace(code_bytes=footprint.code_bytes + constant_bytes)
        absent, largest_bytes = self._placement.card is not None, self._largest_bytes(recipe)
        workspace = workspace_bytes(compiled, self._platform, largest_bytes, absent=absent)
        host_bytes = 0 if self._platform == "cpu" else analyse(compiled, "host_").device_bytes
        return footprint._replace(workspace_bytes=workspace, host_bytes=host_bytes)

    def _largest_bytes(self, recipe: Recipe) -> int:
        """Of the arguments and results, on one device."""
        layout = self.layout(recipe.tier)
        results = map(share_bytes, self.program.jaxpr.out_avals, layout.outputs)
        return max([0, *layout.input_bytes, *results])

    def _executable_key(self, recipe: Recipe) -> tuple[Any, ...]:
        """JAX stores more with an executable than the graph shows, such as weak types."""
        program = self.program
        types = program.inputs, program.jaxpr.out_avals
        devices = [device.id for device in (*self._placement.devices, *self._placement.own)]
        places = devices, self._placement.committed, program.in_shardings, program.out_shardings
        return self.key("executable", recipe, types, places)

    @functools.cached_property
    def _embedded(self) -> list[Any]:
        return embedded_constants(self.program.jaxpr)

    @functools.cached_property
    def _plain(self) -> _Plain:
        program, placement = self.program, self._placement
        if not (placement.mesh or placement.card) and (traced := trace_digest(program.jaxpr)):
            shardings = (*program.in_shardings, *program.out_shardings)
            given = traced, program.donated, [each and each.memory_kind for each in shardings]
            return _Plain(digest(repr(given)), calls_python=False)
        inputs, outputs = program.in_shardings, program.out_shardings
        if placement.card or (placement.chooses and is_own_mesh(placement.mesh)):
            # The graph is the same before and after the library has placed the arguments.
            inputs, outputs = [None] * len(inputs), [None] * len(outputs)
        lowered = self._lower(jaxpr_as_fun(program.jaxpr), inputs, outputs)
        body = lowered.as_text().partition("\n")[2]
        return _Plain(
            # From jax 0.12 on, the text leaves out the values of constants.
            digest(body + content_digest(self._embedded)),
            calls_python=bool(re.search(r"custom_call @\w*callback", body)),
        )


def _result(future: Future[Any] | None) -> Any:
    return None if future is None or future.cancelled() else future.result()


def _has_batched_matmul(closed: Any) -> bool:
    """That is usually attention, whose gradient hides buffers on CPU."""
    equations = (eqn for jaxpr in nested_jaxprs(closed) for eqn in jaxpr.eqns)
    matmuls = (eqn for eqn in equations if eqn.primitive.name == "dot_general")
    return any(eqn.params["dimension_numbers"][1][0] for eqn in matmuls)


def _on_each_device(run: Callable[..., Any], mesh: Any, specs: Specs) -> Callable[..., Any]:
    inputs, outputs = ([*map(partition_spec, each or ())] for each in (specs.inputs, specs.outputs))
    return jax.shard_map(run, mesh=mesh, in_specs=tuple(inputs), out_specs=outputs, check_vma=False)


def _typed(run: Callable[..., Any], program: Program) -> Callable[..., Any]:
    """With the weak types that the function's results have."""

    def typed(*arrays: Any) -> list[Any]:
        return [
            with_weak_type(array, aval.weak_type) if hasattr(aval, "weak_type") else array
            for array, aval in zip(run(*arrays), program.jaxpr.out_avals, strict=True)
        ]

    return typed


@functools.cache
def _library_digest() -> str:
    """A recipe means another program once the library's own code has changed."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return digest("".join(digest(file.read_bytes()) for file in files))
