"""BLEU, ROUGE-L and CIDEr-D, with the choices of the COCO caption evaluation.

See Chen et al., "Microsoft COCO Captions: Data Collection and Evaluation Server", 2015.
docs/captioning.md states the definitions.
"""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

_ORDERS = (1, 2, 3, 4)
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6.0

SCORES = (*(f"bleu_{n}" for n in _ORDERS), "rouge_l", "cider")
BYTES_PER_REFERENCE_WORD = 10 * len(_ORDERS)
"""CIDEr keeps a hash of 8 bytes for each n-gram, in an array that grows ahead of its content."""

Words = Sequence[str]
Gram = tuple[str, ...]
Counts = dict[int, list[Counter[Gram]]]
"""For each n, the n-grams of one candidate and then of each of its references."""


def caption_scores(
    candidates: Sequence[Words], references: Sequence[Sequence[Words]]
) -> dict[str, float]:
    """Scores one candidate for each image against that image's references, all tokenised.

    `references` is read twice, an image at a time, so it may be lazy.
    """
    if len(candidates) != len(references):
        raise ValueError(f"{len(candidates)} candidates for {len(references)} images")
    bleu, cider, rouge_sum, cider_sum = _Bleu(), _Cider(references), 0.0, 0.0
    for index, candidate in enumerate(candidates):
        truths = references[index]
        counts = {n: [Counter(_grams(w, n)) for w in (candidate, *truths)] for n in _ORDERS}
        bleu.add(candidate, truths, counts)
        rouge_sum += _rouge_l(candidate, truths)
        cider_sum += cider.score(candidate, truths, counts)
    images = max(1, len(candidates))
    return bleu.scores() | {"rouge_l": rouge_sum / images, "cider": cider_sum / images}


class _Bleu:
    """Counts over the whole corpus. BLEU is not a mean over images."""

    def __init__(self) -> None:
        self._matched = dict.fromkeys(_ORDERS, 0)
        self._proposed = dict.fromkeys(_ORDERS, 0)
        self._reference_length = 0

    def add(self, candidate: Words, truths: Sequence[Words], counts: Counts) -> None:
        # Of two references that are equally close in length, the shorter counts.
        self._reference_length += min((abs(len(t) - len(candidate)), len(t)) for t in truths)[1]
        for n, (proposed, *allowed) in counts.items():
            self._proposed[n] += proposed.total()
            for gram, count in proposed.items():
                self._matched[n] += min(count, max(grams.get(gram, 0) for grams in allowed))

    def scores(self) -> dict[str, float]:
        length = self._proposed[1]
        brevity = math.exp(min(0.0, 1 - self._reference_length / length)) if length else 0.0
        precisions = [self._matched[n] / max(1, self._proposed[n]) for n in _ORDERS]
        return {f"bleu_{n}": brevity * math.prod(precisions[:n]) ** (1 / n) for n in _ORDERS}


class _Cider:
    """Weighs each n-gram by how few images have it in their references."""

    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        # One 64-bit hash for each image and n-gram, sorted, so that the length of a run is a
        # document frequency. A dict of the n-grams themselves takes ten times the memory.
        hashes = array("q")
        for index in range(len(references)):
            truths = references[index]
            hashes.extend({hash(g) for truth in truths for n in _ORDERS for g in _grams(truth, n)})
        self._hashes = np.frombuffer(hashes, np.int64)
        self._hashes.sort()
        self._images = len(references)

    def score(self, candidate: Words, truths: Sequence[Words], counts: Counts) -> float:
        total = 0.0
        for ours, *others in counts.values():
            idf = self._idf(set(ours).union(*others))
            norms = [math.hypot(*(c * idf[g] for g, c in each.items())) for each in (ours, *others)]
            for truth, theirs, norm in zip(truths, others, norms[1:], strict=True):
                # Clipping and the length penalty are what CIDEr-D adds to the plain cosine.
                shared = math.fsum(
                    min(ours[gram], theirs[gram]) * theirs[gram] * idf[gram] ** 2
                    for gram in ours.keys() & theirs.keys()
                )
                if shared:
                    gap = (len(candidate) - len(truth)) / _CIDER_SIGMA
                    total += math.exp(-(gap**2) / 2) * shared / (norms[0] * norm)
        return 10 * total / (len(_ORDERS) * len(truths))

    def _idf(self, grams: Iterable[Gram]) -> dict[Gram, float]:
        grams = list(grams)
        keys = np.array([hash(gram) for gram in grams], np.int64)
        frequencies = self._hashes.searchsorted(keys, "right") - self._hashes.searchsorted(keys)
        return dict(zip(grams, np.log(self._images / frequencies.clip(1)).tolist(), strict=True))


def _rouge_l(candidate: Words, truths: Sequence[Words]) -> float:
    """The best precision and the best recall may come from different references."""
    common = [_longest_common_subsequence(candidate, truth) for truth in truths]
    if not max(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(length / len(truth) for length, truth in zip(common, truths, strict=True) if truth)
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _longest_common_subsequence(a: Words, b: Words) -> int:
    row = [0] * (len(b) + 1)
    for word in a:
        above, row = row, [0]
        for j, other in enumerate(b):
            row.append(above[j] + 1 if word == other else max(above[j + 1], row[j]))
    return row[-1]


def _grams(words: Words, n: int) -> Iterable[Gram]:
    return zip(*(words[start:] for start in range(n)), strict=False)
