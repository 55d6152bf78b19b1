"""CapsNet, which routes its votes by batched matmuls."""

import torch
from torch import Tensor
from torch.nn import functional

from baselines.base import OneLoss, Tensors, channels_first


class CapsNet(OneLoss):
    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.w.values(), self.config.learning_rate, fused=True)

    def count(self, batch: Tensors) -> int:
        return len(batch["image"])

    def total(self, batch: Tensors) -> Tensor:
        outputs = self.block(self._route, self.block(self._primary, batch["image"]))
        lengths, present = torch.linalg.vector_norm(outputs, dim=-1), batch["present"]
        margin = present * functional.relu(0.9 - lengths) ** 2
        margin = margin + 0.5 * (1 - present) * functional.relu(lengths - 0.1) ** 2
        if not self.config.use_decoder:
            return margin.sum()
        x = (outputs * batch["masks"][:, 0, :, None]).flatten(1)
        for layer, activate in enumerate((torch.relu_, torch.relu_, torch.sigmoid_)):
            bias, kernel = (self.w[f"decoder/layers/{layer}/{n}"] for n in ("bias", "kernel"))
            x = activate(torch.addmm(bias, x, kernel))
        error = functional.mse_loss(x, batch["parts"].flatten(1), reduction="sum")
        return margin.sum() + self.config.reconstruction_weight * error

    def _primary(self, images: Tensor) -> Tensor:
        w, width = self.w, self.config.primary_width
        if self.config.standardize:
            images = functional.layer_norm(images, images.shape[1:])
        x = functional.conv2d(channels_first(images), w["conv/kernel"], w["conv/bias"]).relu_()
        x = functional.conv2d(x, w["primary/conv/kernel"], w["primary/conv/bias"], stride=2)
        return _squash(x.flatten(2).unflatten(1, (-1, width)).transpose(2, 3).flatten(1, 2))

    def _route(self, inputs: Tensor) -> Tensor:
        # Laid out once so that every round's einsum is a batched matmul without a copy.
        votes = torch.einsum("ijde,bie->bjid", self.w["routed/0/weights"], inputs).contiguous()
        logits = votes.new_zeros(votes.shape[:3])
        for remaining in reversed(range(self.config.routing_rounds)):
            outputs = _squash(torch.einsum("bji,bjid->bjd", logits.softmax(dim=1), votes))
            if remaining:
                logits = logits + torch.einsum("bjid,bjd->bji", votes, outputs)
        return outputs


def _squash(s: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(s, dim=-1, keepdim=True)
    return s * (length / (1 + length**2))
