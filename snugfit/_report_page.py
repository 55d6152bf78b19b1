"""The page of a memory report, which the library and the trainer both fill."""

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from snugfit import _report_plots as plots
from snugfit import _report_text as text
from snugfit._report_figures import Figures
from snugfit._sizes import format_size

_STRIPS, _BUFFERS = 12, 20
_NUMBER = re.compile(r"[\d.,]+( ?(%|x|[KMG]iB|or more))?|")
_STYLE = """
.snugfit .ruled table { border-collapse: collapse; }
.snugfit { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; overflow-wrap: break-word; }
.snugfit h1 small { opacity: .65; font-weight: normal; }
.snugfit h2 { margin: 2em 0 .4em; font-size: 1.25em; }
.snugfit .verdict { padding: .6em 1em; background: #d0301c22; border-left: 4px solid #c0392b; }
.snugfit .fits { background: #2f9d4622; border-color: #2f8d46; }
.snugfit dl { display: flex; flex-wrap: wrap; gap: .6em 2.5em; }
.snugfit dt { opacity: .7; float: none; width: auto; }
.snugfit dd { margin: 0; font-size: 1.3em; float: none; width: auto; }
.snugfit .ruled { overflow-x: auto; margin: .8em 0; }
.snugfit th, .snugfit td { padding: 3px 14px 3px 0; text-align: left; vertical-align: top; }
.snugfit tr + tr { border-top: 1px solid #8884; }
.snugfit .number { text-align: right; font-variant-numeric: tabular-nums; }
.snugfit td.number, .snugfit .word { white-space: nowrap; }
.snugfit .prose { min-width: 16em; }
.snugfit tr.command { border: 0; }
.snugfit code { display: block; padding: .3em .6em; margin-bottom: .4em; background: #8882;
  font-size: .85em; overflow-wrap: anywhere; -webkit-user-select: all; user-select: all; }
.snugfit code span { display: inline-block; }
.snugfit summary { cursor: pointer; }
.snugfit div > svg { display: block; width: 100%; overflow: visible; font-size: 12px; }
.snugfit text { fill: currentColor; }
.snugfit polygon { fill-opacity: .3; vector-effect: non-scaling-stroke; }
.snugfit .rule { stroke: #8884; }
.snugfit .limit { stroke: currentColor; stroke-width: 1.5; stroke-dasharray: 6 4; }
.snugfit .plot, .snugfit .strip, .snugfit .across { margin: 0 12px 0 62px; font-size: 13px; }
.snugfit .plot { padding: 10px 0; }
.snugfit .strip svg { background: #8882; margin-bottom: 4px; }
.snugfit .across { margin-top: 12px; text-align: center; }
.snugfit .keys { display: flex; flex-wrap: wrap; gap: 0 1.4em; margin-top: .6em; font-size: 13px; }
.snugfit .keys i { display: inline-block; width: 1.2em; height: .8em; margin-right: .4em; }
"""


