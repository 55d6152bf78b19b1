"""Padded sentences, for both translation models."""

import torch
from torch import Tensor
from torch.nn import functional

EOS, BOS = 0, 2


def with_end(words: Tensor) -> tuple[Tensor, Tensor]:
    """The words and their EOS, and which places these take."""
    tokens = functional.pad(words.long(), (0, 1), value=EOS)
    places = torch.arange(tokens.shape[1], device=words.device)
    return tokens, places <= (words != EOS).sum(1, keepdim=True)
