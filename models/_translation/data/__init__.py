"""Pairs of sentences as ids, in a store. docs/translation.md states the rules."""

from models._translation.data._corpus import Corpus, open_corpus
from models._translation.data._store import Pairs, Texts

__all__ = ["Corpus", "Pairs", "Texts", "open_corpus"]
