"""A run is one experiment, its scores mean what they are called, and data never chooses code."""

import dataclasses
import json
import shutil
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import train
from train.cli import main
from train.common._formats import Format
from train.task._config import as_stored, continued
from train.workdir._code import Code
from train.workdir._fingerprint import TrainedOn
from train.workdir._workdir import Workdir


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_a_workdir_never_chooses_code(line, capsys):
    line.fit(2)
    Path("run/trap.py").write_text("open('sprung', 'w')\nfrom line import config")
    edit("run/config.json", str(Path("line.py").resolve()), "run/trap.py")
    for words in ("eval", "predict --input=data --output=out", "export --output=x.safetensors"):
        assert main([*words.split(), "--workdir=run"]) == 2
        assert "add --config=run/trap.py" in capsys.readouterr().err
    assert not Path("sprung").exists()


def test_an_edit_to_the_code_is_a_change_and_a_comment_is_none(line):
    line.fit(2)
    assert Path("run/code/__config__.py").read_text() == Path("line.py").read_text()
    edit("line.py", "def numbers(path):", '# New.\ndef numbers(\n    path\n):\n    """Also new."""')
    line.fit(3)
    edit("line.py", "batch.sum() -", "batch.sum() - 2 *")
    with pytest.raises(train.InputError, match="the code of the config file has changed"):
        line.fit(4)
    assert line.fit(4, allow_changes=True)["val_error"] == 1
    line.fit(5)


def test_the_users_modules_are_followed_and_libraries_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "configs/mine.py": "import numpy, json, train, models.pix2pix\ndef f():\n import nets.big",
        "nets/__init__.py": "",
        "nets/big.py": "from .parts import layer\nfrom models import sizes",
        "nets/parts/layer.py": "from .. import big\nimportlib.import_module('late')",
        "models/sizes.py": "WIDTH = 1",
        "late.py": "syntax error",
        "unused.py": "",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Code.of("configs/mine.py").save(Path("copy"))
    stored = Code.stored(Path("copy"))
    assert stored.files.keys() == files.keys() - {"configs/mine.py", "unused.py"} | {
        "__config__.py"
    }
    edit("models/sizes.py", "1", "2")
    edit("late.py", "error", "errors")
    assert stored.changes(Code.of("configs/mine.py")) == ["late.py", "models/sizes.py"]


def test_init_from_is_never_ignored(line):
    line.fit(2, "donor")
    line.fit(1, "scratch")
    with pytest.raises(train.InputError, match=r"began from new weights.*Leave it out"):
        line.fit(2, "scratch", init_from="donor", allow_changes=True)
    with pytest.raises(train.InputError, match="both choose the first weights"):
        line.fit(1, init_from="donor", overrides={"note_file": "pretrained"})
    for steps in (1, 2):
        assert line.fit(steps, init_from="donor")["val_error"] == 2 - steps
    with pytest.raises(train.InputError, match="began from other weights"):
        line.fit(3, init_from="scratch")
    shutil.rmtree("donor")
    line.fit(3, init_from="donor")
    line.fit(4)
    assert main(["eval", "--weights=x.safetensors", "--data=data", "--newest"]) == 2


def test_weights_are_not_dropped_without_consent(line, capsys):
    line.fit(2, "donor", overrides={"spare": True})
    assert line.command("export", "--output=x.safetensors", workdir="donor") == 0
    for donor in ("donor", "x.safetensors"):
        with pytest.raises(train.InputError, match=r"no use for 1 .* spare.*--allow_changes"):
            line.fit(1, init_from=donor)
    line.fit(1, init_from="donor", allow_changes=True)
    assert line.scores("--config.spare=false", workdir="donor")["val_error"] == 2
    edit("line.py", "if spare else", "if False else")
    assert line.command("eval", workdir="donor") == 2
    assert "no use for 1 of the trained arrays" in capsys.readouterr().err


@pytest.mark.parametrize("schedule", [{"stop_epoch": 1.5}, {"stop_count": 6}])
def test_steps_at_a_rate_of_zero_are_refused(line, schedule):
    for _ in ("a new run", "a resume"):
        for steps in (7, 500):
            with pytest.raises(train.InputError, match="rate is 0 after step 6,"):
                line.fit(steps, overrides=schedule)
        assert line.fit(6, overrides=schedule)["val_error"] == 2


