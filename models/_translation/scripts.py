"""Tells from a text itself whether spaces separate its words."""

from collections.abc import Iterable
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
        r"\p{Hangul}",
        rf"[[\p{{L}}\p{{M}}]--[{_UNSPACED}\p{{Hangul}}]]+",
    )
]
_CHARACTERS_READ = 500


class Scripts(NamedTuple):
    """The characters of three kinds of script, and the words of all others."""

    unspaced: int
    han: int
    hangul: int
    other_words: int

    @property
    def lacks_spaces(self) -> bool:
        """A few names in another script do not change it, either way."""
        return self.unspaced > self.other_words + self.hangul


def scripts_of(lines: Iterable[str]) -> Scripts:
    counts = [0] * len(_PATTERNS)
    for line in lines:
        for place, pattern in enumerate(_PATTERNS):
            counts[place] += len(pattern.findall(line[:_CHARACTERS_READ]))
    return Scripts(*counts)
