"""`report --html`: the library's page, filled with a whole run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from snugfit.reports import Page
from train.common._sizes import MIB, format_size
from train.reports import _tables as tables
from train.reports import _words as words
from train.reports._findings import Advice
from train.reports._subject import Subject, shown_values

if TYPE_CHECKING:
    from train.reports._report import Report


def report_page(report: Report) -> Page:
    """It has the sections for what the report has found."""
    subject, advice, peak = report.subject, report.advice, report.peak
    page = Page(
        subject.name if subject else "A run", " ".join(words.verdict(report)), fits=report.fits
    )
    page.sizes(
        {
            "limit": report.limit_bytes,
            "planned peak": report.peak_bytes,
            "unplanned": report.unplanned_peak_bytes,
            "smallest limit": advice.smallest_limit_bytes if advice else None,
            "observed peak": report.observed_peak_bytes,
        }
    )
    page.paragraphs(" ".join([*words.describe_config(report), f"{words.describe_model(report)}."]))
    if subject:
        values = ((key, str(value)) for key, value in shown_values(subject.config).items())
        page.table([("key", "value"), *values], folded="The whole config")
    page.paragraphs(*words.notes(report))
    if not report.fits:
        page.heading("What to change")
        page.items(words.remedies(report))
    if advice and subject:
        _add_jobs(page, report, advice, subject)
    page.heading("The plan")
    page.items(words.describe_plan(report))
    page.table(tables.programs(report))
    compiled = {program.name: program.report for program in report.programs if program.report}
    if peak:
        page.live_memory(compiled[advice.step if advice else peak.program])
        page.heading("The peak")
        page.paragraphs(words.peak_title(report))
        page.bar(tables.parts(peak), report.limit_bytes)
        page.buffers(compiled[peak.program])
    if advice and advice.trade_offs:
        _add_trade_offs(page, report, advice)
    return page


def _add_jobs(page: Page, report: Report, advice: Advice, subject: Subject) -> None:
    if jobs := advice.frontier:
        page.heading(f"The largest jobs in {format_size(report.limit_bytes)}")
        if advice.size_key and advice.size:
            points = [
                (job.size or 0, job.batch_size, f"{job.batch_size} at {job.size}") for job in jobs
            ]
            own = advice.size, subject.config.batch_size, "this config"
            page.scatter(points, own, (advice.size_key, "batch_size"), filled=True)
        commands = [subject.command(job.overrides, shared=True) for job in jobs]
        page.table(tables.frontier(advice), commands=commands)
        hidden = "This page names no folder outside the project, so set each variable to its path."
        page.paragraphs(" ".join(words.frontier_notes(report) + [hidden] * subject.hides_paths()))
    if advice.savings:
        page.heading("Opt-ins")
        page.paragraphs("These change the maths, and are never chosen for you.")
        found = (saving.job for saving in advice.savings)
        commands = [subject.command(job.overrides, shared=True) if job else "" for job in found]
        page.table(tables.savings(advice), commands=commands)


def _add_trade_offs(page: Page, report: Report, advice: Advice) -> None:
    page.heading("Memory against time")
    page.paragraphs(
        f"Plans for the {advice.step}. Each peak is compiled, and each time is estimated."
    )
    points = {plan: (plan.relative_time, plan.peak_bytes / MIB) for plan in advice.trade_offs}
    (chosen,) = (place for plan, place in points.items() if plan.chosen)
    if others := [(*place, "") for plan, place in points.items() if not plan.chosen]:
        page.scatter(others, (*chosen, "chosen"), ("estimated slowdown", "peak (MiB)"))
    page.table(tables.trade_offs(report))
