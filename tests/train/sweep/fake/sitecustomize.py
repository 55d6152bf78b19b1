"""On a job's import path, this stands in for the engine, so that the job starts without JAX.

A trial's `fate` says what goes wrong. Each start and end is noted in the file `$FAKE_EVENTS`.
Its data is a file of two words, which stand for the training and the validation examples.
"""

import errno
import json
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import train
from train.common._files import write_json
from train.common._signals import deferred_signals
from train.common._sizes import GIB, MIB, parse_size
from train.workdir._code import Code


def plan(config, *, overrides, memory_limit, data, devices=None):
    if data and not Path(data).exists():
        raise train.InputError(f"{data} does not exist.")
    if overrides["fate"] == "planner dies":
        os.kill(os.getpid(), signal.SIGKILL)
    limit, peak = parse_size(memory_limit or "8GiB", 8 * GIB), overrides["batch_size"] * MIB
    return SimpleNamespace(
        fits=peak <= limit,
        parameters=5,
        limit_bytes=limit,
        peak_bytes=peak,
        unplanned_peak_bytes=2 * peak,
        min_bytes=None if peak <= limit else peak,
    )


def note(event, workdir, **facts):
    with open(os.environ["FAKE_EVENTS"], "a") as file:
        file.write(json.dumps({"event": event, "trial": workdir.name, **facts}) + "\n")


def recipe(overrides, data, init_from, **_):
    if data and not Path(data).exists():
        raise train.InputError(f"{Path(data).absolute()} does not exist.")
    training, validation = Path(data).read_text().split() if data else ("a", "b")
    return {
        "config": overrides,
        "data": data and str(Path(data).absolute()),
        "examples": 1,
        "fingerprint": f"task:{training}{overrides['size']}",
        "validation_fingerprint": f"task:{validation}{overrides['held_out']}",
        "init_from": init_from and init_from.read_text(),
    }


def survey(arguments):
    note("survey", arguments["workdir"])
    overrides = arguments["overrides"]
    found = {"overrides": overrides, "steps": 10, "vocabulary": str(overrides["size"])}
    found["scored_on"] = "validation" if overrides["held_out"] else "train"
    return found | {"recipe": recipe(**arguments)}


def metric_names(arguments):
    note("question", arguments["workdir"])
    fate = arguments["overrides"]["fate"]
    if fate == "cannot say":
        raise RuntimeError("no untrained model")
    return {"names": ["accuracy", *["extra"] * (fate == "extra")]}


def fit(config, *, overrides, workdir, steps, **others):
    fate, gate = overrides["fate"], Path(os.environ["FAKE_EVENTS"]).with_name("gate")
    origin = {"format_version": 2, "source": config, **recipe(overrides, **others)}
    write_json(workdir / "config.json", origin)
    Code.of(config).save(workdir / "code")
    (workdir / "summary.json").unlink(missing_ok=True)
    accuracy = overrides["learning_rate"]
    (workdir / "metrics.jsonl").write_text(json.dumps({"step": 1, "loss": 1}) + "\n")
    (workdir / "evaluations.jsonl").write_text(json.dumps({"step": 1, "accuracy": accuracy}) + "\n")
    with deferred_signals() as stop:
        note("start", workdir, pid=os.getpid(), devices=others.get("devices"))
        deadline = time.monotonic() + 120
        while fate == "waits" and not gate.exists() and time.monotonic() < deadline:
            if stop.signal:
                time.sleep(1.2)  # Saving takes longer than submitit would wait.
                note("saved", workdir)
                stop.raise_if_set()
            time.sleep(0.05)
    if fate == "raises":
        raise RuntimeError(f"<script>alert(1)</script> in {workdir}")
    if fate == "aborts":
        os.abort()
    if fate == "fills the disk":
        raise OSError(errno.ENOSPC, "No space left on device")
    summary = {"steps": steps or 10, "loss": accuracy - 1, "accuracy": accuracy}
    summary |= {"extra": {"extra": 1}, "stops": {"steps": 3, "stopped": "No gain."}}.get(fate, {})
    write_json(workdir / "summary.json", {"format_version": 1, **summary})
    note("end", workdir, cards=os.environ.get("CUDA_VISIBLE_DEVICES"))


if "SUBMITIT_LOCAL_JOB_ID" in os.environ or "SLURM_JOB_ID" in os.environ:
    device = SimpleNamespace(platform=os.environ.get("FAKE_PLATFORM", "cpu"))
    sys.modules["jax"] = SimpleNamespace(local_devices=lambda: [device] * 2)
    sys.modules["train.sweep._survey"] = SimpleNamespace(survey=survey)
    sys.modules["train.sweep._questions"] = SimpleNamespace(metric_names=metric_names)
    train.plan, train.fit = plan, fit
sys.modules["numpy"] = None  # submitit imports it if it can, which takes most of a job's time.
