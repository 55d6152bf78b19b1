"""The report in plain words, for the terminal and the pages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from snugfit.machine import target_caveat
from train.common._paths import without_paths
from train.common._sizes import format_size
from train.reports._subject import shown_values

if TYPE_CHECKING:
    from train.reports._report import ProgramReport, Report

_LEVERS = {
    "chunk": "compute in chunks",
    "bands": "compute in bands",
    "recompute": "recompute",
    "scan": "shorten scans",
    "offload": "offload",
}
"""Those that cost time, by the library's names."""
_LINES = 4
_SHARDED = {
    "batch": "split each batch over the devices",
    "optimizer": "shard the optimiser's state and the gradients",
    "weights": "shard the weights",
    "layers": "split the largest layers themselves",
}


def describe_model(report: Report) -> str:
    networks = ", ".join(f"{name} {count:,}" for name, count in report.parameter_counts.items())
    count = report.devices
    device = report.device if count == 1 else f"{count} x {report.device}, per device"
    device += " (compiled only)" * report.compiled_only
    return f"{report.parameters:,} parameters ({networks}) on {device}"


def describe_config(report: Report) -> list[str]:
    """The keys that most decide the memory, and those that the user changed."""
    if (subject := report.subject) is None:
        return []
    values, keys = shown_values(subject.config), dict.fromkeys([*report.sizes, *subject.overrides])
    named = ", ".join(f"{key}={values[key]}" for key in keys if values[key] is not None)
    return [f"Config: {subject.name}, with {named}."]


def peak_title(report: Report) -> str:
    return f"The peak is in {report.worst.name!r}, and is made of:"


def describe_plan(report: Report) -> list[str]:
    title = "Plan" if report.fits else "Smallest plan"
    sentences = [
        f"{title} for the {program.name}: {'; '.join(parts)}."
        for program in report.programs
        if (parts := _describe_levers(program))
    ]
    compiled = [program.report for program in report.programs if program.report]
    placed = [words for part, words in _SHARDED.items() if any(part in r.sharded for r in compiled)]
    if any("optimizer" in each.offloaded for each in compiled):
        placed.append("keep the optimiser's state on the host")
    if placed:
        sentences.insert(0, f"{title}: {'; '.join(placed)}.")
    if host_bytes := max(program.host_bytes for program in report.programs):
        sentences.append(f"The host needs {format_size(host_bytes)} of pinned memory per device.")
    return sentences or [f"{title}: keep every activation, and run each batch whole."]


def describe_observed(report: Report) -> str:
    assert report.observed_peak_bytes is not None
    relation = "within" if report.observed_peak_bytes <= report.limit_bytes else "ABOVE"
    sentence = (
        f"Observed peak: {format_size(report.observed_peak_bytes)} "
        f"(planned {format_size(report.peak_bytes)}), "
        f"{relation} the limit of {format_size(report.limit_bytes)}."
    )
    if report.runtime_bytes:
        sentence += f" Imports and the compiler hold {format_size(report.runtime_bytes)} besides."
    return sentence


def verdict(report: Report) -> list[str]:
    need, limit = format_size(report.peak_bytes), format_size(report.limit_bytes)
    if report.fits:
        saved = report.unplanned_peak_bytes > report.peak_bytes
        unplanned = f" Unplanned, it needs {format_size(report.unplanned_peak_bytes)}." * saved
        seconds = f"Planned in {report.planning_seconds:.0f} s."
        return [f"Fits: {need} of {limit}.{unplanned} {seconds}", *machine(report)]
    worst = report.worst
    if report.kept_to_machine:
        limit = f"the {limit} that this machine has free{_each(report)}"
    return [
        f"Does not fit in {limit}. The smallest limit that fits is {need}.",
        *machine(report),
        f"The peak is in {worst.name!r}: {format_size(worst.state_bytes)} of state (weights and "
        f"optimiser), and {format_size(worst.temporary_bytes)} of temporaries.",
    ]


def machine(report: Report) -> list[str]:
    """What the limit does not say: that the machine has less."""
    if report.machine_bytes is None or (report.kept_to_machine and not report.fits):
        return []
    free = f"This machine has only {format_size(report.machine_bytes)} free{_each(report)}"
    sentences = [host_shortage(report)] if report.above_host else []
    if report.above_machine:
        then = "would take a tighter plan, or be refused" if report.fits else "would be refused"
        sentences.append(f"{free}, which is LESS than the peak. Training here {then}.")
    elif report.kept_to_machine and report.unplanned_peak_bytes > report.machine_bytes:
        sentences.append(f"{free}, so the plan keeps to that.")
    return sentences


