"""The engine's promises, held for a new run of every family on the stored project's data."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from train.cli import main

INPUTS = {
    "capsnet": "data/classes/val",
    "captioning": "data/captions",
    "pix2pix": "data/pairs/val",
    "rnnsearch": "data/text/val.en",
    "transformer": "data/text/val.en",
}


def read(path):
    return json.loads(Path(path).read_text())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module", params=INPUTS)
def family(request, tmp_path_factory):
    """Its name and flags. The run is in `run`, in a project that has been moved since."""
    home = tmp_path_factory.mktemp("private-study")
    with tarfile.open(Path(__file__).with_name("3e6d872.tar.xz")) as archive:
        archive.extractall(home / "first", filter="data")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home / "first")
        *flags, data = sorted(
            read("expected.json")[request.param]["flags"], key=lambda flag: "--data" in flag
        )
        absolute = f"--data={Path(data.partition('=')[2]).resolve()}"
        assert main([*flags, absolute, "--workdir=run", "--steps=1"]) == 0
        patch.chdir((home / "first").rename(home / "moved"))
        yield request.param, [*flags, data]


def test_a_moved_project_goes_on_and_knows_its_examples_even_from_an_export(family):
    def scores(*words):
        assert main(["eval", *words, "--json=scores.json"]) == 0
        found = read("scores.json")
        return found, [name for name, value in found.items() if isinstance(value, float)]

    _, flags = family
    assert main([*flags, "--workdir=run", "--steps=2"]) == 0
    assert not list(Path("run").glob("best-at-*"))
    assert main(["export", "--workdir=run", "--output=x.safetensors"]) == 0

    found, names = scores("--workdir=run")
    assert found["examples"] > found["training_examples"]
    assert names
    assert not any(name.startswith("train_") for name in names)
    found, names = scores("--weights=x.safetensors", flags[-1], "--split=train")
    assert found["examples"] == found["training_examples"] == read("run/summary.json")["examples"]
    assert names
    assert all(name.startswith("train_") for name in names)
    for file in (
        "x.safetensors",
        "run/index.html",
        "run/eval/index.html",
        "runs/x-eval/index.html",
    ):
        assert b"private-study" not in Path(file).read_bytes(), file


def test_predict_replaces_nothing_of_the_users(family, capsys):
    def predict(output):
        return main(["predict", "--workdir=run", f"--input={INPUTS[family[0]]}", output])

    assert predict("--output=out") == 0
    assert not [name for name in os.listdir("out") if name[0] == "." or "partial" in name]
    for content in contents("out").values():
        assert b"private-study" not in content
    for number, result in enumerate(p for p in Path("out").iterdir() if p.suffix != ".manifest"):
        if result.is_file():
            (folder := Path(f"mine-{number}")).mkdir()
            mine = Path(shutil.copy(result, folder))
            capsys.readouterr()
            assert predict(f"--output={folder}") == 2
            assert "Observed" not in capsys.readouterr().out  # It was refused before the work.
            assert list(contents(folder)) == [mine]
