import json
import re
import subprocess
import sys

import pytest

from tests.support import TOY
from train.cli import main


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--config=pix2pix --data=absent", "absent does not exist"),
        ("--config=pix2pix --data=empty", "empty holds no readable images"),
        ("--config=pix2pux", "Unknown config 'pix2pux'. Did you mean 'pix2pix'?"),
        ("--config=pix2pix --config.batchsize=2", "key 'batchsize'. Did you mean 'batch_size'?"),
        ("--config=pix2pix --memory_limit=plenty", "Cannot read the memory limit 'plenty'"),
        ("report --config pix2pix --config.image_size 100", "image_size=100"),
        ("--config=pix2pix --config.use_gan", "needs a value"),
        ("--config=pix2pix --steps=0", "--steps must be at least 1"),
        ("--config=pix2pix --stepz=1", "--stepz"),
        ("--config=pix2pix --init_from=empty", "empty holds no checkpoint"),
        ("", "--config"),
        ("evaluate", "Unknown command"),
        ("eval --workdir=absent", "absent holds no checkpoint"),
        ("predict --workdir=empty --input=x --output=y", "empty holds no checkpoint"),
    ],
)
def test_bad_input_exits_2_with_one_message(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    assert main(words.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert [path.name for path in tmp_path.rglob("*")] == ["empty"]


def test_exit_3_names_a_limit_that_fits_and_still_writes_json(tmp_path, capsys):
    def report(limit):
        words = [f"--config={TOY}", f"--memory_limit={limit}", f"--json={tmp_path}/r.json"]
        status = main(["report", *words, "--search_seconds=0"])
        return status, json.loads((tmp_path / "r.json").read_text())

    status, refused = report("512KiB")
    assert (status, refused["fits"], refused["limit_bytes"]) == (3, False, 2**19)
    status, fitting = report(re.search(r"--memory_limit=(\w+)", capsys.readouterr().out)[1])
    assert (status, fitting["fits"]) == (0, True)
    assert 0 <= fitting["limit_bytes"] - refused["min_bytes"] < 2**20
    assert "min_bytes" not in fitting
    assert fitting["parameters"] == 2 * (2 * 8 * 32 + 32 + 8) + 8 * 8 + 8 + 11 * 8
    assert max(program["peak_bytes"] for program in fitting["programs"]) == fitting["peak_bytes"]


def test_training_that_cannot_fit_leaves_no_workdir(tmp_path):
    assert main([f"--config={TOY}", "--memory_limit=2MiB", f"--workdir={tmp_path}/run"]) == 3
    assert not (tmp_path / "run").exists()


def test_help_does_not_load_jax():
    words = [sys.executable, "-X", "importtime", "-m", "train", "report", "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "--memory_limit" in result.stdout
    assert "jax" not in result.stderr
