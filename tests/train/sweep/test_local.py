from train.common._sizes import MIB
from train.sweep import _local
from train.sweep._local import Local
from train.sweep._state import State
from train.sweep._trial import Trial


def planned(root, peak_mib, devices=None, platform="cpu"):
    settings = {"memory_limit": None, "devices": devices}
    trial = Trial(root, "001", {}, settings, {"data": None, "steps": None})
    trial.state = State("planned", platform=platform, visible_devices=3, peak_bytes=peak_mib * MIB)
    return trial


def test_trials_run_side_by_side_only_while_their_peaks_and_runtimes_fit(tmp_path):
    local, first = Local(2, "2000MiB"), planned(tmp_path, 100, devices=2)
    assert local.has_room(planned(tmp_path, 264), [first])
    assert not local.has_room(planned(tmp_path, 265), [first])
    assert not Local(1, "1TiB").has_room(planned(tmp_path, 1), [first])
    assert local.obstacle(planned(tmp_path, 616, devices=2)) is None
    assert "2002 MiB" in local.obstacle(planned(tmp_path, 617, devices=2))


def test_no_two_trials_share_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-ab,7")
    monkeypatch.setattr(_local, "_start", lambda parent, work, trials, visible: visible)
    local = Local(8, "400GiB")
    one, two, three, four = (planned(tmp_path, 50_000, n, "gpu") for n in (1, 2, 3, 4))
    assert (local.train(two, []), local.train(one, [two])) == ("4,GPU-ab", "7")
    assert not local.has_room(three, [one])
    assert local.has_room(three, [])
    assert local.obstacle(three) is None
    assert "needs 4 GPUs" in local.obstacle(four)


def test_a_trial_on_a_gpu_counts_cudas_libraries_and_what_it_may_offload(tmp_path):
    trial = planned(tmp_path, 1024, platform="gpu")
    assert "5888 MiB of main memory" in Local(1, "5GiB").obstacle(trial)
