"""`train.run_sweep` as a notebook calls it, and the objects that it sends to its jobs."""

import asyncio
import json
import re
import sys
import threading
import types

import pytest

import train
from tests.support import ROOT, read_lines
from train.sweep._objects import packed, unpacked
from train.task._config import config_values, default_values, with_values

CELL = """
from __future__ import annotations
import dataclasses
from typing import Literal
from flax import nnx
import train

class Net(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(2, 3, rngs=rngs)

@dataclasses.dataclass(frozen=True, kw_only=True)
class Mine(train.Config):
    kind: Literal["a", "b"] = "a"
    widths: list[int] = dataclasses.field(default_factory=lambda: [1])

    def task(self):
        return Net(nnx.Rngs(0))

config = Mine(batch_size=3)
"""


def run_cell(source, monkeypatch):
    """As a kernel does: in a `__main__` without a file, while an event loop runs."""
    monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))

    async def cell():
        exec(source, vars(module))

    asyncio.run(cell())
    return module


def test_the_manuals_example_runs_in_a_notebook(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.DOTALL)
    cell = run_cell(source, monkeypatch)
    results = cell.results
    assert json.loads(json.dumps(results)) == results
    assert (results["metric"], results["best"]["values"]) == ("val_loss", {"learning_rate": 0.5})
    for setting, trial in zip(results["settings"], results["trials"], strict=True):
        (evaluation,) = read_lines(tmp_path / trial["workdir"] / "evaluations.jsonl")
        assert setting["mean"] == evaluation["val_loss"]
    assert cell.summary["steps"] == 50
    assert cell.summary["val_loss"] < results["settings"][0]["mean"]

    printed = capsys.readouterr().out
    assert "from step 10 to 50" in printed
    (call,) = (line for line in printed.splitlines() if line.startswith("train.fit("))
    assert eval(call, vars(cell)) == cell.summary
    assert not [*tmp_path.rglob("*snugfit-objects*")]


def test_classes_of_a_notebook_work_in_a_process_that_lacks_them(monkeypatch):
    flags = {"config": run_cell(CELL, monkeypatch).config, "devices": None, "memory_limit": None}
    with packed(flags, None) as objects:
        # cloudpickle would otherwise find the classes that it has just sent.
        monkeypatch.setattr("cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID", {})
        monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
        config = unpacked(flags | objects)["config"]
    assert not objects["config"].file.exists()
    assert type(config) is not type(flags["config"])
    values = config_values(with_values(config, {"kind": "B"}))
    assert (values["kind"], values["widths"], values["batch_size"]) == ("b", [1], 3)
    assert "widths" not in default_values(config)
    assert config.task().layer.kernel.shape == (2, 3)


def test_what_cannot_be_sent_is_named(bench):
    with pytest.raises(train.InputError, match=r"the data cannot be sent there: .*lock"):
        train.run_sweep(bench.config, grid={"seed": [1]}, data=[threading.Lock()])
    assert not bench.events()
