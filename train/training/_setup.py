"""A training command against its workdir: a new run, perhaps from others' weights, or a resume."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train.common._errors import InputError
from train.planning._size_keys import naming_sizes
from train.runtime import _processes as processes
from train.task._binding import Bound, bind
from train.task._config import Config, config_values, continued, with_values
from train.task._task import Data
from train.training._start import donor_at, refuse_other_donor, refuse_other_start
from train.workdir._checkpoints import Position
from train.workdir._fingerprint import TrainedOn, agree, fingerprint, validation_fingerprint
from train.workdir._origin import Origin, lasting_path, way_to
from train.workdir._workdir import Workdir


class Setup:
    """Nothing is written before `claim`. Locks are released when `held` closes."""

    def __init__(
        self,
        folder: Workdir,
        source: str | None,
        config: Config,
        overrides: Mapping[str, Any],
        init_from: str | Path | None,
        held: contextlib.ExitStack,
    ) -> None:
        self._folder, self._source, self._init_from, self._held = folder, source, init_from, held
        self._latest_step = folder.checkpoints.latest_step()
        self._stored = stored = folder.origin()
        self.saved_step = folder.checkpoints.sound_step() if stored else None
        if stored:
            self._config = continued(config, overrides, stored.config, stored.config_version)
        else:
            self._config = with_values(config, overrides)
        self.donor = None
        if init_from and stored and self.saved_step is not None:
            refuse_other_donor(stored, init_from, folder.path)
        elif init_from:
            self.donor = donor_at(init_from, held)
            refuse_other_start(self._config, self.donor)

    def bind(self, data: Any, *, skip_bad: bool) -> Bound:
        """Opens the data, with the vocabulary of the weights that the run goes on from."""
        earlier = self.donor if self.saved_step is None else self._folder
        known = earlier.vocabulary() if earlier else {}
        opening = functools.partial(
            bind, self._config, data, known, skip_bad=skip_bad, inherited=earlier is self.donor
        )
        with naming_sizes(self._config):
            bound = processes.together(opening)
        if bound.data.unfit_to_train:
            self._refuse_unfit(bound, bound.data.unfit_to_train)
        if not len(bound.data.train):
            name = data if isinstance(data, str | Path) else "The data"
            raise InputError(f"{name} holds no training examples. Check --data.")
        return bound

    def origin(self, config: Config, source: Any, data: Data) -> Origin:
        origin = Origin(
            source=self._source,
            data=lasting_path(source),
            examples=len(data.train),
            config=config_values(config),
            fingerprint=fingerprint(data),
            validation_fingerprint=validation_fingerprint(data),
            data_from_workdir=way_to(source, self._folder.path),
        )
        kept: dict[str, Any] = {}
        if stored := self._stored:
            kept["config_version"] = stored.config_version
        if self.donor and self._init_from:
            kept |= {"init_from": self.donor.digest(), "init_from_name": Path(self._init_from).name}
        elif stored and self.saved_step is not None:
            kept |= {"init_from": stored.init_from, "init_from_name": stored.init_from_name}
        return dataclasses.replace(origin, **kept)

    def position(self) -> Position:
        step = self.saved_step
        return Position() if step is None else self._folder.checkpoints.position(step)

    def trained_on(self, origin: Origin, data: Data) -> TrainedOn:
        """This data's examples, and those that the weights have already learnt from."""
        earlier = self.donor if self.saved_step is None else self._folder
        before = earlier.trained_on() if earlier else TrainedOn()
        resumed = self._stored if self.saved_step is not None else None
        if before.digests and resumed and agree(resumed.fingerprint, origin.fingerprint):
            return before
        return before | TrainedOn.of(data.train)

    def claim(self) -> None:
        folder = self._folder
        self._held.enter_context(folder.locked())
        if folder.checkpoints.latest_step() != self._latest_step:
            raise InputError(f"Another run wrote to {folder.path} meanwhile. Start again.")
        folder.set_aside_damaged()

    def _refuse_unfit(self, bound: Bound, reason: str) -> None:
        """A run that goes on just as it was is left to do so."""
        if (stored := self._stored) is None or self.saved_step is None:
            raise InputError(reason)
        now = dataclasses.replace(
            stored, config=config_values(bound.config), fingerprint=fingerprint(bound.data)
        )
        if changes := stored.changes(now, bound.config):
            lines = [f"The run in {self._folder.path} differs:", *(f"  {c}" for c in changes)]
            raise InputError("\n".join([*lines, "--allow_changes alone is not enough.", reason]))