class Page:
    """A memory report as one HTML page, which loads nothing and runs no script.

    Each method adds to the end of the page. All text is escaped. A notebook shows the page.

    Args:
        name: What the report is about.
        verdict: The sentences at the top.
        fits: Whether they are good news.
    """

    def __init__(self, name: str, verdict: str, *, fits: bool) -> None:
        self._name = escape(name)
        self._blocks = [f'<p class="verdict{" fits" * fits}">{escape(verdict)}</p>']

    def heading(self, title: str) -> None:
        """Begins a section."""
        self._blocks.append(f"<h2>{escape(title)}</h2>")

    def paragraphs(self, *paragraphs: str) -> None:
        """Adds plain text."""
        self._blocks += [f"<p>{escape(each)}</p>" for each in paragraphs]

    def items(self, sentences: Iterable[str]) -> None:
        """Adds a list."""
        self._blocks.append(f"<ul>{''.join(f'<li>{escape(s)}</li>' for s in sentences)}</ul>")

    def sizes(self, sizes: Mapping[str, int | None]) -> None:
        """Adds a row of headline figures, given in bytes by their titles. None is left out."""
        pairs = ((escape(title), format_size(size)) for title, size in sizes.items() if size)
        figures = "".join(f"<div><dt>{title}</dt><dd>{size}</dd></div>" for title, size in pairs)
        self._blocks.append(f"<dl>{figures}</dl>")

    def table(
        self, rows: Sequence[Sequence[str]], *, commands: Sequence[str] = (), folded: str = ""
    ) -> None:
        """Adds a table, without the columns that are empty.

        Args:
            rows: The titles, and then the cells of each row.
            commands: One to go under each row, where a click selects it. It may be empty.
            folded: If given, the table is hidden behind these words until they are clicked.
        """
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        kinds = [_kind(column[1:]) for column in columns]
        lines = []
        for index, row in enumerate(zip(*columns, strict=True)):
            tag = "td" if index else "th"
            cells = zip(kinds, map(escape, row), strict=True)
            lines.append("<tr>" + "".join(f'<{tag} class="{k}">{c}</{tag}>' for k, c in cells))
            lines.append("</tr>")
            if index and commands and commands[index - 1]:
                # A line may break between flags, but not after a flag's dashes.
                words = " ".join(
                    f"<span>{escape(w)}</span>" for w in commands[index - 1].split(" ")
                )
                cell = f'<td colspan="{len(columns)}"><code>{words}</code></td>'
                lines.append(f'<tr class="command">{cell}</tr>')
        table = f'<div class="ruled"><table>{"".join(lines)}</table></div>'
        summary = f"<summary>{escape(folded)}</summary>"
        self._blocks.append(f"<details>{summary}{table}</details>" if folded else table)

    def bar(self, parts: Mapping[str, int], limit_bytes: int) -> None:
        """Plots the parts of a peak, in bytes by their names, against the limit."""
        self._blocks.append(f"<div>{plots.bar(parts, limit_bytes)}</div>")

    def scatter(
        self,
        points: Sequence[tuple[float, float, str]],
        marked: tuple[float, float, str],
        titles: tuple[str, str],
        *,
        filled: bool = False,
    ) -> None:
        """Plots labelled points.

        Args:
            points: Each is its x, its y and its label.
            marked: One more, in another colour. Its label goes in the legend.
            titles: Those of the x axis and the y axis.
            filled: Whether to shade all that lies below and to the left of a point.
        """
        self._blocks.append(plots.scatter(points, marked, titles, filled))

    def live_memory(self, report: Figures) -> None:
        """Adds a section on a `Report`'s temporaries over time, with each lever by source line."""
        before = "as written", report.unplanned_live_bytes, plots.ORANGE
        after = "planned", report.live_bytes, plots.BLUE
        room_bytes = report.limit_bytes - report.fixed_bytes
        self.heading(f"Live memory: {report.name}")
        self.paragraphs(
            "The temporaries from the first operation to the last, estimated from shapes. "
            f"Compiled, the plan's take {format_size(report.parts['temporaries'])}. "
            f"Another {format_size(report.fixed_bytes)} is held throughout."
        )
        self._blocks.append(plots.areas([before, after], room_bytes))
        if not report.levers:
            return
        self.paragraphs("The planned program alone, and where in it each source line has levers:")
        self._blocks += [plots.areas([after], room_bytes), *_strips(report)]
        rows = [
            (each.source, each.kind, each.shape, each.detail, str(each.count))
            for each in report.levers
        ]
        folded = f"All {len(rows)} levers" * (len(rows) > _STRIPS)
        self.table([("source", "lever", "shape", "what it does", "times"), *rows], folded=folded)

    def buffers(self, report: Figures) -> None:
        """Adds sections on a `Report`'s largest temporaries, and on what could not be split."""
        rows = [
            (
                format_size(each.size_bytes),
                each.shape,
                each.kind,
                each.operation,
                each.layer,
                each.source,
            )
            for each in text.notable(report.buffers)[:_BUFFERS]
        ]
        titles = "size", "shape", "kind", "operation", "layer", "source"
        self._section(text.Table(f"Largest temporaries at the peak: {report.name}", rows, titles))
        self._section(text.obstacles(report))

    def to_html(self) -> str:
        """The whole page."""
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
            f"<title>{self._name}, memory report</title></head>\n"
            '<body style="max-width: 62rem; margin: 2rem auto; padding: 0 1rem">\n'
            f"{self._repr_html_()}\n</body></html>\n"
        )

    def _repr_html_(self) -> str:
        title = f"<h1>{self._name} <small>memory report</small></h1>"
        opening = f'<div class="snugfit"><style>{_STYLE}</style>'
        return "\n".join([opening, title, *self._blocks, "</div>"])

    def _section(self, table: text.Table) -> None:
        if table.rows:
            self.heading(table.title)
            self.table([table.columns, *table.rows])


def page_of(report: Figures) -> Page:
    verdict, *caveats = text.verdict(report).splitlines()
    page = Page(report.name, verdict, fits=report.fits)
    peaks = {"planned peak": report.peak_bytes, "unplanned": report.unplanned_peak_bytes}
    page.sizes({"limit": report.limit_bytes, **peaks, "pinned on the host": report.host_bytes})
    page.paragraphs(*caveats)
    if not report.is_unplanned:
        page.paragraphs(f"The plan takes an estimated {report.slowdown:.2f} times as long.")
    if report.advice:
        page.heading("What would help")
        page.items(map(str, report.advice))
    page.live_memory(report)
    page.heading("The peak")
    page.bar(report.parts, report.limit_bytes)
    page._section(text.arguments(report))
    page.buffers(report)
    return page


def _strips(report: Figures) -> list[str]:
    """One for each kind of lever on each source line, in the order of their first use."""
    places: dict[str, list[int]] = {}
    operations = report._levers_by_operation
    for place, levers in enumerate(operations):
        for lever in levers:
            places.setdefault(f"{lever.source or 'no source line'}: {lever.kind}", []).append(place)
    rows = list(places.items())
    if others := [place for _, more in rows[_STRIPS:] for place in more]:
        rows[_STRIPS:] = [("the other lines", others)]
    return [plots.strip(label, found, len(operations)) for label, found in rows]


def _kind(cells: Sequence[str]) -> str:
    """How a column is aligned and wrapped."""
    if all(map(_NUMBER.fullmatch, cells)):
        return "number"
    return "prose" if any(cell.count(" ") > 3 for cell in cells) else "word"
