"""What all trials must share, and how a trial's workdir differs from that."""

import dataclasses
import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from train.sweep._state import Change, Recipe
from train.sweep._trial import Trial
from train.task._config import Config, config_values, stored_values
from train.workdir._code import Code
from train.workdir._fingerprint import differ
from train.workdir._origin import ORIGIN_FORMAT, UNRECORDED, Origin
from train.workdir._workdir import Workdir

_BOOKKEEPING = ("checkpoint_every", "eval_every", "keep_checkpoints")
"""Keys that change neither the last weights nor their score."""


@dataclass(frozen=True)
class Experiment:
    config: Config
    code: Code
    scoring_keys: Collection[str]
    """Keys that `Config.comparable` has set. A change calls for a new score, and no training."""

    def differences(self, trial: Trial) -> list[str]:
        """How the workdir of a surveyed trial differs from what the command describes."""
        if (before := trial.origin()) is None or trial.survey is None:
            return []
        now = dataclasses.replace(before, **dataclasses.asdict(trial.survey.recipe))
        now.config.update(self._stored(before, [*_BOOKKEEPING, *self.scoring_keys]))
        found = before.changes(now, self.config)
        if not trial.step():  # It starts again, so nothing else that it had matters.
            return found
        if differ(before.validation_fingerprint, now.validation_fingerprint):
            found.append("the validation examples are not those that it had")
        if before.init_from not in (UNRECORDED, now.init_from):
            found.append("--init_from does not give the weights that it began with")
        edited = Workdir(trial.workdir).code_changes(self.code)
        return [*found, *(f"the code of {name} has changed" for name in edited)]

    def needs_new_score(self, trial: Trial) -> bool:
        if (before := trial.origin()) is None or trial.survey is None:
            return False
        stored = self._stored(before, self.scoring_keys)
        return any(trial.survey.recipe.config.get(key) != v for key, v in stored.items())

    def complete_record(self, trial: Trial) -> None:
        """Adds what an old workdir never recorded, as a resume does, so that later edits show."""
        before, survey = trial.origin(), trial.survey
        if before and survey and before.init_from == UNRECORDED:
            now = dataclasses.replace(
                before,
                init_from=survey.recipe.init_from,
                validation_fingerprint=before.validation_fingerprint
                or survey.recipe.validation_fingerprint,
            )
            self.code.save(trial.workdir / "code")
            ORIGIN_FORMAT.write(trial.workdir / "config.json", dataclasses.asdict(now))

    def overrides_of(self, trial: Trial) -> dict[str, Any]:
        """The keys in which a trial's workdir differs from the config as it is written."""
        values, origin = dict(trial.arguments["overrides"]), trial.origin()
        values |= self._stored(origin, _BOOKKEEPING) if origin else {}
        written = config_values(self.config)
        return {key: value for key, value in values.items() if value != written[key]}

    def _stored(self, origin: Origin, keys: Collection[str]) -> dict[str, object]:
        values = stored_values(self.config, origin.config, origin.config_version)
        return {key: value for key, value in values.items() if key in keys}


def recorded_digest(trial: Trial, *, with_keys: bool) -> str | None:
    """Of the data, the first weights and the code that its workdir records."""
    if (origin := trial.origin()) is None:
        return None
    recipe = dataclasses.replace(
        Recipe.of(origin),
        config=origin.config if with_keys else {},
        data=None if origin.fingerprint else origin.data,
    )
    text = ascii((recipe, Code.stored(trial.workdir / "code")))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def history_after_launch(trial: Trial) -> list[Change]:
    """The trial's history once it has gone on in spite of any differences."""
    history, step = trial.state.history, trial.step()
    if not (trial.state.differences and step) or any(change.step == step for change in history):
        return history
    return [*history, Change(step, trial.state.differences, recorded_digest(trial, with_keys=True))]


def lasting_changes(trial: Trial) -> list[Change]:
    """The history, less what was undone or never took effect."""
    return [c for c in trial.state.history if c.before != recorded_digest(trial, with_keys=True)]