def host_shortage(report: Report) -> str:
    return (
        f"The host needs {format_size(report.host_need_bytes)} for batches, saving and what is "
        f"offloaded, but this machine has only {format_size(report.host_free_bytes or 0)} free."
    )


def describe_keys(values: Mapping[str, Any]) -> str:
    return without_paths(", ".join(f"--config.{k} (now {value})" for k, value in values.items()))


def remedies(report: Report) -> list[str]:
    """For a run that does not fit."""
    if report.fits:
        return []
    steps = [f"pass {flags}{why}" for flags, why in report.remedies.items()]
    if report.kept_to_machine:
        steps.append("free some memory, or use a larger machine")
    if report.worst.state_bytes + report.worst.allowance_bytes > report.limit_bytes:
        steps.append("choose a smaller model: no batch size fits beside this state")
    if report.sizes:
        steps.append(f"change what most decides the memory: {describe_keys(report.sizes)}")
    sentences = [f"Or {s}." if i else f"{s[0].upper()}{s[1:]}." for i, s in enumerate(steps)]
    offered = any("norm_batch_size" in flags for flags in report.remedies)
    if report.microbatched_min_bytes is not None and not offered:
        sentences.append(
            f"Microbatches would need {format_size(report.microbatched_min_bytes)}, but only a "
            "stage with independent examples (no batch norm) whose loss returns Terms, or a "
            "config with norm_batch_size, can use them."
        )
    return sentences


def room(report: Report) -> list[str]:
    """For a run that fits."""
    smallest_bytes = report.advice.smallest_limit_bytes if report.advice and report.fits else None
    return (
        [f"The smallest limit that fits is {format_size(smallest_bytes)}."]
        if smallest_bytes
        else []
    )


def frontier_notes(report: Report) -> list[str]:
    assert report.advice is not None
    sentences = [
        "Each peak is compiled. The slowdown is estimated from shapes, against the same step "
        "with no limit."
    ]
    free_bytes = report.machine_bytes
    if free_bytes and any(job.peak_bytes > free_bytes for job in report.advice.frontier):
        sentences.append(f"This machine has only {format_size(free_bytes)} free{_each(report)}.")
    if report.compiled_only:
        sentences.append(f"The commands are for a machine with the {report.device}.")
    return sentences


def notes(report: Report) -> list[str]:
    sentences = [target_caveat(report.peak_bytes)] * report.compiled_only
    if report.opt_ins:
        sentences.append(f"The config opts in to other maths: {', '.join(report.opt_ins)}.")
    if report.observed_peak_bytes is not None:
        sentences.append(describe_observed(report))
    if report.seconds_per_step is not None:
        seconds = report.seconds_per_step
        sentences.append(f"A step takes {seconds:.2f} s, on random weights and batches.")
    if report.advice and not report.advice.complete:
        sentences.append(
            "The search for what else would fit ran out of time. With a larger --search_seconds, "
            "it gets further, and compiles nothing twice."
        )
    return sentences


def _each(report: Report) -> str:
    return " for each device" * (report.devices > 1)


def count_levers(program: ProgramReport) -> str:
    levers = program.report.levers if program.report and program.uses_levers else ()
    counts = {kind: sum(each.count for each in levers if each.kind == kind) for kind in _LEVERS}
    parts = [f"{count} x {kind}" for kind, count in counts.items() if count]
    return ", ".join([*_describe_split(program), *parts]) or "none"


def _describe_levers(program: ProgramReport) -> list[str]:
    """Each kind with its first source lines. `plan.json` lists them all."""
    levers = program.report.levers if program.report and program.uses_levers else ()
    parts = _describe_split(program)
    for kind, words in _LEVERS.items():
        if used := [lever for lever in levers if lever.kind == kind]:
            lines = list(dict.fromkeys(lever.source for lever in used if lever.source))
            more = f" and {len(lines) - _LINES} more lines" * (len(lines) > _LINES)
            parts.append(f"{words} at {', '.join(lines[:_LINES])}{more}" if lines else words)
    return parts or ["reorder its operations"] * program.uses_levers


def _describe_split(program: ProgramReport) -> list[str]:
    pieces, size = program.split
    parts = [f"add up the gradient over microbatches of {size}"] * (size is not None)
    return parts + [f"run the declared splits in {pieces} pieces"] * (pieces > 1)
