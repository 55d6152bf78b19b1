"""Which finished trials may be ranked against each other, and why the others may not."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from train.sweep._experiment import lasting_changes
from train.sweep._trial import Trial

Source = Literal["evaluation", "training", "resources"]
"""Where a metric comes from. Resources are time and memory."""

_VALIDATION, _VOCABULARIES = "their validation examples", "their vocabularies"
_LOSS = re.compile(r"loss|perplexity")


@dataclass(frozen=True)
class Meaning:
    """The keys whose values decide what a metric measures. `Config` describes them."""

    score_keys: Collection[str] = ()
    subset_keys: Collection[str] = ()
    loss_keys: Collection[str] = ()


def objections(
    trials: Sequence[Trial], metric: str, source: Source, meaning: Meaning
) -> dict[Trial, str]:
    """Why each trial has no rank. Of those that match the command, the largest group has."""
    found = {trial: reason for trial in trials if (reason := _own_fault(trial))}
    bases = {t: _basis(t, metric, source, meaning) for t in trials if t not in found}
    if not bases:
        return found
    _equate_repeats(bases)
    sizes = Counter(map(repr, bases.values()))
    model = min(bases, key=lambda t: (len(lasting_changes(t)), -sizes[repr(bases[t])]))
    for trial, basis in bases.items():
        if others := [what for what, value in basis.items() if value != bases[model][what]]:
            found[trial] = (
                f"Its {metric} does not compare with that of trial {model.name}: "
                f"they differ in {' and in '.join(others)}."
            )
    return found


def _equate_repeats(bases: dict[Trial, dict[str, object]]) -> None:
    """A task may draw its validation split by the seed, and its repeats must still compare."""
    for what in (_VALIDATION, _VOCABULARIES):
        firsts: dict[str, dict[str, object]] = {}
        for trial, basis in bases.items():
            first, own = firsts.setdefault(repr(trial.setting), basis), basis.get(what)
            if own != first.get(what):
                for other in (other for other in bases.values() if other.get(what) == own):
                    other[what] = first.get(what)


def _own_fault(trial: Trial) -> str | None:
    remedy = f"Delete trials/{trial.name} to train it anew."
    if trial.state.differences:
        return f"It differs from this command ({'; '.join(trial.state.differences)}). {remedy}"
    if trial.last_step and (step := trial.step()) > trial.last_step:
        return f"It is at step {step}, past {trial.last_step}. {remedy}"
    return None


def _basis(trial: Trial, metric: str, source: Source, meaning: Meaning) -> dict[str, object]:
    """What two trials must share, by its description."""
    changes = [(change.step, change.differences) for change in lasting_changes(trial)]
    basis: dict[str, object] = {"what --allow_changes changed, and at which step": changes}
    if source == "resources" or trial.survey is None:
        return basis
    recipe, evaluated = trial.survey.recipe, source == "evaluation"
    keys = [*meaning.score_keys]
    if evaluated:
        keys += meaning.subset_keys
        basis[_VALIDATION] = recipe.validation_fingerprint
    if not evaluated or _LOSS.search(metric):
        keys += meaning.loss_keys
        basis[_VOCABULARIES] = trial.survey.vocabulary
    return basis | {key: recipe.config.get(key) for key in keys}
