"""Whether a run's tokenisers suit its keys and its data well enough to train with."""

import functools
from collections.abc import Sequence

from models._batching import spread
from models._translation.config import TranslationConfig
from models._translation.data import UNK, Corpus, Texts, Tokenizer
from models._translation.scripts import scripts_of
from train import InputError

_SAMPLE_PAIRS, _SAMPLE_CHARACTERS = 2000, 1000
_UNKNOWN_WORDS, _UNKNOWN_PIECES = 0.1, 0.01
"""SentencePiece can spell any word, so its unknown tokens are letters that it can never write."""
_UNKNOWN_CLAUSES = 0.25
_SIDES = ("source", "target")
_ANEW = "train in a new --workdir without --init_from"


def unfit_to_train(
    config: TranslationConfig, corpus: Corpus, learnt_with: Sequence[int] | None, *, inherited: bool
) -> str | None:
    """The reason with its remedy, if there is one. `learnt_with` is `vocab_sizes`."""
    if inherited:
        return _ignored_keys(config, corpus, learnt_with) or _not_covered(config, corpus)
    return _clauses_as_words(config, corpus)


def _ignored_keys(
    config: TranslationConfig, corpus: Corpus, learnt_with: Sequence[int] | None
) -> str | None:
    rules = corpus.source.rules
    used: dict[str, object] = {
        "tokenizer": rules.kind,
        "lowercase": rules.lowercase,
        "zero_digits": rules.zero_digits,
    }
    asked = {key: getattr(config, key) for key in used}
    sizes = corpus.source.size, corpus.target.size
    limits = learnt_with or [max(sizes)] * 2
    for n, (side, wanted) in enumerate(zip(_SIDES, config.vocab_sizes, strict=True)):
        cut_short = learnt_with is not None and sizes[n] == limits[n]
        if sizes[n] > wanted or cut_short:  # Otherwise neither limit cuts anything off.
            key = config.vocab_keys[n] if limits[0] == limits[1] else f"{side}_vocab_size"
            asked[key], used[key] = wanted, limits[n]
    if not (ignored := [key for key in used if asked[key] != used[key]]):
        return None
    keys = " and ".join(f"{key}={asked[key]}".lower() for key in ignored)
    flags = " ".join(f"--config.{key}={used[key]}".lower() for key in ignored)
    return (
        f"The weights come with their tokenisers, so {keys} would be ignored. Pass {flags}, "
        f"or {_ANEW}."
    )


def _not_covered(config: TranslationConfig, corpus: Corpus) -> str | None:
    """Rare words are unknown to any vocabulary, so the data's own one sets the standard."""
    allowed = config.max_unknown_share
    if allowed is None:
        allowed = _UNKNOWN_PIECES if config.tokenizer == "sentencepiece" else _UNKNOWN_WORDS
    learn = functools.cache(corpus.own_tokenizers)
    tokenizers = corpus.source, corpus.target
    for side, tokenizer in enumerate(tokenizers):
        lines = _sample(corpus.everything, side)
        if (share := _unknown_share(tokenizer, lines)) <= allowed:
            continue
        try:
            own = _unknown_share(learn()[side], lines)
        except InputError:  # The keys allow no vocabulary of this data, so it sets no standard.
            own = 0.0
        if share - own > allowed:
            remedy = "Check source_lang and target_lang"
            if _unknown_share(tokenizers[1 - side], lines) - own <= allowed:
                remedy = (
                    "They were trained in the other direction, with source and target swapped. "
                    "Swap source_lang and target_lang, with --allow_changes if this is a resume"
                )
            return (
                f"The weights come with a vocabulary that does not cover this data: {share:.0%} of "
                f"the {_SIDES[side]} tokens would be <unk>, against {own:.0%} with one of its own. "
                f"{remedy}, or {_ANEW}. To accept that loss, raise "
                f"--config.max_unknown_share from {allowed:g}."
            )
    return None


def _clauses_as_words(config: TranslationConfig, corpus: Corpus) -> str | None:
    """Text without spaces gives a word vocabulary whole clauses, which hardly ever recur."""
    if config.tokenizer == "sentencepiece":
        return None
    allowed = _UNKNOWN_CLAUSES if config.max_unknown_share is None else config.max_unknown_share
    for side, tokenizer in enumerate((corpus.source, corpus.target)):
        lines = _sample(corpus.validation, side)
        share = _unknown_share(tokenizer, lines)
        if share > allowed and scripts_of(lines).lacks_spaces:
            return (
                f"The {_SIDES[side]} text is in a script without spaces between its words, and "
                f"with tokenizer={config.tokenizer}, {share:.0%} of its validation tokens would be "
                "<unk>. Pass --config.tokenizer=sentencepiece. If the text is already split into "
                f"words, raise vocab_size, or --config.max_unknown_share from {allowed:g}."
            )
    return None


def _sample(texts: Texts, side: int) -> list[str]:
    return [texts[index][side][:_SAMPLE_CHARACTERS] for index in spread(len(texts), _SAMPLE_PAIRS)]


def _unknown_share(tokenizer: Tokenizer, lines: Sequence[str]) -> float:
    unknown = total = 0
    for ids in map(tokenizer.encode, lines):
        unknown, total = unknown + ids.count(UNK), total + len(ids)
    return unknown / max(1, total)
