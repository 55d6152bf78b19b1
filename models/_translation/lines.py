"""Lines of any length, translated or scored in parts that the model can take."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models._text.n_best import beams_and_results, distinct
from models._text.tokenizers import Tokenizer
from models._translation.config import TranslationConfig
from models._translation.copying import Copier
from models._translation.programs import Found, Pair, Programs, longer_side, windows
from models._translation.sentences import joined, pieces, sentences
from train import Run
from train.data import counted


@dataclass
class Cuts:
    """How many lines, and how many single sentences, were over `max_length`."""

    lines: int = 0
    sentences: int = 0

    def notes(self, max_length: int) -> list[str]:
        notes = [
            f"{counted(self.lines, 'line')} over max_length={max_length} tokens: each sentence "
            "is translated alone.",
            f"{counted(self.sentences, 'sentence')} over max_length={max_length} tokens: each is "
            "cut between clauses or words. Raise max_length to keep them whole.",
        ]
        return list(itertools.compress(notes, (self.lines, self.sentences)))


class Part(NamedTuple):
    text: str
    ids: list[int]
    stand_ins: dict[str, str]


class Translation(NamedTuple):
    """Of a line in parts, `score` is the mean of theirs, and `log_probability` the sum."""

    text: str
    score: float
    log_probability: float


class _Chain(NamedTuple):
    """A translation of a line's first parts. It links to the shorter one, so nothing is copied."""

    before: "_Chain | None" = None
    text: str = ""
    parts: int = 0
    total: float = 0.0
    log_probability: float = 0.0

    def then(self, part: Translation) -> "_Chain":
        totals = self.total + part.score, self.log_probability + part.log_probability
        return _Chain(self, part.text, self.parts + 1, *totals)

    def texts(self) -> list[str]:
        texts, link = [], self
        while link.before is not None:
            texts.append(link.text)
            link = link.before
        return texts[::-1]


class LineTranslator:
    def __init__(self, config: TranslationConfig, tokenizers: tuple[Tokenizer, Tokenizer]) -> None:
        self._source, self._target = tokenizers
        self._programs, self._max_length = Programs(config), config.max_length
        self._copier = Copier(*tokenizers) if config.copy_unknown else None
        self._n_best = config.n_best
        _, self._results = beams_and_results(config.beam_size, config.n_best)

    def parts(self, line: str, cuts: Cuts) -> Iterator[Part]:
        """The line if it fits, or else its sentences. A blank line has no parts."""
        # Every word is at least one token, so a document need not be tokenised whole.
        few_words = len(line.split(maxsplit=2 * self._max_length)) <= 2 * self._max_length
        if few_words and len((whole := self._part(line)).ids) <= self._max_length:
            yield from [whole] if whole.ids else []
            return
        cuts.lines += 1
        for sentence in sentences(line):
            texts = pieces(sentence, lambda text: len(self._part(text).ids), self._max_length)
            for number, part in enumerate(map(self._part, texts)):
                cuts.sentences += number == 1
                if part.ids:  # SentencePiece may put a space before even a single character.
                    yield part._replace(ids=part.ids[-self._max_length :])

    def translate(self, run: Run, lines: Iterable[str], cuts: Cuts) -> Iterator[list[Translation]]:
        """Each line's best translations. A long line runs on from one window into the next."""

        def marked() -> Iterator[Part | None]:
            for line in lines:
                yield from self.parts(line, cuts)
                yield None

        chains = [_Chain()]
        for window in windows(marked(), lambda part: len(part.text) if part else 0, self._results):
            found = iter(self._programs.translate(run, [part.ids for part in window if part]))
            for part in window:
                if part:
                    options = self._ranked(self._restored(part, one) for one in next(found))
                    longer = (chain.then(option) for chain in chains for option in options)
                    chains = heapq.nlargest(self._n_best or 1, longer, key=lambda c: c.total)
                else:
                    yield self._ranked(map(self._whole, chains))
                    chains = [_Chain()]

    def attention(self, run: Run, line: str) -> tuple[np.ndarray, list[str], list[str]] | None:
        """The weights, and the labels of the source and its translation, if both are short."""
        source, limit = self._source.encode(line), self._programs.aligned_length
        if not 0 < len(source) <= limit:
            return None
        if len(found := self._programs.translate(run, [source])[0][0].ids.tolist()) > limit:
            return None
        weights = self._programs.attention(run, (source, found))
        return weights, self._source.pieces(source), self._target.pieces(found)

    def token_loss(self, run: Run, pairs: Iterable[tuple[str, str]]) -> float:
        """The mean over every token of every target, with the EOS of each part."""
        loss, tokens = 0.0, 0
        parts = itertools.chain.from_iterable(itertools.starmap(self._pair_parts, pairs))
        for window in windows(parts, longer_side):
            loss -= sum(self._programs.score(run, window, [self._max_length]))
            tokens += sum(len(target) + 1 for _, target in window)
        return loss / tokens

    def _pair_parts(self, source: str, target: str) -> Iterator[Pair]:
        """A long pair goes by sentences if both sides have as many, and else in equal shares."""
        pair = self._source.encode(source), self._target.encode(target)
        pairs: Iterable[Pair] = [pair]
        if longer_side(pair) > self._max_length:
            sources, targets = list(sentences(source)), list(sentences(target))
            if len(sources) == len(targets):
                encoded = map(self._source.encode, sources), map(self._target.encode, targets)
                pairs = zip(*encoded, strict=True)
        for long in pairs:
            count = math.ceil(longer_side(long) / self._max_length)
            for n in range(count):
                a, b = (ids[n * len(ids) // count : (n + 1) * len(ids) // count] for ids in long)
                yield a, b

    def _part(self, text: str) -> Part:
        disguised, stand_ins = self._copier.disguise(text) if self._copier else (text, {})
        return Part(text, self._source.encode(disguised), stand_ins)

    def _restored(self, part: Part, found: Found) -> Translation:
        text = self._target.decode(found.ids.tolist())
        text = self._copier.restore(part.text, part.stand_ins, text) if self._copier else text
        return Translation(text, found.score, found.log_probability)

    def _whole(self, chain: _Chain) -> Translation:
        join = " ".join if self._target.rules.kind == "spaces" else joined
        text = join(filter(None, chain.texts()))
        return Translation(text, chain.total / max(1, chain.parts), chain.log_probability)

    def _ranked(self, translations: Iterable[Translation]) -> list[Translation]:
        return distinct(translations, lambda one: one.text, self._n_best)
