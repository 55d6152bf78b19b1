"""How much of the captions a vocabulary and a limit on their length keep."""

from collections import Counter
from collections.abc import Mapping

from models.captioning._examples import Split, Words
from models.captioning._keys import MOST_WORDS
from train.data import counted

_LEAST_SHARE = 0.5
"""Of the captions' words. Below it, the model would mostly learn to write UNK."""
_LEAST_RELATIVE_SHARE = 0.8
"""What an inherited vocabulary must cover, relative to one made from the data."""


def count_words(split: Split) -> Counter[str]:
    return Counter(word for n in range(len(split)) for own in split.captions(n) for word in own)


def coverage_note(words: Words, counts: Mapping[str, Mapping[str, int]], *, is_new: bool) -> str:
    """`counts` has the words of each split, by the split's name."""
    shares = {split: _share(words, own) for split, own in counts.items() if own}
    parts = " and ".join(f"{share:.1%} of the {split} captions" for split, share in shares.items())
    note = f"{counted(len(words.words), 'word')} cover {parts}."
    if is_new and shares.get("training", 1) < 0.8:
        return f"{note} Lower word_count_threshold to keep more."
    if words.unknown is None and min(shares.values()) < 1:
        return f"{note} The vocabulary has no UNK, so the loss leaves the other words out."
    return note


def poor_coverage(
    own: Words, inherited: Words | None, word_counts: Mapping[str, int]
) -> str | None:
    """Why training should be refused, if so. `own` is the vocabulary that the data would give."""
    if not word_counts:
        return None
    own_share = _share(own, word_counts)
    if inherited is None:
        if own_share >= _LEAST_SHARE:
            return None
        return (
            f"The vocabulary covers only {own_share:.1%} of the captions' words, and the rest "
            "would be learnt as UNK. Lower word_count_threshold: 0 keeps every word."
        )
    found = _share(inherited, word_counts)
    least = max(_LEAST_SHARE, _LEAST_RELATIVE_SHARE * own_share)
    if found >= least or inherited.words == own.words:
        return None
    return (
        f"The vocabulary of these weights covers only {found:.1%} of the captions' words, and the "
        "others could never be learnt. Train in a new --workdir and without --init_from, which "
        "makes a vocabulary from this data."
    )


def length_notes(given: int | None, lengths: Mapping[int, int]) -> list[str]:
    """`given` is the user's `max_length`, and `lengths` counts the training captions by words."""
    longest = max(lengths, default=0)
    if given is None:
        note = f"max_length is {longest}, the words of the longest training caption."
        return [note] if 0 < longest <= MOST_WORDS else []
    if not (cut := sum(count for length, count in lengths.items() if length > given)):
        return []
    return [
        f"max_length={given} cuts {cut:,} of {counted(sum(lengths.values()), 'training caption')}. "
        f"The longest has {longest:,} words."
    ]


def too_long(given: int | None, lengths: Mapping[int, int]) -> str | None:
    """Why training should be refused, if no limit can keep the captions whole."""
    if given is not None or max(lengths, default=0) <= MOST_WORDS:
        return None
    return (
        f"The longest training caption has {max(lengths):,} words, over the limit of "
        f"{MOST_WORDS:,}. Set max_length to the number of words at which captions are cut."
    )


def _share(words: Words, word_counts: Mapping[str, int]) -> float:
    """The part of the captions' words, counted with repeats, that `words` knows."""
    return sum(word_counts.get(word, 0) for word in words.words) / sum(word_counts.values())
