"""The sweep's `index.html`. It is one file, and loads nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train._files import write_text
from train.reports._html import template
from train.sweep._plots import plots
from train.sweep._results import Results
from train.sweep._terminal import describe, heading, memory_cells, result_cells, tally, unfinished


def write_page(root: Path, results: Results, shared: Mapping[str, Any]) -> None:
    metrics = results.metrics
    page = template("sweep").render(
        name=root.name,
        notes=[tally(results), *[heading(results)] * bool(results.ranked)],
        rows=[
            {
                "cells": result_cells(row, metrics) if metrics else memory_cells(row),
                "best": row.rank == 1,
                "trial": row.trial,
                "has_page": (row.trial.workdir / "index.html").exists(),
            }
            for row in results.rows
        ],
        causes=[(row.trial, describe(row.trial.state)) for row in unfinished(results)],
        plots=plots(results),
        shared=shared,
    )
    write_text(root / "index.html", page)
