"""RNNsearch's network and optimiser, for the shared translation task."""

import optax
from flax import nnx

from models._translation.task import TranslationTask
from models.rnnsearch._config import RNNsearchConfig
from models.rnnsearch._network import RNNsearch
from train import Group


class RNNsearchTask(TranslationTask[RNNsearchConfig]):
    sums_loss = True

    def model(self, rngs: nnx.Rngs) -> RNNsearch:
        return RNNsearch(self.config, rngs)

    def group(self) -> Group:
        rate = self.config.learning_rate
        adadelta = optax.adadelta(rate, rho=0.95, eps=1e-6)
        rule = adadelta if self.config.optimizer == "adadelta" else optax.adam(rate)
        return Group("all", nnx.Param, rule, clip_norm=self.config.clip_norm, elementwise=True)
