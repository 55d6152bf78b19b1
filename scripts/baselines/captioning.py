"""The captioner, with VGG-16 fine-tuned."""

import torch
from torch import Tensor
from torch.nn import functional

from baselines.base import OneLoss, Tensors, channels_first

_GROUPS = (2, 2, 3, 3, 3)
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Captioner(OneLoss):
    def arrange(self, arrays: Tensors) -> Tensors:
        """fc6 becomes one matrix."""
        arrays = super().arrange(arrays)
        rows = [f"encoder/fc6/{row}/kernel" for row in range(self.config.image_size // 32)]
        arrays[rows[0]] = torch.cat([arrays.pop(name) for name in rows])
        return arrays

    def optimizer(self) -> torch.optim.Optimizer:
        config = self.config
        groups = [
            {"params": self.under("language"), "lr": config.learning_rate},
            {"params": self.under("encoder", "projection"), "lr": config.encoder_learning_rate},
        ]
        return torch.optim.Adam(groups, betas=(config.beta1, 0.999), fused=True)

    def clip(self) -> None:
        torch.nn.utils.clip_grad_value_(self.under("language"), self.config.grad_clip)

    def count(self, batch: Tensors) -> Tensor:
        return _shifted(batch["captions"])[2].sum()

    def total(self, batch: Tensors) -> Tensor:
        w, config = self.w, self.config
        seen = self._linear("projection", self._features(batch["image"])).relu_()
        zeros = seen.new_zeros(len(seen), config.hidden_size)
        memory = self._advance(zeros, zeros, self._linear("language/from_input", seen))
        cell, hidden = (x.repeat_interleave(config.captions_per_image, dim=0) for x in memory)
        inputs, targets, counted = _shifted(batch["captions"])
        words, states = functional.embedding(inputs, w["language/embedding"]), []
        for gates in self._linear("language/from_input", words).unbind():
            cell, hidden = self._advance(cell, hidden, gates)
            states.append(hidden)
        kept = functional.dropout(torch.stack(states)[counted], config.dropout)
        logits = functional.linear(kept, w["language/output"], w["language/output_bias"])
        return functional.cross_entropy(logits, targets[counted], reduction="sum")

    def _features(self, pixels: Tensor) -> Tensor:
        def group(number: int, x: Tensor) -> Tensor:
            for name in (f"encoder/groups/{number}/{i}" for i in range(_GROUPS[number])):
                kernel, bias = self.w[f"{name}/kernel"], self.w[f"{name}/bias"]
                x = functional.conv2d(x, kernel, bias, padding=1).relu_()
            return functional.max_pool2d(x, 2)

        x = pixels / 255
        x = channels_first((x - x.new_tensor(_MEAN)) / x.new_tensor(_DEVIATION))
        for number in range(len(_GROUPS)):
            x = self.block(group, number, x)
        x = x.permute(0, 2, 3, 1).flatten(1)
        for name in ("encoder/fc6/0", "encoder/fc7"):
            x = functional.dropout(self._linear(name, x).relu_(), self.config.encoder_dropout)
        return x

    def _advance(self, cell: Tensor, hidden: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        i, f, o, g = (gates + self._linear("language/from_hidden", hidden)).chunk(4, dim=-1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return cell, o.sigmoid() * cell.tanh()

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.w[f"{name}/kernel"].T, self.w[f"{name}/bias"])


def _shifted(captions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs, targets and which of them count, with the words on the first axis."""
    flat = captions.flatten(0, 1).long()
    inputs, targets = functional.pad(flat, (1, 0)).T, functional.pad(flat, (0, 1)).T
    return inputs, targets, (inputs != 0) | (targets != 0)
