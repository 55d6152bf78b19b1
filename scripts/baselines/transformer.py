"""The Transformer, with PyTorch's fused attention and layer norm."""

import torch
from torch import Tensor
from torch.nn import functional

from baselines.base import OneLoss, Tensors
from baselines.sentences import BOS, with_end


class Transformer(OneLoss):
    def arrange(self, arrays: Tensors) -> Tensors:
        """Each layer gets arrays of its own."""
        arranged = {}
        for name, value in arrays.items():
            if name.endswith("embedding"):
                arranged[name] = value
            else:
                arranged |= {f"{layer}/{name}": part.clone() for layer, part in enumerate(value)}
        return arranged

    def optimizer(self) -> torch.optim.Optimizer:
        rate = self.config.learning_rate / self.config.warmup_steps
        return torch.optim.Adam(self.w.values(), rate, (0.9, 0.98), 1e-9, fused=True)

    def count(self, batch: Tensors) -> Tensor:
        return with_end(batch["target"])[1].sum()

    def total(self, batch: Tensors) -> Tensor:
        tokens, in_source = with_end(batch["source"])
        visible = functional.pad(in_source, (1, 0), value=True)[:, None, None]

        def encode(name: str, x: Tensor) -> Tensor:
            x = self._attention(f"{name}/attention", x, x, visible)
            return self._feed_forward(f"{name}/feed_forward", x)

        def decode(name: str, x: Tensor, encoded: Tensor) -> Tensor:
            x = self._attention(f"{name}/attention", x, x, None)
            x = self._attention(f"{name}/source_attention", x, encoded, visible)
            return self._feed_forward(f"{name}/feed_forward", x)

        encoded, x = self._embed("source", tokens), self._embed("target", batch["target"].long())
        for layer in range(self.config.layers):
            encoded = self.block(encode, f"{layer}/source", encoded)
        for layer in range(self.config.layers):
            x = self.block(decode, f"{layer}/target", x, encoded)
        targets, real = with_end(batch["target"])
        logits = functional.linear(x[real], self.w["target/embedding"])
        return functional.cross_entropy(logits, targets[real], reduction="sum")

    def _embed(self, side: str, words: Tensor) -> Tensor:
        tokens, width = functional.pad(words, (1, 0), value=BOS), self.config.width
        angles = torch.arange(tokens.shape[1])[:, None] / torch.logspace(0, 4, width // 2)
        positions = torch.cat([angles.sin(), angles.cos()], dim=1).to(words.device)
        x = functional.embedding(tokens, self.w[f"{side}/embedding"]) * width**0.5 + positions
        return functional.dropout(x, self.config.dropout)

    def _attention(self, name: str, x: Tensor, seen: Tensor, visible: Tensor | None) -> Tensor:
        """Causal, unless `visible` is given."""
        heads = (
            (states @ self.w[f"{name}/{part}"]).unflatten(2, (self.config.heads, -1)).swapaxes(1, 2)
            for states, part in ((x, "query"), (seen, "key"), (seen, "value"))
        )
        mixed = functional.scaled_dot_product_attention(*heads, visible, is_causal=visible is None)
        return self._join(name, x, mixed.swapaxes(1, 2).flatten(2) @ self.w[f"{name}/out"])

    def _feed_forward(self, name: str, x: Tensor) -> Tensor:
        def linear(part: str, x: Tensor) -> Tensor:
            return functional.linear(x, self.w[f"{name}/{part}"].T, self.w[f"{name}/{part}_bias"])

        return self._join(name, x, linear("down", functional.leaky_relu_(linear("up", x), 0.2)))

    def _join(self, name: str, x: Tensor, change: Tensor) -> Tensor:
        x = x + functional.dropout(change, self.config.dropout)
        scale, offset = self.w[f"{name}/scale"], self.w[f"{name}/offset"]
        return functional.layer_norm(x, x.shape[-1:], scale, offset, 1e-6)
