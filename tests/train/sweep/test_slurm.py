"""Against stand-ins for Slurm's commands, which run each job on this machine."""

import os
import signal

import pytest
import submitit

from train.common._files import write_json
from train.sweep import _jobs

COMMANDS = {
    "sbatch": """
        grep -q partition=closed "$1" && echo "invalid partition" >&2 && exit 1
        cp "$1" "$SPOOL/$$.sh" && echo RUNNING > "$SPOOL/$$.state"
        env > "$SPOOL/$$.env" && echo "sbatch $1" > "$SPOOL/$$.line"
        (
            SLURM_JOB_ID=$$ bash "$SPOOL/$$.sh" && state=COMPLETED || state=OUT_OF_MEMORY
            echo $state > "$SPOOL/$$.state"
        ) > /dev/null 2>&1 &
        echo "Submitted batch job $$"
    """,
    "srun": """
        log=${3//%j/$SLURM_JOB_ID} && shift 3
        exec "$@" > "${log//%t/0}" 2>&1
    """,
    "sacct": """
        [[ $2 == *SubmitLine ]] && printf '%s\\n' "${2/,/|}" "$5|$(< "$SPOOL/$5.line")" && exit
        echo "JobID|State|NodeList"
        for file in "$SPOOL"/*.state; do echo "$(basename "$file" .state)|$(< "$file")|node"; done
    """,
    "scancel": 'echo "$1" >> "$SPOOL/cancelled"',
}


@pytest.fixture
def spool(tmp_path, monkeypatch):
    folder = tmp_path / "spool"
    folder.mkdir()
    for name, script in COMMANDS.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("SPOOL", str(folder))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(_jobs, "_watcher", _jobs._Watcher(delay_s=0.2))
    return folder


def test_jobs_ask_for_the_planned_memory_and_slurm_names_the_cause_of_death(bench, spool):
    words = ["--grid=fate=fine,aborts", "--grid=devices=2", "--config.batch_size=100", "--slurm"]
    assert bench.run(*words, "--sbatch", "partition=long", "--sbatch", "cpus-per-task=8") == 1
    assert bench.column("status") == {"001": "finished", "002": "failed"}
    assert "OUT_OF_MEMORY" in bench.column("error")["002"]
    (script,) = bench.root.glob("jobs/001/*/*_submission.sh")
    options = {line.split()[1] for line in script.read_text().splitlines() if "#SBATCH" in line}
    assert {f"--mem={2 * 100 + 768 + 1024}M", "--partition=long", "--cpus-per-task=8"} <= options
    assert not any(option.startswith(("--time", "--gpus")) for option in options)


def test_a_refusal_by_sbatch_is_bad_input(bench, spool, capsys):
    assert bench.run("--grid=seed=1", "--slurm_gpus", "--sbatch=partition=closed") == 2
    assert "Slurm refused the job (invalid partition)" in capsys.readouterr().err
    (script,) = bench.root.rglob("*.sh")
    assert "--gpus-per-node=1" in script.read_text()


def test_a_trial_saves_when_its_time_is_nearly_up(bench, spool):
    with bench.when(bench.story, lambda: os.kill(bench.events("start")[0]["pid"], signal.SIGUSR2)):
        assert bench.run("--grid=fate=waits", "--slurm") == 1
    assert bench.story() == ["start 001", "saved 001"]
    assert bench.column("status") == {"001": "interrupted"}


def test_jobs_are_not_requeued_and_inherit_nothing_from_a_job_around_them(
    bench, spool, monkeypatch
):
    kept = {"SLURM_CONF=/etc/other.conf", "SBATCH_ACCOUNT=lab"}
    hidden = {"SLURM_NTASKS=4", "SLURM_MEM_PER_CPU=1", "SBATCH_REQUEUE=1", "SBATCH_TIMELIMIT=1"}
    for variable in kept | hidden:
        monkeypatch.setenv(*variable.split("="))
    assert bench.run("--grid=seed=1", "--slurm", "--sbatch=time=60", "--plan_only") == 0
    (script,) = spool.glob("*.sh")
    assert "#SBATCH --no-requeue" in script.read_text().splitlines()
    assert set(script.with_suffix(".env").read_text().splitlines()) & (kept | hidden) == kept
    assert os.environ["SLURM_NTASKS"] == "4"


def test_a_job_that_dies_after_it_was_suspended_is_noticed(bench, spool):
    job = submitit.SlurmJob(bench.root, "7")
    (spool / "7.state").write_text("SUSPENDED")
    assert not _jobs.has_ended(job)
    (spool / "7.state").write_text("NODE_FAIL")
    bench.wait_for(lambda: _jobs.has_ended(job))
    assert "NODE_FAIL" in _jobs.post_mortem(job)["error"]


def queue_job_7(bench, spool, submitted_from):
    write_json(bench.root / "sweep.json", {"format_version": 1, "base": {}, "trials": []})
    state = {"status": "running", "slurm_job": "7", "log": "jobs/001/earlier/7_0_log.out"}
    write_json(bench.root / "jobs/001/state.json", {"format_version": 1, **state})
    (spool / "7.state").write_text("PENDING")
    (spool / "7.line").write_text(f"sbatch {submitted_from}/jobs/001/earlier/job.sh")


def test_a_copy_of_a_sweep_leaves_the_originals_job_alone(bench, spool):
    queue_job_7(bench, spool, submitted_from=bench.root.with_name("original"))
    assert bench.run("--grid=seed=1", "--slurm") == 0
    assert bench.story() == ["start 001", "end 001"]
    assert not (spool / "cancelled").exists()


def test_a_job_that_is_still_queued_is_adopted_and_ctrl_c_cancels_it(bench, spool):
    queue_job_7(bench, spool, submitted_from=bench.root)
    with bench.when(
        (bench.root / "index.html").exists, lambda: os.kill(os.getpid(), signal.SIGINT)
    ):
        assert bench.run("--grid=seed=1", "--slurm") == 130
    assert (spool / "cancelled").read_text() == "7\n"
    assert not bench.story()
