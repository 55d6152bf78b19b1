"""Learns both sides' tokenisers in one pass, in memory that only `vocab_size` decides."""

import base64
import io
import zlib
from collections import Counter
from collections.abc import Iterable

from models._translation.config import TranslationConfig
from models._translation.data._tokenizers import (
    BOS,
    EOS,
    SPECIALS,
    UNK,
    PieceTokenizer,
    Rules,
    Tokenizer,
    WordTokenizer,
)
from train import InputError

_MIN_COUNTED_WORDS = 200_000
_MIN_SAMPLE_CHARACTERS = 1_000_000
_SAMPLE_CHARACTERS_PER_PIECE = 200
_SAMPLE_LINE_CHARACTERS = 1000  # SentencePiece passes over lines of more than 4,192 bytes.


def learn_tokenizers(
    pairs: Iterable[tuple[str, str]], rules: Rules, config: TranslationConfig
) -> tuple[Tokenizer, Tokenizer]:
    sides = list(zip(config.vocab_keys, config.vocab_sizes, strict=True))
    for key, size in sides:
        if size <= len(SPECIALS):
            raise InputError(f"{key} must be above {len(SPECIALS)}, the number of special ids.")
    source, target = (
        _Sample(rules, size, key) if rules.kind == "sentencepiece" else _Counts(rules, size)
        for key, size in sides
    )
    for source_text, target_text in pairs:
        source.add(source_text)
        target.add(target_text)
    return source.tokenizer(), target.tokenizer()


class _Counts:
    """Word counts. When there are too many words, the rarer half is forgotten."""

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
        return WordTokenizer(self._rules, words[: self._vocab_size - len(SPECIALS)])


class _Sample:
    """The distinct lines whose hash is under a ceiling, which falls until they fit."""

    def __init__(self, rules: Rules, vocab_size: int, key: str) -> None:
        self._rules, self._vocab_size, self._key = rules, vocab_size, key
        self._limit = max(_MIN_SAMPLE_CHARACTERS, _SAMPLE_CHARACTERS_PER_PIECE * vocab_size)
        self._lines: dict[str, int] = {}
        self._characters, self._ceiling = 0, 2.0**32

    def add(self, text: str) -> None:
        line = self._rules.normalize(text)[:_SAMPLE_LINE_CHARACTERS]
        if (rank := zlib.crc32(line.encode())) < self._ceiling and line not in self._lines:
            self._lines[line] = rank
            self._characters += len(line)
        while self._characters > self._limit:
            self._ceiling *= 0.9
            self._lines = {line: rank for line, rank in self._lines.items() if rank < self._ceiling}
            self._characters = sum(map(len, self._lines))

    def tokenizer(self) -> Tokenizer:
        import sentencepiece

        needed = len(set(" ").union(*self._lines)) + len(SPECIALS)
        if needed > self._vocab_size:
            raise InputError(
                f"SentencePiece gives each character of the text an id, and {self._vocab_size} "
                f"ids are too few. Raise {self._key} to at least {needed}."
            )
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.Train(
                sentence_iterator=iter(sorted(self._lines, key=self._lines.__getitem__)),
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
                f"SentencePiece cannot learn from this text ({error}). Set tokenizer to words."
            ) from None
        packed = base64.b64encode(zlib.compress(model.getvalue())).decode()
        return PieceTokenizer(self._rules, packed)
