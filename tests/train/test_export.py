"""`export`, and the commands that read its file."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from orbax.checkpoint import v1 as ocp

import train
from snugfit import Plan
from tests.support import TOY, flags, random_variables
from train.cli import main
from train.step._step import State
from train.task._binding import bind, task_of
from train.task._config import config_values
from train.task._config_files import load_config
from train.weights._trained import in_file
from train.weights._weight_files import WeightFile
from train.workdir._checkpoints import Position
from train.workdir._code import Code
from train.workdir._fingerprint import TrainedOn
from train.workdir._origin import Origin
from train.workdir._workdir import Workdir

STATEFUL = {"batch_norm": True, "layers": 1, "length": 2}


def export(workdir, output, *more, config=TOY):
    return main(
        ["export", f"--config={config}", f"--workdir={workdir}", f"--output={output}", *more]
    )


def description(file):
    with safetensors.safe_open(file, "numpy") as opened:
        return json.loads(opened.metadata()["snugfit"])


def stored(workdir, step):
    def plain(array):
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(array) if is_key else array)

    return jax.tree.map(
        plain, ocp.load_checkpointables(workdir / f"checkpoints/{step}")["variables"]
    )


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """The model has running statistics and a random key."""
    folder = tmp_path_factory.mktemp("run")
    train.fit(TOY, overrides=STATEFUL | {"checkpoint_every": 1}, workdir=folder, steps=2)
    return folder


@pytest.fixture(scope="module")
def file(workdir, tmp_path_factory):
    output = tmp_path_factory.mktemp("export") / "new/toy.safetensors"
    assert export(workdir, output) == 0
    return output


def test_plain_safetensors_reads_the_checkpoints_arrays(workdir, file):
    np.testing.assert_equal(safetensors.numpy.load_file(file), stored(workdir, 2))
    found = description(file)
    assert (found["format_version"], found["source"], found["step"]) == (2, "toy.py", 2)
    assert found["config"] == json.loads((workdir / "config.json").read_text())["config"]
    assert file.stat().st_mode == (workdir / "config.json").stat().st_mode


def test_starting_from_the_file_equals_starting_from_the_workdir(workdir, file, tmp_path):
    for name, donor in {"file": file, "folder": workdir}.items():
        train.fit(TOY, overrides=STATEFUL, workdir=tmp_path / name, init_from=donor, steps=1)
    np.testing.assert_equal(stored(tmp_path / "file", 1), stored(tmp_path / "folder", 1))


def test_a_failed_export_leaves_the_earlier_file(workdir, file, tmp_path, monkeypatch, capsys):
    def fill_the_disk(arrays, path, metadata):
        path.write_bytes(b"half")
        raise safetensors.SafetensorError("No space left on device")

    output = shutil.copy(file, tmp_path / "x.safetensors")
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    assert export(workdir, output) == 2
    assert "No space left" in capsys.readouterr().err
    assert export(workdir, workdir / "config.json") == 2
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [file.read_bytes()]


def rewritten(file, output, arrays=(), **changes):
    metadata = {"snugfit": json.dumps(description(file) | changes)}
    safetensors.numpy.save_file(safetensors.numpy.load_file(file) | dict(arrays), output, metadata)
    return output


def test_a_bad_file_is_refused_with_its_cause(file, tmp_path, capsys):
    def refusal(donor, values=STATEFUL):
        words = [f"--config={TOY}", f"--init_from={donor}", f"--workdir={tmp_path}/run"]
        assert main([*words, *flags(values)]) == 2
        return capsys.readouterr().err

    bad = tmp_path / "bad.safetensors"
    assert "does not exist" in refusal(bad)
    made_with = "--config=toy.py --config.length=2 --config.layers=1 --config.batch_norm=true"
    assert made_with in refusal(file, {}).replace(" --config.checkpoint_every=1", "")
    assert "format version 9" in refusal(rewritten(file, bad, format_version=9))
    assert "description inside" in refusal(rewritten(file, bad, vocabulary=[]))
    bad.write_bytes(file.read_bytes()[:-1])
    assert "cut short" in refusal(bad)
    safetensors.numpy.save_file({"w": np.zeros(1)}, bad)
    assert "takes only a workdir" in refusal(bad)
    assert not (tmp_path / "run").exists()
    poisoned = {"cell/bias": np.full(8, np.nan, "f")}
    assert f"cell/bias in {bad} holds a value that is not" in refusal(
        rewritten(file, bad, poisoned)
    )


def test_a_file_never_chooses_a_config_to_execute(file, tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    bad = rewritten(file, tmp_path / "x.safetensors", source=str(tmp_path / "trap.py"))
    with pytest.raises(train.InputError, match="add --config="):
        in_file(bad, None, {})
    assert not (tmp_path / "sprung").exists()
    assert STATEFUL.items() <= dataclasses.asdict(in_file(bad, TOY, {}).config).items()


def test_the_tokenisers_travel_with_the_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny = {"embedding_size": 4, "hidden_size": 4, "max_length": 24, "length_buckets": 1}
    config = load_config("rnnsearch_small", tiny | {"beam_size": 1, "batch_size": 1})
    config, _, vocabulary = bind(config, None, {}, skip_bad=False)
    assert vocabulary["source"]["kind"] == "sentencepiece"
    # A run with random weights, which spares compiling a step.
    run, values = Workdir("run"), random_variables(task_of(config, vocabulary))
    origin = Origin("rnnsearch_small", None, 1, config_values(config))
    run.begin(origin, Code({}), Plan({}), vocabulary, TrainedOn())
    run.checkpoints.save(State(jax.device_put(values), {}), Position(1, 1), seed=0, keep=1)

    assert export("run", "x.safetensors", config="rnnsearch_small") == 0
    assert WeightFile(tmp_path / "x.safetensors").vocabulary() == run.vocabulary()
    (tmp_path / "in.txt").write_text("two cats\n")
    for output, weights in {"a": "--workdir=run", "b": "--weights=x.safetensors"}.items():
        assert main(["predict", weights, "--input=in.txt", f"--output={output}"]) == 0
    first, second = ((tmp_path / name / "translations.txt").read_text() for name in "ab")
    assert first == second != "\n"
