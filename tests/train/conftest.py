import json
from pathlib import Path

import pytest

import train
from tests.support import ROOT
from train.cli import main


class LineProject:
    """The task of `tests/tasks/line.py`, with its data, in the current folder."""

    def fit(self, steps, workdir="run", data="data", overrides=None, **more):
        return train.fit(
            "line.py", data=data, workdir=workdir, steps=steps, overrides=overrides, **more
        )

    def command(self, name, *words, workdir="run"):
        return main([name, "--config=line.py", f"--workdir={workdir}", *words])

    def scores(self, *words, workdir="run"):
        assert self.command("eval", "--json=scores.json", *words, workdir=workdir) == 0
        return json.loads(Path("scores.json").read_text())

    def write(self, name, *numbers):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("".join(f"{number}\n" for number in numbers))


@pytest.fixture
def line(tmp_path, monkeypatch):
    """Its validation data makes step 4 the best."""
    (folder := tmp_path / "my project").mkdir()
    monkeypatch.chdir(folder)
    Path("line.py").write_text((ROOT / "tests/tasks/line.py").read_text())
    monkeypatch.setattr("train.reports._page._plot", lambda curves: "")  # Drawing is slow.
    project = LineProject()
    project.write("data/train.txt", 100, 101, 102, 103)
    project.write("data/val.txt", 4)
    return project