def test_training_examples_are_never_called_held_out(line):
    line.fit(2)
    assert line.command("export", "--output=x.safetensors") == 0
    line.write("other/train.txt", 7)
    line.write("other/val.txt", 9)
    line.fit(1, "tuned", data="other", init_from="run")
    sets = {
        "part": ([102, 100], 2, "train_error"),
        "mixed": ([100, 101, 5, 6, 8], 2, "train_error"),
        "fresh": ([100, *range(10, 30)], 1, "val_error"),
    }
    for name, (numbers, seen, metric) in sets.items():
        line.write(f"{name}/train.txt", *numbers)
        for weights in ("--workdir=run", "--weights=x.safetensors", "--workdir=tuned"):
            assert main(["eval", "--config=line.py", weights, f"--data={name}", "--json=s"]) == 0
            scores = json.loads(Path("s").read_text())
            assert (scores["examples"], scores["training_examples"]) == (len(numbers), seen)
            assert scores.keys() & {"val_error", "train_error"} == {metric}


def test_eval_scores_the_split_that_is_named(line, capsys):
    line.fit(2)
    assert line.command("eval", "--split=test") == 2
    assert "has no test split" in capsys.readouterr().err
    line.write("data/test.txt", 10, 12)
    line.write("other/train.txt", 50)
    line.write("other/test.txt", 7)
    for flag, wanted in {
        "--split=Val": {"split": "validation", "examples": 1, "val_error": 2},
        "--split=test": {"split": "test", "examples": 2, "val_error": 9},
        "--split=train": {"split": "train", "examples": 4, "train_error": 99.5},
        "--data=data": {"split": "validation", "val_error": 2},
        "--data=other": {"split": "test", "val_error": 5},
    }.items():
        assert wanted.items() <= line.scores(flag).items()


def test_a_large_set_is_remembered_by_a_sample():
    known = TrainedOn.of(np.arange(10_000))
    assert len(known.digests) < 4000
    assert known.count_in(np.arange(2000, 7000)) == pytest.approx(5000, rel=0.02)
    assert known.count_in(np.arange(9999, 12_000)) == 1


def test_a_format_is_brought_forward_one_version_at_a_time():
    chain = Format(lambda old: old | {"b": old["a"] + 1}, lambda old: {"c": old["b"] * 10})
    stored = [{"a": 1}, {"b": 2}, {"c": 20}]
    for version, value in enumerate(stored, start=1):
        assert chain.migrated({"format_version": version, **value}, "x") == {"c": 20}
    with pytest.raises(train.InputError, match=r"version 4\. Upgrade"):
        chain.migrated({"format_version": 4}, "x")
    for damaged in ([], {"format_version": "1"}, {"format_version": 0}, {"format_version": 1}):
        with pytest.raises(train.InputError, match="x is damaged"):
            chain.migrated(damaged, "x")


def test_a_new_default_never_changes_an_old_run():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(train.Config):
        changed: int = 3
        added: int = 3
        earlier_defaults: ClassVar = {1: {"changed": 1, "added": 1}, 2: {"added": 2}}

        def task(self):
            raise NotImplementedError

    def keys(config):
        return config.changed, config.added

    assert [keys(as_stored(Later(), {}, v)) for v in (1, 2, 3)] == [(1, 1), (3, 2), (3, 3)]
    assert keys(continued(Later(), {}, {"changed": 7}, 1)) == (7, 1)
    assert keys(continued(Later(added=5), {"changed": 3}, {"changed": 7}, 1)) == (3, 5)


def test_a_run_that_never_saved_starts_again_with_mended_code(line):
    line.fit(2)
    for name in ("checkpoints", "best"):
        shutil.rmtree(f"run/{name}")
    edit("line.py", "batch.sum() -", "batch.sum() - 2 *")
    assert line.fit(2)["val_error"] == 0
    assert Workdir("run").code_changes(Code.of("line.py")) == []
