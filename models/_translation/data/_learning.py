"""Chooses and learns the tokenisers of both sides."""

from collections.abc import Callable, Iterable, Sequence

from models._text.choice import (
    SAMPLE_CHARACTERS,
    chosen_kind,
    knows_language,
    merged,
    spells_as_well,
)
from models._text.learning import LineSample, learner
from models._text.tokenizers import SPECIALS, Kind, ListTokenizer, Rules, Tokenizer
from models._translation.config import TranslationConfig


def learn_tokenizers(
    pairs: Callable[[], Iterable[tuple[str, str]]],
    config: TranslationConfig,
    donors: Sequence[Tokenizer | None] = (None, None),
) -> tuple[Tokenizer, Tokenizer]:
    """`donors` came with the weights that the run starts from.

    Under `auto`, words are counted while the text is sampled, so most corpora are read once.
    """
    samples = [LineSample(SAMPLE_CHARACTERS) for _ in donors]

    def learn(kinds: Sequence[Kind]) -> list[Callable[[], Tokenizer]]:
        rules = (Rules(kind, config.lowercase, config.zero_digits) for kind in kinds)
        learners = list(map(learner, rules, config.vocab_sizes, config.vocab_keys))
        for pair in pairs():
            for text, side, sample in zip(pair, learners, samples, strict=True):
                side.add(text)
                sample.add(text)
        return [side.tokenizer for side in learners]

    guessed: list[Kind] = ["words" if kind == "auto" else kind for kind in config.tokenizers]
    learnt, lines = learn(guessed), [sample.lines() for sample in samples]
    if (kinds := list(map(chosen_kind, config.tokenizers, lines, donors))) != guessed:
        learnt.clear()
        learnt = learn(kinds)
    own = (tokenizer() for tokenizer in learnt)
    source, target = map(_fitted, own, donors, lines, config.vocab_sizes)
    return source, target


def _fitted(own: Tokenizer, donor: Tokenizer | None, lines: Sequence[str], size: int) -> Tokenizer:
    """With as much of the donor's as still serves."""
    if donor is None or donor.rules != own.rules or not knows_language(donor, lines):
        return own
    if own.rules.kind == "sentencepiece":
        return donor if donor.size <= size and spells_as_well(donor, own, lines) else own
    return ListTokenizer(own.rules, merged(donor.tokens, own.tokens, size - len(SPECIALS)))
