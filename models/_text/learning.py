"""Learns a tokeniser in one pass over a text, in memory that only `vocab_size` decides."""

import base64
import io
import zlib
from collections import Counter

from models._text.tokenizers import (
    BOS,
    EOS,
    SPECIALS,
    UNK,
    ListTokenizer,
    PieceTokenizer,
    Rules,
    Tokenizer,
)
from train import InputError

_MIN_COUNTED_WORDS = 200_000
_MIN_SAMPLE_CHARACTERS = 1_000_000
_SAMPLE_CHARACTERS_PER_PIECE = 200
_SAMPLE_LINE_CHARACTERS = 1000  # SentencePiece passes over lines of more than 4,192 bytes.
_SPELT_SHARE = 0.99
"""Of a text's characters, counted with repeats, how many SentencePiece must have ids for."""


def learner(rules: Rules, vocab_size: int, key: str) -> "_Counts | _Sample":
    """Give it each text with `add`, and then take its `tokenizer()`. `key` sets `vocab_size`."""
    if rules.kind == "sentencepiece":
        return _Sample(rules, vocab_size, key)
    if vocab_size <= len(SPECIALS):
        raise InputError(f"{key} must be above {len(SPECIALS)}, the number of special ids.")
    return _Counts(rules, vocab_size)


class _Counts:
    """Counts of words or characters. When there are too many, the rarer half is forgotten."""

    def __init__(self, rules: Rules, vocab_size: int) -> None:
        self._rules, self._vocab_size, self._counts = rules, vocab_size, Counter[str]()
        self._limit = max(_MIN_COUNTED_WORDS, 5 * vocab_size)

    def add(self, text: str) -> None:
        self._counts.update(self._rules.split(text))
        if len(self._counts) > self._limit:
            self._counts = Counter(dict(self._counts.most_common(self._limit // 2)))

    def tokenizer(self) -> Tokenizer:
        del self._counts[SPECIALS[UNK]]
        words = sorted(self._counts, key=lambda word: (-self._counts[word], word))
        return ListTokenizer(self._rules, words[: self._vocab_size - len(SPECIALS)])


class LineSample:
    """The distinct lines whose hash is under a ceiling, which falls until they fit."""

    def __init__(self, characters: int) -> None:
        self._limit = characters
        self._lines: dict[str, int] = {}
        self._characters, self._ceiling = 0, 2.0**32

    def add(self, text: str) -> None:
        line = text[:_SAMPLE_LINE_CHARACTERS]
        if (rank := zlib.crc32(line.encode())) < self._ceiling and line not in self._lines:
            self._lines[line] = rank
            self._characters += len(line)
        while self._characters > self._limit:
            self._ceiling *= 0.9
            self._lines = {line: rank for line, rank in self._lines.items() if rank < self._ceiling}
            self._characters = sum(map(len, self._lines))

    def lines(self) -> list[str]:
        return sorted(self._lines, key=self._lines.__getitem__)


class _Sample:
    """The lines that SentencePiece learns from."""

    def __init__(self, rules: Rules, vocab_size: int, key: str) -> None:
        self._rules, self._vocab_size, self._key = rules, vocab_size, key
        limit = max(_MIN_SAMPLE_CHARACTERS, _SAMPLE_CHARACTERS_PER_PIECE * vocab_size)
        self._sample = LineSample(limit)

    def add(self, text: str) -> None:
        self._sample.add(self._rules.normalize(text))

    def tokenizer(self) -> Tokenizer:
        import sentencepiece

        lines = self._without_rare_characters(self._sample.lines())
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.Train(
                sentence_iterator=iter(lines),
                model_writer=model,
                vocab_size=self._vocab_size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                normalization_rule_name="identity",  # NFKC would rewrite … and no-break spaces.
                eos_id=EOS,
                unk_id=UNK,
                bos_id=BOS,
                num_threads=1,  # The order of its sums, and so the model, depends on this.
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"SentencePiece cannot learn from this text ({error}). Choose another tokenizer."
            ) from None
        packed = base64.b64encode(zlib.compress(model.getvalue())).decode()
        return PieceTokenizer(self._rules, packed)

    def _without_rare_characters(self, lines: list[str]) -> list[str]:
        """Each character needs an id, and Chinese may have more than a small vocabulary holds."""
        counts = Counter(character for line in lines for character in line if character != " ")
        fixed = len(SPECIALS) + 1  # With the space.
        rare = sorted(counts, key=lambda c: (-counts[c], c))[max(0, self._vocab_size - fixed) :]
        if sum(counts[character] for character in rare) > (1 - _SPELT_SHARE) * counts.total():
            raise InputError(
                f"SentencePiece gives each character of the text an id, and {self._vocab_size} "
                f"ids are too few. Raise {self._key} to at least {len(counts) + fixed}."
            )
        blanks = dict.fromkeys(map(ord, rare), " ")
        return [line.translate(blanks) for line in lines]
