"""On a job's import path, this stands in for the engine, so that the job starts without JAX.

A trial's `fate` says what goes wrong. Each start and end is noted in the file `$FAKE_EVENTS`.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import train
from train._files import write_json
from train._signals import deferred_signals
from train._sizes import GIB, MIB, parse_size


def plan(config, *, overrides, memory_limit, data, devices=None):
    if data:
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


def fit(config, *, overrides, workdir, steps, **others):
    fate, gate = overrides["fate"], Path(os.environ["FAKE_EVENTS"]).with_name("gate")
    write_json(workdir / "config.json", overrides)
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
        raise RuntimeError("<script>alert(1)</script>")
    if fate == "aborts":
        os.abort()
    accuracy = overrides["learning_rate"]
    (workdir / "metrics.jsonl").write_text(json.dumps({"step": 1, "loss": 1}) + "\n")
    (workdir / "evaluations.jsonl").write_text(json.dumps({"step": 1, "accuracy": accuracy}) + "\n")
    summary = {"steps": steps or 10, "loss": accuracy - 1, "accuracy": accuracy}
    write_json(workdir / "summary.json", {"format_version": 1, **summary})
    note("end", workdir, cards=os.environ.get("CUDA_VISIBLE_DEVICES"))


if "SUBMITIT_LOCAL_JOB_ID" in os.environ or "SLURM_JOB_ID" in os.environ:
    device = SimpleNamespace(platform=os.environ.get("FAKE_PLATFORM", "cpu"))
    sys.modules["jax"] = SimpleNamespace(local_devices=lambda: [device] * 2)
    train.plan, train.fit = plan, fit
sys.modules["numpy"] = None  # submitit imports it if it can, which takes most of a job's time.
