"""The examples of docs/train.md, run as a notebook would run them."""

import asyncio
import concurrent.futures
import re
from pathlib import Path

import numpy as np

from tests.support import ROOT, read_lines
from train.cli import main


def test_the_short_way_runs_in_a_notebook_and_as_a_config_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("train.reports._page._plot", lambda curves: "")  # Drawing is slow.
    cells = re.findall(r"```python\n(.*?)```", (ROOT / "docs/train.md").read_text(), re.DOTALL)
    names = {"__name__": "a notebook"}

    async def kernel():
        """It has an event loop, no source files, and here not even the main thread."""
        summaries = []
        for cell in cells:
            exec(cell, names)
            summaries.append(names.get("summary"))
        return summaries

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        _, whole, stopped = thread.submit(asyncio.run, kernel()).result()
    assert (whole["steps"], "stopped" in whole) == (85, False)
    assert whole["val_loss"] < 0.3
    assert np.argmax(names["logits"], axis=1).tolist() == [1, 0]
    assert stopped["steps"] < 1000
    assert stopped["stopped"]

    Path("signs.py").write_text(cells[0])
    words = ["--config=signs.py", "--workdir=runs/signs"]
    assert main([*words, "--steps=86", "--memory_limit=100MiB"]) == 0
    assert read_lines(Path("runs/signs/metrics.jsonl"))[-1]["learning_rate"] == 0.01
    np.save("points.npy", [[1, 1.0], [1, -1.0]])
    assert main(["predict", *words, "--input=points.npy", "--output=out"]) == 0
    assert np.load("out/points-predictions.npy").argmax(axis=1).tolist() == [1, 0]
