"""The sweep in plain words and tables, which the page shows too."""

from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.table import Table

from train.common._console import console, say
from train.common._sizes import format_size
from train.sweep._results import Results, Row, Setting
from train.sweep._state import State

_UNLIMITED_WIDTH = 10**4

Cells = list[tuple[str, str]]
"""One line of a table, as titles and texts."""


def describe(state: State) -> str:
    words = state.status.replace("_", " ")
    if state.error:
        return f"{words}. {state.error}"
    if state.status == "does_not_fit":
        return f"{words}. The smallest limit that fits is {_size(state.min_bytes)}."
    return f"{words}."


def tally(results: Results) -> str:
    counts = Counter(row.trial.state.status.replace("_", " ") for row in results.rows)
    return ", ".join(f"{status}: {count}" for status, count in counts.items()).capitalize() + "."


def heading(results: Results) -> str:
    order = "highest" if results.direction == "max" else "lowest"
    what = f"the mean of {results.metric} over seeds" if results.has_repeats else results.metric
    best = " Some trials stopped early, so each is scored at its best weights, if it kept any."
    return f"Ranked by {what}, {order} first.{best * results.at_best}"


def cautions(results: Results) -> list[str]:
    """Why the first setting may not be the best."""
    ranked, found = results.ranked, []
    if ranked and len(ranked[0].scores) < len(ranked[0].rows):
        found.append(f"Rank 1 has the scores of only {_count(ranked[0])} seeds.")
        if whole := [setting for setting in ranked if len(setting.scores) == len(setting.rows)]:
            found.append(f"The best setting that has all of its seeds is rank {whole[0].rank}.")
    if len(ranked) > 1 and results.has_repeats:
        first, second = ranked[0].scores, ranked[1].scores
        if max(min(first), min(second)) <= min(max(first), max(second)):
            found.append("The seeds of ranks 1 and 2 overlap, so their order may be chance.")
    return found


def unfinished(results: Results) -> list[Row]:
    ended = ("does_not_fit", "failed", "interrupted")
    return [row for row in results.rows if row.trial.state.status in ended]


def memory_cells(row: Row) -> Cells:
    sizes = {"limit": "limit_bytes", "peak": "peak_bytes", "unplanned": "unplanned_peak_bytes"}
    return [*_identity(row), *((title, _size(row.facts[key])) for title, key in sizes.items())]


def result_cells(row: Row, metrics: Sequence[str]) -> Cells:
    return [
        ("rank", str(row.rank or "")),
        *_identity(row),
        *((name, _number(row.metrics.get(name))) for name in metrics),
        ("peak", _size(row.facts["peak_bytes"])),
        ("observed", _size(row.facts["observed_peak_bytes"])),
    ]


def setting_cells(setting: Setting) -> Cells:
    scores, peaks = setting.scores, [row.facts["peak_bytes"] for row in setting.rows]
    return [
        ("rank", str(setting.rank or "")),
        *((key, str(value)) for key, value in setting.values.items()),
        ("mean", _number(setting.mean)),
        ("std", _number(setting.std, 2)),
        ("min", _number(min(scores, default=None))),
        ("max", _number(max(scores, default=None))),
        ("seeds", _count(setting)),
        ("best trial", setting.rows[0].trial.name if scores else ""),
        ("peak", _size(max(filter(None, peaks), default=None))),
    ]


def print_memory(results: Results) -> None:
    _print_table([memory_cells(row) for row in sorted(results.rows, key=lambda r: r.trial.name)])
    _print_causes(results)


def print_ranking(results: Results) -> None:
    if results.ranked:
        say(heading(results))
    if results.has_repeats:
        _print_table([setting_cells(setting) for setting in results.settings])
    else:
        _print_table([result_cells(row, results.metrics[:1]) for row in results.rows])
    if notes := cautions(results):
        say(" ".join(notes))
    for row in results.rows:
        if row.unranked:
            say(f"{row.trial} has no rank. {row.unranked}")
    _print_causes(results)


def _print_causes(results: Results) -> None:
    for trial in (row.trial for row in unfinished(results)):
        say(f"{trial}: {describe(trial.state)}")
        if trial.state.status == "failed" and trial.state.log:
            say(f"  Log: {trial.root / trial.state.log}")


def _print_table(lines: Sequence[Cells]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title, _ in lines[0]:
        table.add_column(title, justify="right")
    for line in lines:
        table.add_row(*(text.encode(errors="backslashreplace").decode() for _, text in line))
    # A table squeezed to the terminal's width would cut its numbers short.
    table.width = console.measure(
        table, options=console.options.update_width(_UNLIMITED_WIDTH)
    ).maximum
    console.print(table, crop=False)


def _identity(row: Row) -> Cells:
    values = [(key, str(value)) for key, value in row.trial.values.items()]
    return [("trial", row.trial.name), *values, ("status", row.trial.state.status)]


def _count(setting: Setting) -> str:
    return f"{len(setting.scores)} of {len(setting.rows)}"


def _size(size_bytes: float | None) -> str:
    return "" if size_bytes is None else format_size(size_bytes)


def _number(value: float | None, digits: int = 5) -> str:
    """Trailing zeros stay, so that a column lines up."""
    if value is None:
        return ""
    return str(value) if isinstance(value, int) else f"{value:#.{digits}g}".rstrip(".")
