"""Whether a vocabulary knows enough of the captions' words to learn from them."""

from collections.abc import Mapping

from models.captioning._examples import Words

_LEAST_SHARE = 0.5
"""Of the captions' words. Below it, the model would mostly learn to write UNK."""
_LEAST_RELATIVE_SHARE = 0.8
"""What an inherited vocabulary must cover, relative to one made from the data."""


def share(words: Words, word_counts: Mapping[str, int]) -> float:
    """The part of the captions' words, counted with repeats, that `words` knows."""
    return sum(word_counts.get(word, 0) for word in words.words) / sum(word_counts.values())


def poor_coverage(
    own: Words, inherited: Words | None, word_counts: Mapping[str, int]
) -> str | None:
    """Why training should be refused, if so. `own` is the vocabulary that the data would give."""
    own_share = share(own, word_counts)
    if inherited is None:
        if own_share >= _LEAST_SHARE:
            return None
        return (
            f"The vocabulary covers only {own_share:.1%} of the captions' words, and the rest "
            "would be learnt as UNK. Lower word_count_threshold: 0 keeps every word."
        )
    found = share(inherited, word_counts)
    least = max(_LEAST_SHARE, _LEAST_RELATIVE_SHARE * own_share)
    if found >= least or inherited.words == own.words:
        return None
    return (
        f"The vocabulary of these weights covers only {found:.1%} of the captions' words, and the "
        "others could never be learnt. Train in a new --workdir and without --init_from, which "
        "makes a vocabulary from this data."
    )
