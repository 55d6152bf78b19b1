"""Tells from a text itself whether spaces separate its words."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

# Complex_Context is Unicode's class for Thai, Lao, Khmer, Burmese and the Tai scripts.
_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Bopomofo}\p{Yi}\p{Tangut}\p{Tibetan}\p{Javanese}"
    r"\p{Balinese}\p{Line_Break=Complex_Context}"
)
_PATTERNS = [
    regex.compile(pattern, regex.VERSION1)
    for pattern in (
        rf"[{_UNSPACED}]",
        r"\p{Han}",
        r"[\p{Hiragana}\p{Katakana}\u30fc]",
        r"\p{Hangul}",
        rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}\p{{Hangul}}]]+",
        rf"[{_UNSPACED}]\s+(?=[{_UNSPACED}])",
    )
]
_UNSPACED_CHARACTER = regex.compile(rf"(?=[{_UNSPACED}])\X")
_CHARACTERS_READ = 500
_WIDE_PER_GAP, _LETTERS_PER_GAP = 4, 9
"""Chinese and Japanese words have about two characters, and Thai and Khmer ones about five."""
_UNSPACED_LINES = 0.1
_LONGEST_WORD = 24


class Scripts(NamedTuple):
    """The characters of four kinds of script, and the words of all others."""

    unspaced: int
    han: int
    kana: int
    hangul: int
    other_words: int
    gaps: int
    """The spaces that stand between two `unspaced` characters."""

    @property
    def is_unspaced(self) -> bool:
        """A few names in another script do not change it, either way."""
        return self.unspaced > self.other_words + self.hangul

    @property
    def is_segmented(self) -> bool:
        """Whether a script without spaces has been split into words, as by jieba or MeCab."""
        wide = self.han + self.kana
        return 0 < wide / _WIDE_PER_GAP + (self.unspaced - wide) / _LETTERS_PER_GAP <= self.gaps


def scripts_of(lines: Iterable[str]) -> Scripts:
    counts = [0] * len(_PATTERNS)
    for line in lines:
        for place, pattern in enumerate(_PATTERNS):
            counts[place] += len(pattern.findall(line[:_CHARACTERS_READ]))
    return Scripts(*counts)


def lacks_spaces(lines: Sequence[str]) -> bool:
    """Whether splitting at spaces leaves whole clauses in a good part of the lines.

    That also holds where most lines are one long string in any script, such as DNA.
    """
    if 2 * sum(len(line) > _LONGEST_WORD and len(line.split()) == 1 for line in lines) > len(lines):
        return True
    unspaced = sum(scripts_of([line]).is_unspaced for line in lines if not line.isascii())
    return unspaced > _UNSPACED_LINES * len(lines) and not scripts_of(lines).is_segmented


def segmented(text: str) -> list[str]:
    """Its words, where each character of a script without spaces is one, with its marks."""
    return (text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \g<0> ", text)).split()
