"""The report in the terminal."""

from rich import box
from rich.table import Table

from snugfit import DoesNotFitError
from train.common._console import console, say
from train.common._sizes import format_size
from train.reports import _tables as tables
from train.reports import _words as words
from train.reports._report import Report

_BUFFERS = 6


def print_report(report: Report) -> None:
    for sentence in (*words.describe_config(report), words.describe_model(report)):
        say(sentence)
    _print(tables.programs(report))
    if report.peak:
        say(f"\n{words.peak_title(report)}")
        _print(tables.breakdown(report))
        if report.peak.buffers:
            say(f"\nThe largest buffers at the peak of the {report.peak.program}:")
            _print(tables.buffers(report.peak)[: 1 + _BUFFERS])
    if report.advice and report.advice.trade_offs:
        say(f"\nMemory against estimated time, over plans for the {report.advice.step}:")
        _print(tables.trade_offs(report, bars=True))
    if report.advice:
        _print_jobs(report)
    if report.peak or report.advice:
        say("")
    for sentence in (*words.describe_plan(report), *words.verdict(report)):
        say(sentence)
    if remedies := words.remedies(report):
        say("\n  - ".join(["What to change:", *remedies]))
    for sentence in (*words.room(report), *words.notes(report)):
        say(sentence)


def print_refusal(error: DoesNotFitError) -> None:
    """The library itself refuses one program, if a card turns out to have less than was planned."""
    if isinstance(error.report, Report):
        print_report(error.report)
    else:
        say(str(error))


def _print_jobs(report: Report) -> None:
    advice, subject = report.advice, report.subject
    assert advice is not None
    assert subject is not None
    if advice.frontier:
        say(f"\nThe largest jobs in {format_size(report.limit_bytes)}:")
        _print(tables.frontier(advice))
        say(" ".join(words.frontier_notes(report)))
    for job in advice.frontier:
        say(f"  {subject.command(job.overrides)}")
    if advice.savings:
        say("\nOpt-ins, which change the maths and are never chosen for you:")
        _print(tables.savings(advice))
    for job in (saving.job for saving in advice.savings if saving.job):
        say(f"  {subject.command(job.overrides)}")


def _print(rows: tables.Cells) -> None:
    titles, *body = zip(
        *(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True
    )
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for title in titles:
        figure = title in tables.FIGURES
        table.add_column(
            title, justify="right" if figure else "left", no_wrap=figure, overflow="fold"
        )
    for cells in body:
        table.add_row(*(cell.encode(errors="backslashreplace").decode() for cell in cells))
    # A path or a flag that is folded can be neither clicked nor copied.
    wide = console.options.update_width(10**4)
    whole = "source" in titles or "flag" in titles
    table.width = console.measure(table, options=wide).maximum if whole else None
    console.print(table, crop=False)
