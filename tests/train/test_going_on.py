"""A command that names only a workdir. The stored runs' test trains each family on with one."""

import dataclasses

import pytest

import train
from train.training._going_on import command_for
from train.workdir._origin import ORIGIN_FORMAT, Flags, Origin

FLAGS = Flags(steps=50, memory_limit="1GiB", skip_bad=True)


def store(folder, **changes):
    origin = Origin("capsnet_small", "digits", 9, {"seed": 7}, flags=FLAGS)
    stored = dataclasses.asdict(dataclasses.replace(origin, **changes))
    ORIGIN_FORMAT.write(folder / "config.json", stored)


def test_the_run_gives_whatever_the_command_leaves_out(tmp_path):
    store(tmp_path)
    command = command_for(None, None, tmp_path, Flags(steps=80), None)
    assert (command.source, command.config.seed) == ("capsnet_small", 7)
    assert (command.flags, command.data_places) == (Flags(80, "1GiB", None, True), ["digits"])
    assert command_for(None, "other", tmp_path, Flags(), None).data_places == ["other"]
    assert command_for("capsnet", None, tmp_path, Flags(), None).flags == Flags()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (None, "holds no run to go on with"),
        ({"source": "/my work/a.py"}, "runs only when you name it.*'--config=/my work/a.py'"),
        ({"source": "os"}, "Unknown config 'os'"),
        ({"source": None}, "trained from Python"),
        ({"init_from": "12ab", "init_from_name": "donor"}, "began from donor.*--init_from"),
    ],
)
def test_a_run_that_the_workdir_alone_cannot_give_is_refused(tmp_path, changes, cause):
    if changes:
        store(tmp_path, **changes)
    with pytest.raises(train.InputError, match=cause):
        train.fit(workdir=tmp_path)
