"""Two workdirs of format version 1, as commit a3eba58 wrote them. Never write them anew.

Each stands at step 2 of a tiny config on its built-in sample. NAME.json holds a digest of every
array, and the losses with which that commit went on to step 4.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import train
from tests.support import read_lines
from train._blueprint import by_path
from train._loop import Loop
from train.cli import main


@pytest.fixture(params=["pix2pix", "rnnsearch"])
def workdir(request, tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / request.param


def read(path):
    return json.loads(path.read_text())


def resume(workdir):
    stored = read(workdir / "config.json")
    return train.fit(stored["source"], overrides=stored["config"], workdir=workdir, steps=4)


def test_it_scores_as_it_did_and_resumes_with_every_array(workdir, monkeypatch):
    summary, expected = read(workdir / "summary.json"), read(workdir.with_suffix(".json"))
    assert main(["eval", f"--workdir={workdir}", f"--json={workdir.parent / 'scores.json'}"]) == 0
    metric = "val_l1" if workdir.name == "pix2pix" else "val_loss"
    assert read(workdir.parent / "scores.json")[metric] == pytest.approx(summary[metric], rel=1e-4)

    restored, run, plan = {}, Loop.run, read(workdir / "plan.json")

    def recording(loop, *args, **kwargs):
        for name, array in by_path(loop.state).items():
            restored[name] = hashlib.sha256(np.array(array).tobytes()).hexdigest()[:8]
        run(loop, *args, **kwargs)

    monkeypatch.setattr(Loop, "run", recording)
    resume(workdir)
    assert restored == expected["arrays"]
    assert train.Plan.from_json(read(workdir / "plan.json")) == train.Plan.from_json(plan)
    losses = [row["loss"] for row in read_lines(workdir / "metrics.jsonl")]
    assert losses == pytest.approx(expected["losses"], rel=1e-4)


def test_damage_is_found_without_checksums(workdir):
    for file in (workdir / "checkpoints/2/optimizers").glob("ocdbt.process_0/d/*"):
        file.write_bytes(file.read_bytes()[:20])
    for file in (workdir / "checkpoints/2/optimizers").glob("d/*"):
        file.unlink()
    with pytest.raises(train.InputError, match=r"checkpoints/2 .* no earlier one is sound"):
        resume(workdir)
