import pytest

from train import InputError
from train.sweep._folder import enrol, locked

BASE = {"rate": 1, "seed": 0, "memory_limit": None, "devices": None}


def names(root, *points, allow_changes=False, data=None, **base):
    wanted = [BASE | base | point for point in points]
    return list(
        enrol(
            root,
            list(points[0]),
            wanted,
            sources={"--data": data},
            defaults={"added": 7},
            allow_changes=allow_changes,
        )
    )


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
    (tmp_path / "trials/001").mkdir(parents=True)
    (tmp_path / "trials/001/config.json").touch()
    assert names(tmp_path, {"rate": 1}, memory_limit="1GiB", added=7) == ["001"]
    with pytest.raises(InputError, match=r"seed: 0 -> 2\n  --data: None -> 'x'\n.*--allow_changes"):
        names(tmp_path, {"rate": 1}, seed=2, data="x")
    assert names(tmp_path, {"rate": 1}, seed=2, allow_changes=True) == ["001"]
    assert names(tmp_path, {"rate": 1}, seed=2) == ["001"]


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format_version": 1}', "damaged"), ('{"format_version": 2}', "Upgrade")]
)
def test_an_unreadable_register_is_refused(tmp_path, text, cause):
    (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        names(tmp_path, {"rate": 1})


def test_one_sweep_at_a_time(tmp_path):
    with locked(tmp_path), pytest.raises(InputError, match="Another sweep"), locked(tmp_path):
        pass
