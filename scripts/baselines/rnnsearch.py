"""RNNsearch. Its GRU resets before the matmul, which `torch.nn.GRU` does not, so it is a loop."""

import torch
from torch import Tensor
from torch.nn import functional

from baselines.base import OneLoss, Tensors
from baselines.sentences import with_end


class RNNsearch(OneLoss):
    compiled_parts = ("_gru", "_attend")
    """The whole would be unrolled over every word."""

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adadelta(self.w.values(), self.config.learning_rate, rho=0.95, eps=1e-6)

    def clip(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.w.values(), self.config.clip_norm)

    def count(self, batch: Tensors) -> int:
        return 1

    def total(self, batch: Tensors) -> Tensor:
        w = self.w
        tokens, in_source = with_end(batch["source"])
        embedded = self._embed("encoder/embedding", tokens)
        forward = self.block(self._read, "encoder/forward", embedded, in_source.T)
        backward = self.block(self._read, "encoder/backward", embedded.flip(0), in_source.T.flip(0))
        annotations = torch.cat([forward, backward.flip(0)], dim=-1).transpose(0, 1).contiguous()
        projected = annotations @ w["attention/from_annotation"]

        def tick(state: Tensor, drive: Tensor) -> tuple[Tensor, Tensor]:
            context = self._attend(state, projected, annotations, in_source)
            return self._gru("gru", state, torch.addmm(drive, context, w["from_context"])), context

        targets, real = with_end(batch["target"])
        embedded = self._embed("embedding", targets)
        state, seen = torch.addmm(w["start_bias"], backward[-1], w["to_start"]).tanh(), []
        for drive in self._drives("gru", embedded):
            following, context = self.block(tick, state, drive)
            seen.append((context, state))
            state = following
        contexts, states = (torch.stack(parts)[real.T] for parts in zip(*seen, strict=True))
        previous = functional.pad(embedded[:-1], (0, 0, 0, 0, 1, 0))[real.T]
        x = torch.addmm(w["readout/bias"], contexts, w["readout/from_context"])
        x = x.addmm(states, w["readout/from_state"]).addmm(previous, w["readout/from_word"])
        x = torch.maximum(x[:, ::2], x[:, 1::2]) @ w["readout/narrow"]
        logits = functional.linear(x, w["readout/words"], w["readout/word_bias"])
        return functional.cross_entropy(logits, targets.T[real.T], reduction="sum")

    def _attend(self, state: Tensor, projected: Tensor, values: Tensor, real: Tensor) -> Tensor:
        hidden = (projected + (state @ self.w["attention/from_state"])[:, None]).tanh_()
        scores = (hidden @ self.w["attention/to_score"]).masked_fill(~real, -torch.inf)
        return (scores.softmax(-1)[:, None] @ values)[:, 0]

    def _embed(self, name: str, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens.T, self.w[f"{name}/table"]) + self.w[f"{name}/bias"]

    def _drives(self, name: str, embedded: Tensor) -> tuple[Tensor, ...]:
        """The inputs' share of the gates, for all words in one matmul."""
        bias = functional.pad(self.w[f"{name}/bias"], (2 * self.config.hidden_size, 0))
        return functional.linear(embedded, self.w[f"{name}/from_input"].T, bias).unbind()

    def _read(self, name: str, embedded: Tensor, real: Tensor) -> Tensor:
        state, states = embedded.new_zeros(embedded.shape[1], self.config.hidden_size), []
        for drive, is_word in zip(self._drives(name, embedded), real, strict=True):
            state = torch.where(is_word[:, None], self._gru(name, state, drive), state)
            states.append(state)
        return torch.stack(states)

    def _gru(self, name: str, state: Tensor, drive: Tensor) -> Tensor:
        gates, candidate = drive.split(2 * state.shape[-1], dim=-1)
        reset, update = torch.addmm(gates, state, self.w[f"{name}/to_gates"]).sigmoid_().chunk(2, 1)
        candidate = torch.addmm(candidate, reset * state, self.w[f"{name}/to_candidate"]).tanh_()
        return torch.lerp(state, candidate, update)
