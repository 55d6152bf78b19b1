from pathlib import Path

import pytest

from train import InputError
from train.common._files import write_json
from train.sweep._folder import enrol, locked, read_register, write_register
from train.sweep._trial import Trial

BASE = {"rate": 1, "seed": 0, "memory_limit": None, "devices": None}


def names(root, *points, allow_changes=False, init_from=None, **base):
    named, register = enrol(
        root,
        read_register(root),
        list(points[0]),
        [BASE | base | point for point in points],
        init_from=init_from,
        defaults={"added": 7},
        data_keys=["folder"],
        allow_changes=allow_changes,
    )
    write_register(root, register)
    return list(named)


def start_a_trial(root):
    write_json(root / "trials/001/config.json", {})


def stored_trial(root, **state):
    write_json(root / "jobs/001/state.json", {"format_version": 1, **state})
    return Trial(root, "001", {}, BASE, {})


def test_a_trial_keeps_its_name_as_values_and_keys_come_and_go(tmp_path):
    assert names(tmp_path, {"rate": 1}, {"rate": 2}, seed=5) == ["001", "002"]
    assert names(tmp_path, {"rate": 3}, {"rate": 2}, seed=5) == ["003", "002"]
    assert names(tmp_path, {"rate": 2, "seed": 0}, {"rate": 2, "seed": 5}) == ["004", "002"]
    assert names(tmp_path, {"seed": 5}, rate=3) == ["003"]


def test_two_spellings_of_a_limit_are_one_trial(tmp_path):
    limits = [{"memory_limit": limit} for limit in ("1GiB", "1024MiB", "1GB", "50%")]
    assert names(tmp_path, *limits) == ["001", "002", "003"]


def test_a_changed_base_is_refused_once_a_trial_has_started(tmp_path):
    names(tmp_path, {"rate": 1}, seed=1)
    names(tmp_path, {"rate": 1})
    start_a_trial(tmp_path)
    assert names(tmp_path, {"rate": 1}, memory_limit="1GiB", added=7, folder="moved") == ["001"]
    with pytest.raises(InputError, match=r"seed: 0 -> 2\n.*--allow_changes"):
        names(tmp_path, {"rate": 1}, seed=2)
    assert names(tmp_path, {"rate": 1}, seed=2, allow_changes=True) == ["001"]
    assert names(tmp_path, {"rate": 1}, seed=2) == ["001"]


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format_version": 1}', "damaged"), ('{"format_version": 3}', "Upgrade")]
)
def test_an_unreadable_register_is_refused(tmp_path, text, cause):
    (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        names(tmp_path, {"rate": 1})


def test_one_sweep_at_a_time(tmp_path):
    with locked(tmp_path), pytest.raises(InputError, match="Another sweep"), locked(tmp_path):
        pass


def test_a_register_of_version_1_keeps_its_defaults_and_forgets_its_paths(tmp_path):
    base = {"seed": 0, "--data": "/old/data", "--init_from": "/old/donor"}
    write_json(
        tmp_path / "sweep.json", {"format_version": 1, "base": base, "trials": [{"rate": 2}]}
    )
    start_a_trial(tmp_path)
    assert names(tmp_path, {"rate": 1}, {"rate": 2}, init_from=Path("new/donor")) == ["002", "001"]
    assert read_register(tmp_path).config_version == 1
    assert "/old" not in (tmp_path / "sweep.json").read_text()
    with pytest.raises(InputError, match="--init_from: 'donor' -> None"):
        names(tmp_path, {"rate": 2}, allow_changes=True)


def test_a_state_of_version_1_opens(tmp_path):
    trial = stored_trial(tmp_path, status="finished", seconds=2.0, goal={"data": "/old/data"})
    trial.update()
    again = Trial(tmp_path, "001", {}, BASE, {}).state
    assert (again.status, again.seconds, again.survey) == ("finished", 2.0, None)
    assert "/old" not in (tmp_path / "jobs/001/state.json").read_text()


@pytest.mark.parametrize(
    "state",
    [
        {"log": "../1.out"},
        {"log": "/a/b/1.out"},
        {"log": "jobs/../../1.out"},
        {"slurm_job": "--me"},
    ],
)
def test_a_state_cannot_lead_out_of_the_folder(tmp_path, state):
    with pytest.raises(InputError, match="damaged"):
        stored_trial(tmp_path, **state)


@pytest.mark.parametrize("name", [".lock", "jobs/001", "trials", "trials/001/metrics.jsonl"])
def test_a_link_out_of_the_folder_is_refused(tmp_path, name):
    (link := tmp_path / "sweep" / name).parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "mine")
    with pytest.raises(InputError, match="leads out"), locked(tmp_path / "sweep"):
        pass
