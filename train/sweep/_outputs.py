"""The three files for the user: `results.json`, `results.csv` and `index.html`."""

import csv
import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train.common._errors import InputError
from train.common._formats import Format
from train.common._outputs import MANIFEST, OutputFolder, is_result
from train.sweep._page import page, shareable
from train.sweep._results import Results, Row, Setting
from train.sweep._winner import Continuation

_RESULTS_FORMAT = Format()
_MARKS = {
    "results.json": rb'\{\s+"format_version": 1,\s+"metric": ',
    "results.csv": rb"rank,trial,status,.*,workdir,log,error\r\n",
    "index.html": rb"(?s)<!doctype html>.*, a sweep</title>",
}
"""How each file starts, in a sweep from before there was a list of results."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def refuse_replacing(root: Path) -> None:
    for name, mark in _MARKS.items():
        if os.path.lexists(path := root / name) and not is_result(path):
            unlisted = path.is_file() and not path.is_symlink() and not (root / MANIFEST).exists()
            if not (unlisted and re.match(mark, path.read_bytes())):
                raise InputError(
                    f"The sweep would replace {path}, which it did not write, or which was edited "
                    "since. Rename or delete that file, and repeat the command."
                )


def publish(
    root: Path, results: Results, shared: Mapping[str, Any], onward: Continuation | None = None
) -> None:
    refuse_replacing(root)
    with OutputFolder(root).staging() as folder:
        _RESULTS_FORMAT.write(folder / "results.json", shareable(as_json(results)))
        texts = {"results.csv": _as_csv(results), "index.html": page(root, results, shared, onward)}
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")
        if not (root / MANIFEST).exists():
            for name in _MARKS:
                (root / name).unlink(missing_ok=True)


def as_json(results: Results) -> dict[str, Any]:
    trials = [
        {**_head(row), "values": row.trial.values, "metrics": row.metrics, **_tail(row)}
        for row in results.rows
    ]
    settings = [
        {
            "rank": setting.rank,
            "values": setting.values,
            **_spread(setting),
            "repeats": len(setting.rows),
            "trials": [row.trial.name for row in setting.rows],
        }
        for setting in results.settings
    ]
    how = {"metric": results.metric, "direction": results.direction}
    return {**how, "settings": settings, "trials": trials}


def _as_csv(results: Results) -> str:
    head, tail = _head(results.rows[0]), _tail(results.rows[0])
    metrics = [name for name in results.metrics if name not in head | tail]
    spread = [f"setting.{name}" for name in _spread(results.settings[0]) if results.has_repeats]
    settings = {row.trial: setting for setting in results.settings for row in setting.rows}
    taken = {*head, *metrics, *tail}
    keys = [f"config.{key}" if key in taken else key for key in results.keys]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, [*head, *keys, *spread, *metrics, *tail]))
    for row in results.rows:
        of_setting = _spread(settings[row.trial]).values() if spread else ()
        middle = [*row.trial.values.values(), *of_setting, *map(row.metrics.get, metrics)]
        cells = [*_head(row).values(), *middle, *_tail(row).values()]
        writer.writerow(map(_cell, shareable(cells)))
    return text.getvalue()


def _spread(setting: Setting) -> dict[str, Any]:
    scores = setting.scores
    extremes = {"min": min(scores, default=None), "max": max(scores, default=None)}
    return {"mean": setting.mean, "std": setting.std, **extremes, "count": len(scores)}


def _head(row: Row) -> dict[str, Any]:
    return {"rank": row.rank, "trial": row.trial.name, "status": row.trial.state.status}


def _tail(row: Row) -> dict[str, Any]:
    trial = row.trial
    workdir = str(trial.workdir.relative_to(trial.root)) if trial.workdir.exists() else None
    causes = {"error": trial.state.error, "unranked": row.unranked}
    return row.facts | {"workdir": workdir, "log": trial.state.log, **causes}


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless a quote comes first."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", value) else value
