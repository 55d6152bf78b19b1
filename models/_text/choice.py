"""Which tokeniser suits a text, and what a new run keeps of the one that came with its weights."""

from collections.abc import Sequence
from typing import Literal

import regex

from models._text.scripts import lacks_spaces, scripts_of
from models._text.tokenizers import UNK, Kind, Rules, Tokenizer

SAMPLE_CHARACTERS = 100_000
"""How much of a text decides its tokeniser."""
MOSTLY = 0.5
FEWEST_HELD_OUT = 20
"""Fewer examples tell nothing about a vocabulary of a script with spaces."""

_HAN_SHARE = 0.85
_UNKNOWN_CHARACTERS = 0.002
_LONGER_SPELLING = 1.6
_LETTER, _HAN = regex.compile(r"\p{L}"), regex.compile(r"\p{Han}")


def chosen_kind(
    asked: Kind | Literal["auto"], lines: Sequence[str], donor: Tokenizer | None = None
) -> Kind:
    """`auto` is the kind of a `donor` that knows this language, or else what suits the script.

    A letter of Japanese, Thai or Khmer says so little that a sentence would take too many.
    """
    if asked != "auto":
        return asked
    if donor and knows_language(donor, lines) and not leaves_one_word(donor.rules, lines):
        return donor.rules.kind
    if not lacks_spaces(lines):
        return "words"
    han, letters = (sum(len(one.findall(line)) for line in lines) for one in (_HAN, _LETTER))
    return "characters" if han >= _HAN_SHARE * letters else "sentencepiece"


def leaves_one_word(rules: Rules, lines: Sequence[str]) -> bool:
    """Whether most sentences stay whole for want of spaces, which a list of words does not."""
    if rules.spells or not lacks_spaces(lines):
        return False
    words = (sum(bool(_LETTER.search(token)) for token in rules.split(line)) for line in lines)
    return sum(count <= 1 for count in words) > MOSTLY * len(lines)


def unknown_share(tokenizer: Tokenizer, lines: Sequence[str]) -> float:
    """Of their tokens."""
    unknown = total = 0
    for ids in map(tokenizer.encode, lines):
        unknown, total = unknown + ids.count(UNK), total + len(ids)
    return unknown / max(1, total)


def knows_language(tokenizer: Tokenizer, lines: Sequence[str]) -> bool:
    """A vocabulary of Chinese characters also has the Latin letters, but knows no English."""
    if scripts_of(tokenizer.tokens).is_unspaced and not scripts_of(lines).unspaced:
        return False
    return unknown_share(tokenizer, lines) <= MOSTLY


def spells_as_well(donor: Tokenizer, own: Tokenizer, lines: Sequence[str]) -> bool:
    """SentencePiece can also spell another language of its alphabet, but in far more pieces."""
    theirs, ours = (sum(len(one.encode(line)) for line in lines) for one in (donor, own))
    lost = unknown_share(donor, lines) - unknown_share(own, lines)
    return lost <= _UNKNOWN_CHARACTERS and theirs <= _LONGER_SPELLING * ours


def merged(donor: Sequence[str], own: Sequence[str], limit: int | None = None) -> list[str]:
    """The donor's tokens and then the new ones. Over `limit`, the donor's last unused ones go."""
    needed = set(own)
    unused = [token for token in donor if token not in needed]
    dropped = set() if limit is None else set(unused[max(0, limit - len(needed)) :])
    return [token for token in dict.fromkeys([*donor, *own]) if token not in dropped]
