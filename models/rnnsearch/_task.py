"""RNNsearch's network and optimiser, for the shared translation task."""

from dataclasses import dataclass, replace
from typing import Any

import optax
from flax import nnx

from models._translation.task import TranslationTask
from models.rnnsearch._keys import RNNsearchKeys
from models.rnnsearch._network import RNNsearch
from models.translator import Translator
from train import Context, Group, Term


class RNNsearchTask(TranslationTask[RNNsearchKeys]):
    token_rows = (
        ["encoder/embedding/table"],
        ["embedding/table", "readout/words", "readout/word_bias"],
    )

    def group(self) -> Group:
        rate = self.config.learning_rate
        adadelta = optax.adadelta(rate, rho=0.95, eps=1e-6)
        rule = adadelta if self.config.optimizer == "adadelta" else optax.adam(rate)
        return Group("all", nnx.Param, rule, clip_norm=self.config.clip_norm)


@dataclass(frozen=True, kw_only=True)
class RNNsearchConfig(RNNsearchKeys):
    """The keys of RNNsearch. A subclass may override `network` and `loss_terms`."""

    def network(self, rngs: nnx.Rngs) -> Translator:
        return RNNsearch(self, rngs)

    def loss_terms(self, model: Translator, batch: Any, context: Context) -> dict[str, Term]:
        """As in GroundHog, the loss is the batch's sum, `summed`. Its mean is only logged."""
        mean = super().loss_terms(model, batch, context)["token_loss"]
        return {"token_loss": replace(mean, weight=0), "summed": Term(mean.total)}

    def task(self) -> RNNsearchTask:
        return RNNsearchTask(self)
