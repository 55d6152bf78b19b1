"""sacreBLEU's BLEU and chrF, added up one line at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

from models._text.scripts import scripts_of


def bleu_tokenizer(references: Iterable[str]) -> str:
    """The name of sacreBLEU's tokeniser for their script. A language code may say anything."""
    found = scripts_of(references)
    if found.unspaced + found.hangul <= found.other_words:
        return "13a"
    # sacreBLEU's tokenisers for Japanese and Korean need programs of their own.
    return "zh" if found.han > 0.9 * (found.unspaced + found.hangul) else "char"


class Scores:
    """Equal to `corpus_score`, whose tables of n-grams take some 500 bytes for each character."""

    def __init__(self, tokenize: str, *, lowercase: bool) -> None:
        self._bleu: Any = BLEU(lowercase=lowercase, tokenize=tokenize, force=True)
        self._chrf: Any = CHRF(lowercase=lowercase)
        self._bleu.num_refs = self._chrf.num_refs = 1
        self._words = np.zeros((self._bleu.max_ngram_order, 3), np.int64)
        self._characters = np.zeros((self._chrf.char_order, 3), np.int64)

    def add(self, translation: str, reference: str) -> None:
        ids: dict[str, int] = {}

        def words(text: str) -> np.ndarray:
            tokens = self._bleu._preprocess_segment(text).split()
            return np.fromiter((ids.setdefault(token, len(ids)) for token in tokens), np.int32)

        def characters(text: str) -> np.ndarray:
            text = "".join(self._chrf._preprocess_segment(text).split())
            return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)

        self._words += list(_ngrams(words(translation), words(reference), len(self._words)))
        counts = _ngrams(characters(translation), characters(reference), len(self._characters))
        # chrF leaves out an order of which the reference has no n-gram.
        self._characters += [row if row[1] else (0, 0, 0) for row in counts]
        # The tokenisers would each keep 65,536 lines, from one evaluation to the next.
        self._bleu.tokenizer.__call__.cache_clear()
        TokenizerRegexp.__call__.cache_clear()

    def values(self) -> dict[str, float]:
        found, wanted, shared = self._words.T.tolist()
        bleu = self._bleu._compute_score_from_stats([found[0], wanted[0], *shared, *found])
        chrf = self._chrf._compute_score_from_stats(self._characters.ravel().tolist())
        return {"bleu": bleu.score, "chrf": chrf.score}

    def signatures(self) -> dict[str, str]:
        return {"bleu": str(self._bleu.get_signature()), "chrf": str(self._chrf.get_signature())}


def _ngrams(found: np.ndarray, wanted: np.ndarray, orders: int) -> Iterator[tuple[int, int, int]]:
    """For each order from 1: the number of n-grams in `found`, in `wanted`, and in both."""
    tokens = np.concatenate([found, wanted])
    # An n-gram's code is the rank of its first n - 1 tokens and its last one.
    codes, base = np.zeros(len(tokens) + 1, np.int64), int(tokens.max(initial=0)) + 1
    for shift in range(orders):
        codes = codes[:-1] * base + tokens[shift:]
        distinct = np.unique(codes)
        codes = np.searchsorted(distinct, codes)
        sides = codes[: max(0, len(found) - shift)], codes[len(found) :]
        shared = np.minimum(*(np.bincount(side, minlength=len(distinct)) for side in sides))
        yield len(sides[0]), len(sides[1]), int(shared.sum())
