"""The sweep's `index.html`. It is one file, and loads nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train.common._paths import without_paths
from train.reports._html import template
from train.sweep._plots import plots
from train.sweep._results import Results
from train.sweep._terminal import (
    cautions,
    describe,
    heading,
    memory_cells,
    result_cells,
    setting_cells,
    tally,
    unfinished,
)
from train.sweep._winner import Continuation


def page(
    root: Path, results: Results, shared: Mapping[str, Any], onward: Continuation | None
) -> str:
    metrics = results.metrics
    return template("sweep").render(
        name=root.name,
        notes=[tally(results), *[heading(results)] * bool(results.ranked)],
        cautions=cautions(results),
        settings=[
            {"cells": shareable(setting_cells(setting)), "best": setting.rank == 1}
            for setting in (results.settings if results.has_repeats and metrics else ())
        ],
        onward=onward and shareable([onward.purpose, onward.command]),
        cut_short=onward and shareable(onward.command) != onward.command,
        rows=[
            {
                "cells": shareable(result_cells(row, metrics) if metrics else memory_cells(row)),
                "best": row.rank == 1,
                "trial": row.trial,
                "has_page": (row.trial.workdir / "index.html").exists(),
            }
            for row in results.rows
        ],
        causes=shareable([f"{r.trial}: {describe(r.trial.state)}" for r in unfinished(results)]),
        unranked=shareable([f"{r.trial}: {r.unranked}" for r in results.rows if r.unranked]),
        plots=plots(results),
        shared=shareable(dict(shared)),
    )


def shareable(value: Any) -> Any:
    """A JSON value, without the folders of this machine."""
    if isinstance(value, dict):
        return {shareable(key): shareable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [shareable(item) for item in value]
    return without_paths(value) if isinstance(value, str) else value
