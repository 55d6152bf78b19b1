"""Text to ids and back, by whole words, by characters or by SentencePiece."""

import base64
import functools
import re
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import pydantic

from train import InputError

EOS, UNK, BOS = 0, 1, 2
SPECIALS = ("</s>", "<unk>", "<s>")

Kind = Literal["words", "spaces", "characters", "sentencepiece"]

_FORMAT_VERSION = 1
_JOINER = "\N{HALFWIDTH BLACK SQUARE}"
"""On the side of a punctuation mark where the text had no space."""
_SPACE_PIECE = "\N{LOWER ONE EIGHTH BLOCK}"
_DIGIT = re.compile(r"\d")
_BREAKING_SPACE = re.compile(r"[^\S\u00a0\u2007\u202f]+")


@dataclass(frozen=True)
class Rules:
    """What happens to a text before its vocabulary is consulted."""

    kind: Kind
    lowercase: bool
    zero_digits: bool

    @property
    def spells(self) -> bool:
        """Whether it can write any word whose characters it knows."""
        return self.kind in ("characters", "sentencepiece")

    def normalize(self, text: str) -> str:
        return _BREAKING_SPACE.sub(" ", self._fold(text)).strip()

    def split(self, text: str) -> list[str]:
        """Into words or characters. SentencePiece needs its model for that."""
        if self.kind == "characters":
            return list(self.normalize(text).replace(" ", _SPACE_PIECE))
        text = self._fold(text)
        return (_punctuation().sub(_set_apart, text) if self.kind == "words" else text).split()

    def _fold(self, text: str) -> str:
        text = text.lower() if self.lowercase else text
        return _DIGIT.sub("0", text) if self.zero_digits else text


class Tokenizer(ABC):
    """Ids at or above `size`, which a wider output layer can give, are read as UNK."""

    def __init__(self, rules: Rules, pieces: Sequence[str]) -> None:
        self.rules, self._pieces = rules, pieces
        self.tokens = pieces[len(SPECIALS) :]
        self.size = len(pieces)
        # Readers compose accents, but a stored vocabulary may have only decomposed ones.
        self._decomposed = all(unicodedata.is_normalized("NFD", piece) for piece in pieces) and any(
            not unicodedata.is_normalized("NFC", piece) for piece in pieces
        )

    @functools.cached_property
    def word_pattern(self) -> re.Pattern[str]:
        """Matches what would be copied whole if the vocabulary lacked it, such as a number."""
        if self.rules.spells:
            known = re.escape("".join(sorted(set(" ").union(*self.tokens))))
            return re.compile(rf"\d+|[^\d{known}]+")
        return re.compile(rf"[{_letters()}]+|\S" if self.rules.kind == "words" else r"\S+")

    def normalize(self, text: str) -> str:
        """`text` with the case and digits that `decode` gives, as a reference needs them."""
        return self.rules.normalize(text)

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """Its tokens, whether or not the vocabulary has them."""

    def join(self, tokens: Sequence[str]) -> str:
        """Plain text on one line."""
        if self.rules.spells:
            text = "".join(tokens).replace(_SPACE_PIECE, " ")
        else:
            text = _attached(tokens) if self.rules.kind == "words" else " ".join(tokens)
        text = unicodedata.normalize("NFC", text) if self._decomposed else text
        return _BREAKING_SPACE.sub(" ", text).strip()

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """No special id but UNK."""

    def decode(self, ids: Sequence[int]) -> str:
        """Plain text on one line, without EOS and BOS."""
        return self.join(self.pieces([id_ for id_ in ids if id_ not in (EOS, BOS)]))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """One label for each id."""
        return [self._pieces[id_ if 0 <= id_ < self.size else UNK] for id_ in ids]

    def labels(self) -> list[int | str]:
        """What each id stands for. A special id is its number, since a word may look like it."""
        return [*range(len(SPECIALS)), *self.tokens]

    def numbers(self) -> list[str]:
        """Those that are one token, the most frequent first."""
        plain = (piece.removeprefix(_SPACE_PIECE) for piece in self._pieces)
        return list(dict.fromkeys(filter(str.isdecimal, plain)))

    def to_json(self) -> Any:
        return {"format_version": _FORMAT_VERSION, **asdict(self.rules), **self._vocabulary()}

    def _as_learnt(self, text: str) -> str:
        return unicodedata.normalize("NFD", text) if self._decomposed else text

    @abstractmethod
    def _vocabulary(self) -> dict[str, Any]: ...


