"""A CNN+LSTM image captioner, after Karpathy's neuraltalk2."""

from models.captioning._task import CaptioningConfig

__all__ = ["CaptioningConfig"]
