"""Carries numbers and unknown words from a source into its translation.

The model cannot read a number that its vocabulary lacks. It gets one that it knows instead, a
stand-in, and puts that where the number belongs. The real one then takes its place.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from models._text.tokenizers import UNK, Tokenizer

_DIGITS = re.compile(r"\d+")
_GROUPED = re.compile(r"\d+(?:[.,'\s]\d+)*")
_UNKNOWN = "<unk>"
_SLOT = re.compile(rf"{_UNKNOWN}|\d+")


class _Word(NamedTuple):
    text: str
    start: int
    may_be_garbled: bool
    """Whether it replaces a number that the source does not have."""
    is_lost: bool
    """Whether it is put in even where the translation has no place for it."""


class Copier:
    def __init__(self, source: Tokenizer, target: Tokenizer) -> None:
        self._source, self._target = source, target
        self._readable, writable = set(source.numbers()), set(target.numbers())
        # A sentence about 0 or 1 of something has other grammar than one about more.
        self._known = [n for n in source.numbers() if n in writable and n not in ("0", "1")]
        self._by_length: dict[int, list[str]] = {}

    def disguise(self, text: str) -> tuple[str, dict[str, str]]:
        """The text for the model, and the number that each stand-in in it stands for."""
        text = self._source.normalize(text)
        taken, stand_ins = set(_DIGITS.findall(text)), dict[str, str]()

        def replace(found: re.Match[str]) -> str:
            word = found[0]
            if word not in stand_ins and _DIGITS.search(word) and UNK in self._source.encode(word):
                free = (known for known in self._candidates(len(word)) if known not in taken)
                if stand_in := next(free, None):
                    taken.add(stand_in)
                    stand_ins[word] = stand_in
            return stand_ins.get(word, word)

        if taken and self._known:
            text = self._source.word_pattern.sub(replace, text)
        return text, {stand_in: number for number, stand_in in stand_ins.items()}

    def restore(self, text: str, stand_ins: dict[str, str], translation: str) -> str:
        """`translation`, of the disguised `text`, with what the model could not carry over."""
        text = self._source.normalize(text)
        translation = _DIGITS.sub(lambda found: stand_ins.get(found[0], found[0]), translation)
        if _UNKNOWN not in translation and not _DIGITS.search(text):
            return translation
        missing = set(_absent_numbers(text, translation))
        if not (waiting := list(self._left_behind(text, missing))):
            return translation
        invented = set(_absent_numbers(translation, text))

        def fill(slot: re.Match[str]) -> str:
            if slot[0] == _UNKNOWN or slot[0] in invented:
                for place, word in enumerate(waiting):
                    if slot[0] == _UNKNOWN or word.may_be_garbled:
                        return waiting.pop(place).text
            return slot[0]

        translation = _SLOT.sub(fill, translation)
        for word in waiting:
            if word.is_lost:
                translation = _inserted(translation, word.text, word.start / len(text))
        return translation

    def _left_behind(self, text: str, missing: set[str]) -> Iterator[_Word]:
        """In order, what an unknown word or an invented number in the translation may stand for."""
        for found in self._source.word_pattern.finditer(text):
            word, ids = found[0], self._source.encode(found[0])
            if not _DIGITS.search(word):
                if UNK in ids:
                    yield _Word(word, found.start(), may_be_garbled=False, is_lost=False)
            elif missing.intersection(_DIGITS.findall(word)):
                # The model may rewrite a number that it knows well, as "3 pm" to "15 h".
                rare = UNK in ids or (len(ids) > 1 and word not in self._readable)
                if rare or UNK in self._target.encode(word):
                    yield _Word(word, found.start(), may_be_garbled=rare, is_lost=UNK in ids)

    def _candidates(self, length: int) -> list[str]:
        """The most alike first, so that a year stands in for a year."""
        length = min(length, 10)
        if length not in self._by_length:
            self._by_length[length] = sorted(self._known, key=lambda n: abs(len(n) - length))
        return self._by_length[length]


def _absent_numbers(text: str, other: str) -> Iterator[str]:
    """The runs of digits in `text` that `other` lacks, however each groups and writes them."""
    present = {
        _value(part)
        for group in _GROUPED.findall(other)
        for part in (group, *group.split(), *_DIGITS.findall(group))
    }
    for group in _GROUPED.findall(text):
        for part in group.split() if _value(group) not in present else ():
            if _value(part) not in present:
                yield from (run for run in _DIGITS.findall(part) if _value(run) not in present)


def _value(number: str) -> str:
    """Its digits alone, in ASCII."""
    if number.isascii() and number.isdecimal():
        return number
    return "".join(str(int(digit)) for digit in number if digit.isdecimal())


def _inserted(translation: str, word: str, share: float) -> str:
    """`word` goes about as far into the translation as it was into the source."""
    words = translation.split(" ") if translation else []
    words.insert(min(round(share * len(words)), max(0, len(words) - 1)), word)
    return " ".join(words)
