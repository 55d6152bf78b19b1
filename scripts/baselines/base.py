"""What the baselines share: snugfit's weights in PyTorch's layouts, and the training step."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Tensors = dict[str, Tensor]
_MICROBATCHES = 4


class Baseline(abc.ABC):
    """If `careful`, it checkpoints its blocks and adds up the gradient over microbatches."""

    compiled_parts: Sequence[str] = ("total",)

    def __init__(self, config: Any, weights: Tensors, *, careful: bool) -> None:
        self.config, self.careful = config, careful
        self.w = {name: value.requires_grad_() for name, value in self.arrange(weights).items()}

    def arrange(self, arrays: Tensors) -> Tensors:
        """Weights or gradients, from snugfit's layouts to the ones that PyTorch is fastest with."""
        return {name: _arranged(name, value) for name, value in arrays.items()}

    @abc.abstractmethod
    def step(self, batch: Tensors, *, update: bool = True) -> float:
        """Gives the loss. Without `update`, the weights stay and keep their gradients."""

    def compile(self) -> None:
        """Replaces the methods in `compiled_parts` with what `torch.compile` makes of them."""
        for name in self.compiled_parts:
            setattr(self, name, torch.compile(getattr(self, name)))

    def block(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.careful:
            return checkpoint(function, *arguments, use_reentrant=False)
        return function(*arguments)

    def under(self, *prefixes: str) -> list[Tensor]:
        return [weight for name, weight in self.w.items() if name.startswith(prefixes)]


class OneLoss(Baseline):
    """For the models whose examples are independent."""

    def __init__(self, config: Any, weights: Tensors, *, careful: bool) -> None:
        super().__init__(config, weights, careful=careful)
        self._optimizer = self.optimizer()

    @abc.abstractmethod
    def optimizer(self) -> torch.optim.Optimizer: ...

    @abc.abstractmethod
    def total(self, batch: Tensors) -> Tensor:
        """The loss, summed over the batch."""

    @abc.abstractmethod
    def count(self, batch: Tensors) -> Tensor | int:
        """What the sum is divided by."""

    def clip(self) -> None:
        """Changes the gradients before the update."""

    def step(self, batch: Tensors, *, update: bool = True) -> float:
        self._optimizer.zero_grad()
        count, losses = self.count(batch), []
        parts = (value.chunk(_MICROBATCHES if self.careful else 1) for value in batch.values())
        for part in zip(*parts, strict=True):
            loss = self.total(dict(zip(batch, part, strict=True))) / count
            loss.backward()
            losses.append(loss.detach())
        if update:
            self.clip()
            self._optimizer.step()
        return float(sum(losses))


def channels_first(images: Tensor) -> Tensor:
    """The axes that PyTorch wants, in its channels-last memory format."""
    return images.permute(0, 3, 1, 2)


def _arranged(name: str, value: Tensor) -> Tensor:
    if value.ndim == 4 and name.endswith("kernel"):
        return value.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return value
