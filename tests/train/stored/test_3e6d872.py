"""What commit 3e6d872 stored must open, whole, in every release. Never write it anew.

The archive is a project that lay in /tmp/project: small data sets, an export, a sweep, and
workdirs that stand at step 2. `expected.json` has each run's flags, its newest checkpoint's scores
and digest, and the losses with which that commit went on to step 4. The sweep's pickles are left
out.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest
import safetensors.numpy

from tests.support import read_lines
from train.cli import main
from train.workdir._workdir import Workdir

RUNS = ["capsnet", "captioning", "pix2pix", "rnnsearch", "transformer", "padded", "unsplit"]


def read(path):
    return json.loads(Path(path).read_text())


@pytest.fixture
def expected(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("3e6d872.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return read("expected.json")


def losses(workdir):
    return [row["loss"] for row in read_lines(Path(workdir, "metrics.jsonl"))]


def scores(*words):
    assert main(["eval", *words, "--json=scores.json"]) == 0
    return read("scores.json")


def data_flag(run):
    return next(flag for flag in run["flags"] if flag.startswith("--data="))


@pytest.mark.parametrize("name", RUNS)
def test_a_workdir_scores_exports_and_resumes_as_it_did(expected, name):
    run, workdir = expected[name], f"--workdir=runs/{name}"
    found = scores(workdir, "--newest", data_flag(run))
    assert {key: found[key] for key in run["scores"]} == pytest.approx(run["scores"], rel=1e-4)

    assert main(["export", workdir, "--newest", "--output=x.safetensors"]) == 0
    arrays = safetensors.numpy.load_file("x.safetensors")
    content = b"".join(arrays[path].tobytes() for path in sorted(arrays))
    assert hashlib.sha256(content).hexdigest() == run["weights"]

    before = read(f"runs/{name}/config.json")["config"]
    assert main([*run["flags"], workdir, "--steps=3"]) == 0
    assert main([workdir, "--steps=4"]) == 0  # It finds what the first command has migrated.
    assert losses(f"runs/{name}") == pytest.approx(run["losses"], rel=1e-4)
    assert before.items() <= read(f"runs/{name}/config.json")["config"].items()


def test_its_best_weights_open_without_the_data(expected):
    assert Workdir("runs/captioning").best.latest_step() == 1
    stored = Path("runs/captioning/config.json")
    stored.write_text(json.dumps(read(stored) | {"data": "gone"}))
    assert main(["export", "--workdir=runs/captioning", "--output=x.safetensors"]) == 0
    with safetensors.safe_open("x.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["snugfit"])["step"] == 1


def test_an_export_scores_as_it_did(expected):
    run = expected["transformer"]
    found = scores("--weights=transformer.safetensors", data_flag(run))
    assert {key: found[key] for key in run["scores"]} == pytest.approx(run["scores"], rel=1e-4)


def test_a_sweep_goes_on_with_the_same_command(expected):
    sweep = expected["sweep"]
    assert main(["sweep", *sweep["flags"], "--workdir=runs/sweep", "--steps=4"]) == 0
    for trial, wanted in sweep["losses"].items():
        assert losses(f"runs/sweep/trials/{trial}") == pytest.approx(wanted, rel=1e-4)
    assert sorted(trial["rank"] for trial in read("runs/sweep/results.json")["trials"]) == [1, 2]
