"""The report in plain words."""

from rich import box
from rich.table import Table

from train._sizes import format_size
from train.memory._plan import Levers
from train.reports._console import console, say
from train.reports._report import Report

_SHARDING_NAMES = ["none", "data", "optimizer", "weights", "layers"]
_SHARDINGS = [
    "split each batch over the devices",
    "shard the optimiser's state and the gradients",
    "shard the weights",
    "split the largest layers themselves",
]
UNCOUNTED = (
    "This was compiled without the card, and not run. XLA could not count the workspace of cuDNN, "
    "autotuning or fragmentation; the allowance is an estimate for them. The CUDA context and "
    "NCCL's buffers are outside the limit."
)


def print_report(report: Report) -> None:
    networks = ", ".join(f"{name} {count:,}" for name, count in report.parameter_counts.items())
    say(f"{report.parameters:,} parameters ({networks}) on {describe_device(report)}")
    table = Table("program", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in ("state", "batches", "temporary", "allowance", "peak"):
        table.add_column(title, justify="right", no_wrap=True)
    for p in report.programs:
        parts = (p.state_bytes, p.batch_bytes, p.temporary_bytes, p.allowance_bytes, p.peak_bytes)
        table.add_row(p.name, *map(format_size, parts))
    console.print(table)
    for sentence in (*describe_plan(report), *_verdict(report)):
        say(sentence)
    if report.compiled_only:
        say(UNCOUNTED)
    if report.observed_peak_bytes is not None:
        say(describe_observed(report))
    if report.seconds_per_step is not None:
        say(f"A step takes {report.seconds_per_step:.2f} s, on random weights and batches.")


def describe_plan(report: Report) -> list[str]:
    title = "Plan" if report.fits else "Smallest plan"
    sentences = [
        f"{title} for the {program.name}: {'; '.join(_describe_levers(program.levers))}."
        for program in report.programs
        if program.levers != Levers()
    ]
    layout = report.layout
    placed = _SHARDINGS[: _SHARDING_NAMES.index(layout.sharding)]
    placed += ["keep the optimiser's state on the host"] * layout.offload_optimizer
    if placed:
        sentences.insert(0, f"{title}: {'; '.join(placed)}.")
    if host_bytes := max(program.host_bytes for program in report.programs):
        sentences.append(f"The host needs {format_size(host_bytes)} of pinned memory per device.")
    return sentences or [f"{title}: keep every activation, and run each batch whole."]


def describe_device(report: Report) -> str:
    count = report.layout.devices
    name = report.device if count == 1 else f"{count} x {report.device}, per device"
    return name + " (compiled only)" * report.compiled_only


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


def _describe_levers(levers: Levers) -> list[str]:
    parts = []
    if levers.microbatch_size:
        parts.append(f"add up the gradient over microbatches of {levers.microbatch_size}")
    parts += [f"run {name} in chunks of {size}" for name, size in levers.chunks.items()]
    if levers.recompute:
        parts.append(f"recompute {', '.join(levers.recompute)} in the backward pass")
    if levers.offload:
        parts.append(f"keep the inputs of {', '.join(levers.offload)} on the host")
    return parts


def _verdict(report: Report) -> list[str]:
    need, limit = format_size(report.peak_bytes), format_size(report.limit_bytes)
    if report.fits:
        saved = report.unplanned_peak_bytes > report.peak_bytes
        unplanned = f" Unplanned, it needs {format_size(report.unplanned_peak_bytes)}." * saved
        return [f"Fits: {need} of {limit}.{unplanned} Planned in {report.planning_seconds:.0f} s."]
    worst = max(report.programs, key=lambda program: program.peak_bytes)
    sentences = [
        f"Does not fit in {limit}. The smallest limit that fits is {need}.",
        f"The peak is in {worst.name!r}: {format_size(worst.state_bytes)} of state (weights and "
        f"optimiser), and {format_size(worst.temporary_bytes)} of temporaries.",
        "What to change:",
        f"  - Pass --memory_limit={need.replace(' ', '')}.",
    ]
    if report.min_devices is not None:
        sentences.append(f"  - Or pass --devices={report.min_devices}, the fewest found that fit.")
    if worst.state_bytes + worst.allowance_bytes > report.limit_bytes:
        sentences.append("  - Or choose a smaller model: no batch size fits beside this state.")
    else:
        sentences.append("  - Or make the inputs, the batch or the model smaller.")
    if report.microbatched_min_bytes is not None:
        sentences.append(
            f"  - Microbatches would need {format_size(report.microbatched_min_bytes)}, but only a "
            "stage with independent examples (no batch norm) can use them."
        )
    return sentences
