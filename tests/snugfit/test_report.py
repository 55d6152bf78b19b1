"""The report, and the refusal."""

import inspect
import json
import pickle
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import pytest

import snugfit
from snugfit import _compiler
from snugfit._search._recipe import PLAIN
from snugfit._xla import _analysis
from snugfit._xla._platform import LEVEL_OPTION, YNN_MATMULS, YNN_OPTION, compiler_options
from snugfit.reports import time_limit
from tests.snugfit.functions import MIB, assert_close, pairwise, points, shape

SOURCE = f"functions.py:{inspect.getsourcelines(pairwise)[1] + 2}"


def tight_limit():
    return snugfit.jit(pairwise).report(points()).fixed_bytes + 4 * MIB


def outline(polygon):
    """The height of a plotted curve from each x on."""
    corners = (map(float, corner.split(",")) for corner in polygon.get("points").split())
    return {x: 100 - y for x, y in corners}


def test_a_report_agrees_with_xla_and_names_the_source_line():
    x, arrays = shape(2048, 4), len(jax.live_arrays())
    report = snugfit.jit(pairwise, memory_limit=tight_limit()).report(x)
    plain = jax.jit(pairwise).lower(x).compile(compiler_options("cpu")).memory_analysis()
    assert report.fits
    assert report.min_bytes is None
    assert report.peak_bytes <= report.limit_bytes < report.unplanned_peak_bytes
    assert report.unplanned_peak_bytes == pytest.approx(
        report.fixed_bytes + plain.temp_size_in_bytes, abs=1024
    )
    assert report.buffers[0].source.endswith(SOURCE)
    assert report.buffers[0].size_bytes <= report.parts["temporaries"]
    assert re.search(rf"{SOURCE}, f32\[2048,2048\]: \d+ chunks", str(report))
    assert max(report.live_bytes) < 16 * MIB <= max(report.unplanned_live_bytes)
    assert len(jax.live_arrays()) <= arrays


def test_a_report_writes_json_and_html():
    def f(x):
        return pairwise(x)

    f.__name__ = "<b>"
    report = snugfit.jit(f, memory_limit=tight_limit()).report(points())
    stored = json.loads(report.to_json())
    assert (stored["format_version"], stored["peak_bytes"]) == (1, report.peak_bytes)
    assert snugfit.Plan.from_json(json.dumps(stored["plan"])) == report.plan
    notebook = ElementTree.fromstring(report._repr_html_())
    assert notebook.find("p").text.startswith("<b> fits")
    before, after, alone = map(outline, notebook.iter("polygon"))
    ratio = max(report.live_bytes) / max(report.unplanned_live_bytes)
    assert max(after.values()) / max(before.values()) == pytest.approx(ratio, abs=0.01)
    (strip,) = [
        div for div in notebook.iter("div") if (div.text or "").endswith(f"{SOURCE}: chunk")
    ]
    (mark,) = [float(line.get("x1").rstrip("%")) for line in strip.iter("line")]
    assert alone[max(x for x in alone if x < mark)] == max(alone.values())
    assert report._repr_html_() in report.to_html()


def test_the_least_memory_is_estimated_without_compiling(compilations):
    report = snugfit.jit(pairwise, memory_limit="1 bytes").report(shape(2048, 5))
    guess = report.fixed_bytes + report.least_live_bytes
    assert compilations == []
    # It counts two chunks of 2 MiB, one of which newer versions of XLA fuse away.
    assert -MIB / 4 < guess - report.min_bytes < 2.25 * MIB
    assert guess < report.unplanned_peak_bytes - 8 * MIB


def test_planning_stops_while_there_is_no_time_for_its_longest_stretch(monkeypatch, compilations):
    clock, reached = [0.0], []
    monkeypatch.setattr("snugfit._time_limit.time", SimpleNamespace(monotonic=lambda: clock[0]))
    f = snugfit.jit(pairwise, memory_limit=tight_limit())
    compilations.clear()
    with time_limit(10) as check:
        clock[0] = 4
        check()
        reached.append(clock[0])
        clock[0] = 7
        reached.append(f.report(shape(2048, 6)).fits)
    assert (reached, compilations) == ([4], [])
    assert f.report(shape(2048, 6)).fits


def test_a_call_does_not_compile_what_only_a_report_needs(compilations):
    f = snugfit.jit(lambda x: x + 1)
    f(1.0)
    report = f.report(1.0)
    assert (report.fits, len(compilations)) == (True, 1)
    assert report.unplanned_peak_bytes
    assert len(compilations) == 2