class ListTokenizer(Tokenizer):
    """Its vocabulary is a list of words or of characters."""

    def __init__(self, rules: Rules, words: Sequence[str]) -> None:
        super().__init__(rules, [*SPECIALS, *words])
        self._ids = {word: id_ for id_, word in enumerate(words, len(SPECIALS))}
        if len(self._ids) != len(words):
            raise ValueError("a word is listed twice")

    def split(self, text: str) -> list[str]:
        return self.rules.split(self._as_learnt(text))

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(word, UNK) for word in self.split(text)]

    def _vocabulary(self) -> dict[str, Any]:
        return {"words": list(self._ids)}


class PieceTokenizer(Tokenizer):
    def __init__(self, rules: Rules, model: str) -> None:
        """`model` is SentencePiece's, in zlib for its checksum and then in Base64."""
        import sentencepiece

        self._model, self._processor = model, sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(zlib.decompress(base64.b64decode(model)))
        size = self._processor.GetPieceSize()
        super().__init__(rules, [self._processor.IdToPiece(id_) for id_ in range(size)])

    def split(self, text: str) -> list[str]:
        return self._processor.EncodeAsPieces(self.normalize(self._as_learnt(text)))

    def encode(self, text: str) -> list[int]:
        return self._processor.EncodeAsIds(self.normalize(self._as_learnt(text)))

    def _vocabulary(self) -> dict[str, Any]:
        return {"model": self._model}


def tokenizer_from_json(value: Any) -> Tokenizer:
    try:
        if (version := value["format_version"]) != _FORMAT_VERSION:
            raise InputError(f"The run's tokeniser has format version {version}. Upgrade snugfit.")
        rules = pydantic.TypeAdapter(Rules).validate_python(value)
        if rules.kind == "sentencepiece":
            return PieceTokenizer(rules, value["model"])
        return ListTokenizer(rules, pydantic.TypeAdapter(list[str]).validate_python(value["words"]))
    except (LookupError, TypeError, ValueError, RuntimeError, OSError, zlib.error) as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(
            f"The run's tokeniser is damaged ({reason}). Restore the run's files, or train again."
        ) from None


@functools.cache
def _letters() -> str:
    # `\w` lacks accents and vowel signs that are characters of their own, and zero-width joiners.
    marks = "".join(c for c in map(chr, range(2**16)) if unicodedata.category(c)[0] == "M")
    return rf"\w{marks}\u200c\u200d{_JOINER}"


@functools.cache
def _punctuation() -> re.Pattern[str]:
    """One character that is neither space nor part of a word. Group 1 is a letter after it."""
    return re.compile(rf"[^\s{_letters()}](?=([{_letters()}])?)")


def _attached(tokens: Sequence[str]) -> str:
    """Undoes `_set_apart`."""
    parts, joined = [], True
    for token in tokens:
        mark = token.strip(_JOINER)
        before = after = False
        if _punctuation().fullmatch(mark):
            before, after, token = token[0] == _JOINER, token[-1] == _JOINER, mark
        parts.append(token if joined or before else f" {token}")
        joined = after
    return "".join(parts)


def _set_apart(mark: re.Match[str]) -> str:
    """The joiners go on the punctuation, so that a word has one id wherever it stands."""
    before = mark.start() > 0 and not mark.string[mark.start() - 1].isspace()
    return f" {_JOINER * before}{mark[0]}{_JOINER * bool(mark[1])} "
