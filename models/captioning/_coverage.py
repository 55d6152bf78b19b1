"""How much of the captions a vocabulary and a limit on their length keep."""

from collections.abc import Mapping, Sequence

from models._text.choice import FEWEST_HELD_OUT, leaves_one_word
from models._text.scripts import lacks_spaces
from models.captioning._keys import MOST_WORDS, CaptioningKeys
from models.captioning._split import Split, sample_captions
from models.captioning._words import UNKNOWN, Words
from train.data import counted

_LEAST_SHARE = 0.5
"""Of the captions' words. Below it, the model would mostly learn to write UNK."""
_LEAST_RELATIVE_SHARE = 0.8
"""What an inherited vocabulary must cover, relative to one made from the data."""
_SPELL = "--config.tokenizer=characters or --config.tokenizer=sentencepiece"
_ANEW = "train in a new --workdir, where --init_from fits the vocabulary to the data"


def coverage_note(words: Words, counts: Mapping[str, Mapping[str, int]], *, is_new: bool) -> str:
    """`counts` has the tokens of each split, by the split's name."""
    shares = {split: _share(words.words, own) for split, own in counts.items() if own}
    parts = " and ".join(f"{share:.1%} of the {split} captions" for split, share in shares.items())
    note = f"{counted(len(words.words), words.noun)} cover {parts or 'no captions'}."
    if is_new and shares.get("training", 1) < 0.8:
        return f"{note} Lower word_count_threshold to keep more."
    if words.unknown is None and min(shares.values(), default=1) < 1:
        return f"{note} The vocabulary has no UNK, so the loss leaves the other {words.noun}s out."
    return note


def unfit_new(
    words: Words, counts: Mapping[str, Mapping[str, int]], splits: Mapping[str, Split]
) -> str | None:
    """Why training with a vocabulary that was made for this data should be refused, if so."""
    if leaves_one_word(words.tokenizer().rules, lines := sample_captions(splits["train"])):
        return (
            "The captions have no spaces between their words, so with tokenizer=words most would "
            f"be one word. Pass {_SPELL}."
        )
    judged = {"training": f"Lower word_count_threshold: 0 keeps every {words.noun}."}
    if len(splits["validation"]) >= FEWEST_HELD_OUT or (not words.speller and lacks_spaces(lines)):
        judged["validation"] = "Add captions, or lower word_count_threshold."
    for split, remedy in judged.items():
        if counts[split] and (share := _share(words.words, counts[split])) < _LEAST_SHARE:
            spell = "" if words.speller else f" Or pass {_SPELL}."
            return (
                f"The vocabulary covers only {share:.1%} of the {split} captions' {words.noun}s, "
                f"and the rest would be UNK. {remedy}{spell}"
            )
    return None


def unfit_inherited(
    config: CaptioningKeys, words: Words, counts: Mapping[str, int], listed: Sequence[str] | None
) -> str | None:
    """Why a run should not go on with its vocabulary, if so. `listed` is the source's own."""
    if config.tokenizer not in ("auto", words.kind):
        return (
            f"The weights come with their vocabulary, so tokenizer={config.tokenizer} would be "
            f"ignored. Pass --config.tokenizer={words.kind}, or {_ANEW}."
        )
    if not counts:
        return None
    own = [token for token, count in counts.items() if count > config.word_count_threshold]
    own = list(listed) if listed and not words.speller else own
    found = _share(words.words, counts)
    least = max(_LEAST_SHARE, _LEAST_RELATIVE_SHARE * _share(own, counts))
    if found >= least or words.words in (own, [*own, UNKNOWN]):
        return None
    return (
        f"The vocabulary of these weights covers only {found:.1%} of the captions' {words.noun}s, "
        f"and the others could never be learnt. Use the run's own data, or {_ANEW}."
    )


def length_notes(given: int | None, lengths: Mapping[int, int], noun: str) -> list[str]:
    """`given` is the user's `max_length`, and `lengths` counts the training captions by tokens."""
    longest = max(lengths, default=0)
    if given is None:
        note = f"max_length is {longest}, the {noun}s of the longest training caption."
        return [note] if 0 < longest <= MOST_WORDS else []
    if not (cut := sum(count for length, count in lengths.items() if length > given)):
        return []
    return [
        f"max_length={given} cuts {cut:,} of {counted(sum(lengths.values()), 'training caption')}. "
        f"The longest has {longest:,} {noun}s."
    ]


def too_long(given: int | None, lengths: Mapping[int, int], noun: str) -> str | None:
    """Why training should be refused, if no limit can keep the captions whole."""
    if given is not None or max(lengths, default=0) <= MOST_WORDS:
        return None
    return (
        f"The longest training caption has {max(lengths):,} {noun}s, over the limit of "
        f"{MOST_WORDS:,}. Set max_length to the number of {noun}s at which captions are cut."
    )


def _share(known: Sequence[str], counts: Mapping[str, int]) -> float:
    """The part of the captions' tokens, counted with repeats, that is `known`."""
    return sum(counts.get(token, 0) for token in known) / sum(counts.values())
