"""docs/originals.md names real keys and flags, and the messages agree with it."""

import re

import pytest

from tests.support import ROOT
from train.cli import _train, main
from train.cli._flags import parse
from train.task._config import config_values, nearest_key
from train.task._config_files import load_config

_, *PARTS = re.split(r"^## `(\w+)`", (ROOT / "docs/originals.md").read_text(), flags=re.MULTILINE)
SECTIONS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))


@pytest.mark.parametrize(
    "name", ["capsnet", "capsnet_speech", "captioning", "pix2pix", "rnnsearch", "transformer"]
)
def test_each_row_leads_to_a_key_or_a_flag(name):
    config, flags = load_config(name), vars(parse("train", "", _train.add_flags, ["--config=x"]))
    rows = re.findall(r"^\| (.+?) \| `(.+?)` \|", SECTIONS[name], re.MULTILINE)
    assert len(rows) == SECTIONS[name].count("\n| ") - 1
    listed = {theirs: ours for names, ours in rows for theirs in re.findall("`(.+?)`", names)}
    assert {theirs: nearest_key(config, theirs) for theirs in listed} == listed
    assert not listed or config.other_names.items() <= listed.items()
    for _, ours in rows:
        assert (
            ours[2:] in flags if ours[:2] == "--" else ours.split("=")[0] in config_values(config)
        )
    settings = dict(re.findall(r"`(\w+)=(\S+)`", SECTIONS[name]))
    assert settings.keys() <= config_values(load_config(name, settings)).keys()


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("--config.lr=1", "Did you mean 'learning_rate'?"),
        ("--config.finesize=1", "Did you mean 'image_size'?"),
        ("--config.levls=1", "Did you mean 'levels'?"),
        ("--config.dataroot=x", "Did you mean '--data'?"),
        ("--config.zzz=1", "Choose from: a_folder, "),
        ("--batchSize 4 --no_flip", "--config.batch_size for --batchSize, --config.flip=false for"),
        ("--memory-limit=1g", "Try --memory_limit for --memory-limit."),
        ("--zzz", "arguments: --zzz. See"),
    ],
)
def test_an_unknown_name_leads_to_ours(words, hint, capsys):
    assert main(["--config=pix2pix", *words.split()]) == 2
    assert hint in capsys.readouterr().err
