"""Nothing of the user's is replaced, outputs appear whole, and they hold no path."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import train
from tests.support import noise, save_image
from train.cli import main
from train.common import _files
from train.common._outputs import MANIFEST, OutputFolder, is_result
from train.common._paths import without_paths
from train.step._executables import Executables

FILE_COMMANDS = {
    "check": ["check", "--config=line.py", "--data=data", "--json={}"],
    "eval": ["eval", "--config=line.py", "--workdir=run", "--json={}"],
    "report": ["report", "--config=line.py", "--search_seconds=0", "--json={}"],
    "page": ["report", "--config=line.py", "--search_seconds=0", "--html={}"],
    "export": ["export", "--config=line.py", "--workdir=run", "--output={}"],
}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_command_replaces_only_its_own_earlier_file(line, capsys):
    def write(name, path):
        return main([word.format(path) for word in FILE_COMMANDS[name]])

    line.fit(2)
    Path("out").mkdir()
    Path("out/mine.safetensors").write_text('{"format_version": 1}')
    safetensors.numpy.save_file({"w": np.zeros(1)}, "out/weights.safetensors")
    Path("out/link.safetensors").symlink_to("../run/config.json")
    for name in FILE_COMMANDS:
        assert [write(name, f"out/{name}.safetensors") for _ in range(2)] == [0, 0]
    before = contents("out")
    assert len(before) == 8
    for name in FILE_COMMANDS:
        for path in (path for path in before if path.stem != name):
            assert write(name, path) == 2
            assert f"{path} exists, and is no earlier result" in capsys.readouterr().err
    assert contents("out") == before


def test_pipes_are_read_and_written_or_refused(line, capsys):
    line.fit(2)
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=["3\n5\n"], daemon=True).start()
    assert line.command("predict", "--input=pipe", "--output=out") == 0
    assert Path("out/errors.txt").read_text().split() == ["1.0", "3.0"]

    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert line.command("eval", "--json=pipe") == 0
    assert json.loads(os.read(reader, 10_000))["step"] == 2
    os.close(reader)

    for command in ("train", "check", "report", "eval"):
        where = ["--workdir=run"] * (command in ("train", "eval"))
        assert main([command, "--config=line.py", "--data=pipe", *where]) == 2
        assert "is a pipe" in capsys.readouterr().err
    assert line.command("predict", "--input=/dev/zero", "--output=out") == 2


def test_predict_replaces_its_earlier_results_and_nothing_else(line, capsys):
    def predict(source="in.txt"):
        return line.command("predict", f"--input={source}", "--output=out")

    line.fit(2)
    for number in (7, 9):
        line.write("in.txt", number)
        assert predict() == 0
    assert sorted(os.listdir("out")) == ["errors.txt", MANIFEST]
    assert [is_result(Path(name)) for name in ("out/errors.txt", "in.txt")] == [True, False]
    assert predict("out/errors.txt") == 2
    assert Path("out/errors.txt").read_text() == "7.0\n"

    Path("out/errors.txt").write_text("corrected by hand")
    assert predict() == 2
    assert Path("out/errors.txt").read_text() == "corrected by hand"
    kept = capsys.readouterr().err.split()[-1].removesuffix(".")
    assert Path(kept, "errors.txt").read_text() == "7.0\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_predict_leaves_the_earlier_results_alone(line, monkeypatch, number):
    line.fit(2)
    line.write("in.txt", 1, 2, 3)
    assert line.command("predict", "--input=in.txt", "--output=out") == 0
    before, call, calls = contents("out"), Executables._call, []

    def stop_midway(*args):
        calls.append(args)
        if len(calls) % 2 == 0:
            signal.raise_signal(number)
        return call(*args)

    monkeypatch.setattr(Executables, "_call", stop_midway)
    earlier = signal.signal(number, signal.SIG_DFL)
    for output in ("out", "new/out"):
        with pytest.raises(SystemExit, match=str(128 + number)):
            line.command("predict", "--input=in.txt", f"--output={output}")
    signal.signal(number, earlier)
    assert contents("out") == before
    assert len(os.listdir("out")) == 2
    assert not Path("new").exists()


def test_what_a_killed_process_left_is_visible_and_goes_with_the_next_output(tmp_path):
    script = (
        "import os, pathlib, sys, train.common._files as files\n"
        "with files.replacing(pathlib.Path(sys.argv[1])) as partial:\n"
        "    partial.write_text('half'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.json"], check=False)
    (left,) = os.listdir(tmp_path)
    assert left.endswith(".partial")
    assert not left.startswith(".")
    _files.write_json(tmp_path / "a.json", 1)
    assert os.listdir(tmp_path) == ["a.json"]


def test_a_kill_while_results_move_does_not_make_them_the_users(tmp_path, monkeypatch):
    def publish(text):
        with OutputFolder(tmp_path).staging() as folder:
            for name in ("a.txt", "b.txt"):
                (folder / name).write_text(text)

    def move_one(path, goal, replace=Path.replace):
        if path.suffix == ".txt" and any(p.read_text() == "2" for p in tmp_path.glob("*.txt")):
            raise KeyboardInterrupt
        return replace(path, goal)

    publish("1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Path, "replace", move_one)
        publish("2")
    publish("3")
    assert [path.read_text() for path in tmp_path.glob("*.txt")] == ["3", "3"]


def test_everything_is_synced_before_an_older_checkpoint_goes(line, monkeypatch):
    """A file or a folder counts as on the disk once its inode has been synced."""
    synced, fsync, rename, checked = set(), os.fsync, Path.rename, []

    def recording(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def checking(path, goal):
        if Path(goal).suffix == ".removed":
            newest = path.with_name(str(int(path.name) + 2))
            needed = [Path("run"), Path("run/metrics.jsonl"), newest.parent, newest]
            checked.extend(p.stat().st_ino in synced for p in [*needed, *newest.rglob("*")])
        elif path.suffix == ".partial":
            synced.discard(path.parent.stat().st_ino)
        return rename(path, goal)

    monkeypatch.setattr(os, "fsync", recording)
    monkeypatch.setattr(Path, "rename", checking)
    line.fit(4, overrides={"keep_checkpoints": 1})
    assert len(checked) > 20
    assert all(checked)

    synced.clear()
    assert line.command("predict", "--input=data/val.txt", "--output=a/b") == 0
    assert line.command("export", "--output=c/x.safetensors") == 0
    for path in (".", "a", "a/b", "a/b/errors.txt", "c", "c/x.safetensors"):
        assert Path(path).stat().st_ino in synced, path


def test_exports_and_pages_hold_no_path_of_the_machine(line, tmp_path):
    line.fit(2, overrides={"note_file": str(Path.cwd() / "secret study/notes.txt")})
    line.scores()
    assert line.command("export", "--output=x.safetensors") == 0
    for name in ("x.safetensors", "run/index.html", "run/eval/index.html"):
        for secret in (tmp_path.name, "my project", "secret study"):
            assert secret.encode() not in Path(name).read_bytes(), name
    assert "Read data." in Path("run/index.html").read_text()
    assert main(["eval", "--config=line.py", "--weights=x.safetensors", "--data=data"]) == 0


def test_a_gallery_copies_a_picture_that_lies_far_away(tmp_path, monkeypatch):
    monkeypatch.setattr("train.reports._page._SYSTEM_DEPTH", len(tmp_path.parts))
    near = save_image(tmp_path / "work/near.png", noise(2, 2))
    far = save_image(tmp_path / "alice/far.png", noise(2, 2, seed=1))
    train.write_gallery(tmp_path / "work/out", "", [{"near": near, "far": far}])
    page = (tmp_path / "work/out/index.html").read_text()
    assert 'src="../near.png"' in page
    assert "alice" not in page
    assert list(contents(tmp_path / "work/out/samples").values()) == [far.read_bytes()]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in /home/ann/a.csv, line 3", "in a.csv, line 3"),
        ("--data=/mnt/x/y and '~/z/w'", "--data=y and 'w'"),
        ("and/or 1/2 a / b </s> https://a.b/c/d down/0/conv", None),
    ],
)
def test_only_absolute_paths_are_cut_down(text, shown):
    assert without_paths(text) == (shown or text)
