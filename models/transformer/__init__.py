"""The Transformer (Vaswani and others, 2017), as its Chainer implementation has it."""

from models.transformer._task import TransformerConfig

__all__ = ["TransformerConfig"]
