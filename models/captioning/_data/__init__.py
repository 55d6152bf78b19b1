"""Readers for captioned images. docs/caption-data.md states their rules."""

from models.captioning._data._corpus import Captioned, Corpus
from models.captioning._data._open import open_captions
from models.captioning._data._tokenize import tokenize

__all__ = ["Captioned", "Corpus", "open_captions", "tokenize"]