def test_the_default_limit_is_what_is_free_plus_the_arguments(monkeypatch):
    free = [10 * MIB]
    monkeypatch.setattr("snugfit._cpu._host.total_and_free_bytes", lambda: (4000 * MIB, free[0]))
    f, x = snugfit.jit(jnp.sum), jnp.zeros(MIB)
    assert f.report(x).limit_bytes == 14 * MIB
    with pytest.raises(snugfit.DoesNotFitError):
        f(x)
    free[0] = 1000 * MIB
    assert f(x) == 0
    assert snugfit.jit(jnp.sum, memory_limit="25%").report(x).limit_bytes == 1000 * MIB
    assert snugfit.jit(jnp.sum, memory_limit=2e9).report(x).limit_bytes == 2 * 10**9


def test_arguments_over_the_limit_are_refused_without_compiling(compilations):
    def step(weights, moments):
        return weights - moments, 0.9 * moments

    arrays = jnp.ones(2 * MIB), jnp.ones(2 * MIB)
    limit = snugfit.jit(step, memory_limit="1MiB").report(*arrays).fixed_bytes - 12 * MIB
    with pytest.raises(snugfit.DoesNotFitError, match=r"Donate moments.*saves 8 MiB") as raised:
        snugfit.jit(step, memory_limit=limit, donate_argnums=0)(*arrays)
    assert compilations == []
    assert not any(array.is_deleted() for array in arrays)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    report = raised.value.report
    followed = snugfit.jit(step, memory_limit=limit, donate_argnums=(0, 1)).report(*arrays)
    assert followed.fits
    assert report.fixed_bytes - followed.fixed_bytes == report.advice[0].saved_bytes


def test_a_refusal_says_what_cannot_be_split_and_its_minimum_fits():
    def f(x):
        square = jax.lax.while_loop(lambda s: s.max() < 99, lambda s: 2 * s, x @ x.T)
        return square.max()

    x = points()
    with pytest.raises(snugfit.DoesNotFitError, match="What could not be split") as raised:
        snugfit.jit(f, memory_limit=tight_limit())(x)
    report = raised.value.report
    assert not report.fits
    assert report.obstacles[0].shape == "f32[2048,2048]"
    assert report.obstacles[0].reason in str(report)
    assert_close(snugfit.jit(f, memory_limit=report.min_bytes)(x), jax.jit(f)(x))
    assert not snugfit.jit(f, memory_limit=report.min_bytes - 1).report(x).fits


def test_the_minimum_fits_where_xla_packs_the_arguments():
    x = jax.ShapeDtypeStruct((4 * MIB,), jnp.int4)
    least = snugfit.jit(lambda x: x[0], memory_limit="1MiB").report(x).min_bytes
    assert snugfit.jit(lambda x: x[0], memory_limit=least).report(x).fits


@pytest.mark.parametrize("hides", [False, True])
def test_a_draft_changes_nothing_in_the_compiled_program(hides, monkeypatch):
    monkeypatch.setattr(_analysis, "_hides_buffers", lambda program: hides)
    options = compiler_options("cpu") | {LEVEL_OPTION: 1}
    for draft_first in (False, True):
        lowered = SimpleNamespace(compile=lambda chosen: SimpleNamespace(as_text=str, with_=chosen))
        compiled = _analysis.compile_lowered(lowered, "cpu", options, draft_first)
        assert compiled.with_ == (options | {YNN_OPTION: YNN_MATMULS} if hides else options)


def test_a_rewrite_that_fails_to_compile_is_not_called_a_misfit(cache, monkeypatch):
    limit, lower = tight_limit(), _compiler.Compiler.lower

    def broken(self, recipe):
        if recipe != PLAIN:
            raise TypeError("a rule is wrong")
        return lower(self, recipe)

    monkeypatch.setattr(_compiler.Compiler, "lower", broken)
    with pytest.raises(RuntimeError, match=r"fault in snugfit.*a rule is wrong"):
        snugfit.jit(pairwise, memory_limit=limit)(points())
    with pytest.warns(UserWarning, match="fits as it was written"):
        assert snugfit.jit(lambda x: x + 1)(1.0) == 2


def test_a_refusal_says_how_much_lies_inside_a_while_loop():
    def halved(x):
        return jax.lax.while_loop(lambda x: pairwise(x) > 1, lambda x: x / 2, x)

    largest = snugfit.jit(halved, memory_limit="48MiB").report(shape(2048, 4)).obstacles[0]
    assert "inside a `while`" in largest.reason
    assert largest.size_bytes > 15 * 2**20
