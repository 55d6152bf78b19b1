"""A job once it is submitted: whether it has ended, how to stop it, and why it died."""

import os
import signal
import subprocess
from typing import Any

import submitit
from submitit.slurm.slurm import SlurmInfoWatcher

from train.sweep._launcher import Job
from train.sweep._trial import Trial

_STOPPED = ("CANCELLED", "DEADLINE", "PREEMPTED", "REVOKED", "TIMEOUT")
_ENDED = (*_STOPPED, "BOOT_FAIL", "COMPLETED", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY")
_TAIL_BYTES = 16384


class _Watcher(SlurmInfoWatcher):
    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        """submitit takes a state such as SUSPENDED for the last, and never asks again."""
        return self.get_state(job_id, mode).startswith(_ENDED)


_watcher = _Watcher(delay_s=60)


def handle(job: Job, trial: Trial) -> dict[str, Any]:
    """The part of a trial's state that leads to this job."""
    return {
        "log": str(job.paths.stdout.relative_to(trial.root)),
        "slurm_job": job.job_id if isinstance(job, submitit.SlurmJob) else None,
    }


def still_on_slurm(trial: Trial) -> Job | None:
    """The job that an earlier command submitted, if Slurm still has it."""
    state = trial.state
    if not (state.log and state.slurm_job):
        return None
    job: Job = submitit.SlurmJob((trial.root / state.log).parent, state.slurm_job)
    return job if _is_ours(job) and not has_ended(job) else None


def _is_ours(job: Job) -> bool:
    """In a sweep that was copied, or came from another cluster, the number is another job's."""
    command = ["sacct", "-o", "JobID,SubmitLine", "--parsable2", "-j", job.job_id]
    try:
        listed = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return False
    return os.fsencode(f"sbatch {job.paths.folder}/") in listed


def has_ended(job: Job) -> bool:
    if isinstance(job, submitit.SlurmJob):
        return job.paths.result_pickle.exists() or _watcher.is_done(job.job_id)
    return job.done()


def ask_to_stop(job: Job) -> bool:
    """Sends SIGTERM, on which a trial saves. Returns whether there is still a job to wait for."""
    if has_ended(job):
        return False
    if isinstance(job, submitit.SlurmJob):
        job.cancel(check=False)
        return False
    os.kill(int(job.job_id), signal.SIGTERM)
    return True


def post_mortem(job: Job) -> dict[str, Any]:
    """The outcome of a job that ended without writing one."""
    if isinstance(job, submitit.SlurmJob) and _watcher.is_done(job.job_id):
        state = _watcher.get_state(job.job_id)
        status = "interrupted" if state.startswith(_STOPPED) else "failed"
        return {"status": status, "error": f"Slurm ended job {job.job_id} as {state}."}
    lines = []
    if job.paths.stdout.exists():
        with job.paths.stdout.open("rb") as file:
            file.seek(max(0, job.paths.stdout.stat().st_size - _TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
    fatal = [line for line in lines if line.startswith("Fatal Python error")]
    cause = fatal[-1] if fatal else "It may have been killed for lack of memory; see its log"
    return {"status": "failed", "error": f"The process died. {cause}."}
