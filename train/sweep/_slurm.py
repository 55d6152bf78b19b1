"""Jobs on a Slurm cluster. Each asks for the memory that its trial was planned to need."""

import contextlib
import math
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from train.common._errors import InputError
from train.common._sizes import GIB, MIB
from train.sweep import _worker
from train.sweep._launcher import Job, Launcher, new_folder, python_command, submit
from train.sweep._trial import Trial

_DEFAULT_PARALLEL = 64
_PLANNING_BYTES = 8 * GIB
_COMPILING_BYTES = GIB
"""Slurm kills a job at its request, and compiling briefly takes more than the runtime keeps."""
_RESERVED = ("array", "error", "nodes", "ntasks", "ntasks_per_node", "output", "requeue", "signal")
_CLUSTER_VARIABLES = ("SLURM_CLUSTERS", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_VARIABLE_NAMES = {"array": "ARRAY_INX", "mem": "MEM_PER_NODE", "time": "TIMELIMIT"}
"""The options whose `SBATCH_` variable is not named as they are."""


class Slurm(Launcher):
    def __init__(self, parallel: int | None, options: Sequence[str], *, gpus: bool) -> None:
        self._parallel, self._gpus = parallel or _DEFAULT_PARALLEL, gpus
        self._options = dict(map(_option, options))
        if missing := [name for name in ("sbatch", "srun") if shutil.which(name) is None]:
            raise InputError(f"--slurm needs {missing[0]}. Run it on the cluster's login node.")

    def scratch(self, root: Path) -> Path:
        return root

    def has_room(self, trial: Trial, running: Collection[Trial]) -> bool:
        return len(running) < self._parallel

    def prepare(self, work: _worker.Work, trials: Sequence[Trial]) -> Job:
        parent = trials[0].jobs.with_name("planning")
        # A trial that is planned and not yet started may have its untrained model scored.
        scored_bytes = trials[0].host_bytes() * (trials[0].state.status == "planned")
        return self._start(
            parent, work, trials, max(_PLANNING_BYTES, scored_bytes + _COMPILING_BYTES)
        )

    def train(self, trial: Trial, running: Collection[Trial]) -> Job:
        need_bytes = trial.host_bytes() + _COMPILING_BYTES
        return self._start(trial.jobs, _worker.train_trials, [trial], need_bytes)

    def _start(
        self, parent: Path, work: _worker.Work, trials: Sequence[Trial], need_bytes: int
    ) -> Job:
        chosen = {"mem_per_cpu", "mem_per_gpu"} & self._options.keys()
        executor = submitit.SlurmExecutor(new_folder(parent), python=python_command())
        executor.update_parameters(
            job_name=f"{trials[0].root.name}-{parent.name}",
            mem=None if chosen else f"{math.ceil(need_bytes / MIB)}M",
            gpus_per_node=trials[0].devices if self._gpus else None,
            time=None,  # The partition's, where submitit would ask for five minutes.
            wckey=None,
            stderr_to_stdout=True,
            # A job that Slurm put back in the queue would train on after the sweep gave it up.
            additional_parameters={**self._options, "no_requeue": True},
        )
        try:
            with _outside_any_job([*_RESERVED, *self._options]):
                return submit(executor, work, trials, None)
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(f"Slurm refused the job ({error}). Check --sbatch.") from None


@contextlib.contextmanager
def _outside_any_job(options: Sequence[str]) -> Iterator[None]:
    """Hides the variables of a job in which the sweep runs, which its own jobs would inherit.

    Those that lead to the cluster stay. So do the user's defaults for sbatch, such as an account,
    unless they would override one of the `options`.
    """
    overriding = {f"SBATCH_{_VARIABLE_NAMES.get(name, name.upper())}" for name in options}
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _CLUSTER_VARIABLES or (name.startswith("SBATCH_") and name not in overriding)
    }
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


def _option(text: str) -> tuple[str, str | bool]:
    match = re.fullmatch(r"-*([a-z][a-z_-]*)(?:=(.+))?", text)
    if not match:
        raise InputError(f"Cannot read --sbatch {text!r}. Write it as OPTION=VALUE.")
    if (name := match[1].replace("-", "_")) in _RESERVED:
        raise InputError(f"The sweep sets sbatch's {match[1]!r} itself. Leave it out.")
    return name, match[2] or True
