"""sacreBLEU and chrF, added up a few sentences at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

from models._batching import groups

_AT_ONCE = 16


class Scores:
    """Equal to `corpus_score`, which would hold the n-grams of every reference at once."""

    def __init__(self, target_lang: str, *, lowercase: bool) -> None:
        # sacreBLEU's tokenisers for Japanese and Korean need programs of their own.
        tokenize = {"zh": "zh", "ja": "char", "ko": "char"}.get(target_lang.lower()[:2], "13a")
        self._metrics: dict[str, Any] = {
            "bleu": BLEU(lowercase=lowercase, tokenize=tokenize, force=True),
            "chrf": CHRF(lowercase=lowercase),
        }
        self._counts: dict[str, Any] = dict.fromkeys(self._metrics, 0)

    def add(self, translations: Sequence[str], references: Sequence[str]) -> None:
        for group in groups(zip(translations, references, strict=True), _AT_ONCE):
            found, wanted = zip(*group, strict=True)
            for name, metric in self._metrics.items():
                self._counts[name] += np.sum(metric._extract_corpus_statistics(found, [wanted]), 0)
            # Its tokenisers would each keep 65,536 lines, from one evaluation to the next.
            self._metrics["bleu"].tokenizer.__call__.cache_clear()
            TokenizerRegexp.__call__.cache_clear()

    def values(self) -> dict[str, float]:
        return {
            name: metric._compute_score_from_stats(self._counts[name].tolist()).score
            for name, metric in self._metrics.items()
        }

    def signatures(self) -> dict[str, str]:
        return {name: str(metric.get_signature()) for name, metric in self._metrics.items()}
