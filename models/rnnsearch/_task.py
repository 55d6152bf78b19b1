"""RNNsearch's network and optimiser, for the shared translation task."""

from dataclasses import dataclass

import optax
from flax import nnx

from models._translation.task import TranslationTask
from models.rnnsearch._keys import RNNsearchKeys
from models.rnnsearch._network import RNNsearch
from train import Group


class RNNsearchTask(TranslationTask[RNNsearchKeys]):
    sums_loss = True

    def model(self, rngs: nnx.Rngs) -> RNNsearch:
        return RNNsearch(self.config, rngs)

    def group(self) -> Group:
        rate = self.config.learning_rate
        adadelta = optax.adadelta(rate, rho=0.95, eps=1e-6)
        rule = adadelta if self.config.optimizer == "adadelta" else optax.adam(rate)
        return Group("all", nnx.Param, rule, clip_norm=self.config.clip_norm)


@dataclass(frozen=True, kw_only=True)
class RNNsearchConfig(RNNsearchKeys):
    def task(self) -> RNNsearchTask:
        return RNNsearchTask(self)
