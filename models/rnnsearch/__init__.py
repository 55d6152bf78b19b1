"""RNNsearch (Bahdanau, Cho and Bengio, 2015), as GroundHog has it."""

from models.rnnsearch._task import RNNsearchConfig

__all__ = ["RNNsearchConfig"]
