"""Cuts a long line where that does the least harm, in any script, and joins the translations."""

import bisect
import functools
import itertools
import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence

import regex

# An opening quotation mark after a stop closes a German quotation, but opens a Chinese one.
_CLOSERS = r"""(?:[\p{Pe}\p{Pf}"']|\p{Pi}(?=\s)|\s\u00bb(?=\s|$))*+"""
_WEAK_STOP = r"[.!?\u2026]"
"""These also occur inside numbers and addresses, so they need a space after them."""
_STOP = r"[\p{Sentence_Terminal}\u2026\u037e\u0f0d\u0f0e]"  # With the Greek and Tibetan ones.
_WIDE = r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\u30fc\uff01-\uff65]"
_ENDING = regex.compile(rf"(?P<stops>{_STOP}++(?:\s[\u0f0d\u0f0e]++)?){_CLOSERS}\s*+")
_ABBREVIATION = regex.compile(
    r"""(?rx)(?:
        (?<![\w'\u2019])(?:
            \p{Cased_Letter} | [B-DF-HJ-NP-TV-XZb-df-hj-np-tv-xz][b-df-hj-np-tv-xz]{1,3}
            | \p{Cased_Letter}\.\p{Cased_Letter}{1,2}
            | (?i:prof|mme|mlle|sra|srta|dra|rev|gov|capt|col|fig|vol|approx|etc|usw|ca)
            | (?i:am|im|vom|zum|zur|der|die|das|dem|den|des)\s\d{1,2}  # German ordinals.
        ) | ^\s*\d{1,2}  # The number of an item in a list.
    )\Z"""
)
_LONGEST_ABBREVIATION = 12

_SOUTHEAST_ASIAN = r"\p{Line_Break=Complex_Context}"
_INSIDE = [
    regex.compile(pattern)
    for pattern in (
        # Thai and Lao have no stops, and put spaces between sentences and clauses.
        rf"[;:!?\u061b\u0387]{_CLOSERS}\s+|[\uff1a\uff1b]|\u2014\s*|\s[-\u2013]\s+"
        rf"|(?<={_SOUTHEAST_ASIAN})\s+(?={_SOUTHEAST_ASIAN})",
        rf"(?!\.)\p{{Terminal_Punctuation}}{_CLOSERS}(?:\s+|(?<![\x00-\x7f])(?!\d))"
        rf"|\p{{Pe}}\s+|\s(?=\p{{Ps}})",
        # Not inside "10 000", nor at a no-break space.
        r"(?<!\d)[^\S\u00a0\u2007\u202f]++|[^\S\u00a0\u2007\u202f]++(?!\d{3}\b)|[\u200b\u0f0b]",
        r"\s+|\p{P}(?!\d)",
        r"\d+(?:[.,]\d+)*|\X",
        r"(?s).",
    )
]
"""Each match ends at a place to cut. Clauses come first, then commas, words and characters."""
_ENDS_WIDE = regex.compile(rf"(?r){_WIDE}[\p{{Pe}}\p{{Pf}}]*\Z")


def sentences(line: str) -> Iterator[str]:
    start, has_capitals = 0, regex.search(r"\p{Lu}", line) is not None
    for ending in _ENDING.finditer(line):
        before = line[max(start, ending.start() - _LONGEST_ABBREVIATION) : ending.start()]
        following = line[ending.end() : ending.end() + 1]
        if following and _ends_sentence(before, ending, following, has_capitals):
            yield line[start : ending.end()].strip()
            start = ending.end()
    if rest := line[start:].strip():
        yield rest


def _ends_sentence(before: str, ending: regex.Match, following: str, has_capitals: bool) -> bool:
    stops = ending["stops"]
    if not before.strip() or following in ",;:\u3001\uff0c":
        return False
    if not regex.fullmatch(f"{_WEAK_STOP}+", stops):
        return not (stops == "\uff0e" and following.isdecimal())  # A wide decimal point.
    if not ending[0][-1].isspace():
        return bool(regex.match(f"{_WIDE}{{2}}", before[-1] + following))
    if stops == "." and _ABBREVIATION.search(before):
        return False
    # A stop that stands apart is in tokenised text, where abbreviations keep theirs.
    return not (has_capitals and following.islower()) or before[-1].isspace()


def pieces(sentence: str, count_tokens: Callable[[str], int], max_tokens: int) -> Iterator[str]:
    """A sentence in pieces of similar length that fit. One character is never cut."""

    @functools.cache
    def places(rank: int) -> Sequence[int]:
        return array("i", (match.end() for match in _INSIDE[rank].finditer(sentence)))

    spans = [(0, len(sentence))]
    while spans:
        start, stop = spans.pop()
        text = sentence[start:stop].strip()
        words = len(text.split())
        tokens = words if words > 2 * max_tokens else count_tokens(text)  # That saves tokenising.
        if tokens <= max_tokens or len(text) == 1:
            yield from [text] if text else []
            continue
        count = math.ceil(tokens / max_tokens)
        ideal = start + (stop - start) * (count // 2) / count
        for found in map(places, range(len(_INSIDE))):
            after = bisect.bisect(found, ideal)
            if near := [at for at in found[max(0, after - 1) : after + 1] if start < at < stop]:
                cut = min(near, key=lambda at: abs(at - ideal))
                spans += [(cut, stop), (start, cut)]
                break


def joined(parts: Iterable[str]) -> str:
    """With a space between them, except after Chinese or Japanese."""
    pairs = itertools.pairwise(["", *filter(None, parts)])
    return "".join(b if not a or _ENDS_WIDE.search(a) else f" {b}" for a, b in pairs)
