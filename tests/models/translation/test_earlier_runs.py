"""Runs of 3e6d872, which took the first two columns of any table without a header."""

import contextlib
import json
import tarfile
from pathlib import Path

import pytest

from tests.support import ROOT
from train.cli import main
from train.task._config_files import load_config
from train.training._setup import Setup
from train.workdir._workdir import Workdir

RUN = "runs/rnnsearch"


@pytest.fixture
def flags(tmp_path, monkeypatch):
    """Those of the stored run, by name."""
    with tarfile.open(ROOT / "tests/train/stored/3e6d872.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    words = json.loads(Path("expected.json").read_text())["rnnsearch"]["flags"]
    return dict(word.split("=") for word in words)


def saved_as(name, ending):
    """A file that 3e6d872 read as the very pairs of the stored run."""
    Path(name).write_text(Path("data/pairs.tsv").read_text().replace("\n", f"{ending}\n"))
    return name


@pytest.mark.parametrize(
    ("name", "ending"), [("a.tsv", "\tA third text"), ("deu.txt", ""), ("fr-en.tsv", "")]
)
def test_a_run_on_a_table_that_is_now_in_doubt_goes_on_unchanged(flags, name, ending):
    keys = {flag.partition(".")[2]: value for flag, value in flags.items() if "." in flag}
    with contextlib.ExitStack() as held:
        setup = Setup(Workdir(RUN), "rnnsearch", load_config("rnnsearch"), keys, None, held)
        config, data, _ = setup.bind(saved_as(name, ending), skip_bad=False)
        assert Workdir(RUN).origin().changes(setup.origin(config, name, data), config) == []


def test_a_run_that_read_ankis_file_backwards_opens_but_does_not_just_resume(flags, capsys):
    stored = json.loads((path := Path(RUN, "config.json")).read_text())
    stored["config"] |= {"source_lang": "fr", "target_lang": "en"}
    path.write_text(json.dumps(stored | {"data": saved_as("fra.txt", "\tCC-BY 2.0 (France)")}))
    assert main(["eval", f"--workdir={RUN}", "--json=scores.json"]) == 0
    assert json.loads(Path("scores.json").read_text())["examples"] > 0
    assert main(["export", f"--workdir={RUN}", "--output=x.safetensors"]) == 0

    flags |= {"--data": "fra.txt", "--config.source_lang": "fr", "--config.target_lang": "en"}
    capsys.readouterr()
    command = [*map("=".join, flags.items()), f"--workdir={RUN}", "--steps=2"]
    assert main(command) == 2
    assert "--allow_changes" in capsys.readouterr().err
    command += ["--config.source_lang=en", "--config.target_lang=fr"]
    assert main([*command, "--allow_changes"]) == 0
