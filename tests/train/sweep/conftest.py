import contextlib
import csv
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import read_lines
from train.cli import main
from train.sweep import _launcher, _page, _sweep

CONFIG = """
import dataclasses
import train

@dataclasses.dataclass(frozen=True, kw_only=True)
class Fake(train.Config):
    fate: str = "fine"
    size: int = 1
    held_out: int = 1
    score_size: int | None = None
    folder: str | None = None

    data_keys = ("folder",)

    def comparable(self, trials):
        sizes = {trial.size for trial in trials}
        return {"score_size": max(sizes)} if len(sizes) > 1 else {}

    def task(self):
        raise NotImplementedError

config = Fake()
"""


class Bench:
    """Sweeps in one folder, with real processes around a fake engine."""

    def __init__(self, folder):
        self.root, self.gate, self.log = folder / "sweep", folder / "gate", folder / "events"
        self.config = folder / "fake.py"
        self.words = ["sweep", f"--config={self.config}", f"--workdir={self.root}"]
        self.import_path = f"{Path(__file__).with_name('fake')}{os.pathsep}{_launcher._IMPORT_PATH}"

    def run(self, *words):
        return main([*self.words, *words])

    def rows(self):
        with (self.root / "results.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def column(self, name):
        return {row["trial"]: row[name] for row in self.rows()}

    def events(self, kind=None):
        events = read_lines(self.log) if self.log.exists() else []
        return [event for event in events if kind in (None, event["event"])]

    def story(self):
        return [
            f"{event['event']} {event['trial']}"
            for event in self.events()
            if event["event"] != "survey"
        ]

    def ranked(self):
        return [row["trial"] for row in self.rows() if row["rank"]]

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    @contextlib.contextmanager
    def when(self, condition, action):
        """Does `action` from another thread, while the block runs a sweep."""
        with ThreadPoolExecutor() as pool:
            done = pool.submit(lambda: (self.wait_for(condition), action()))
            yield
            done.result()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    (tmp_path / "fake.py").write_text(CONFIG)
    (tmp_path / "train.py").write_text("raise SystemExit('a job imported the wrong train')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FAKE_EVENTS", str(bench.log))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(_launcher, "_IMPORT_PATH", bench.import_path)
    monkeypatch.setattr(_page, "plots", lambda results: {})  # test_page.py draws them.
    monkeypatch.setattr(_sweep, "continuation", lambda *_: None)  # test_questions.py has it.
    yield bench
    bench.gate.touch()
