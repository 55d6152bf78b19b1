"""Whether a run's tokenisers suit its keys and its data well enough to train with."""

import functools
from collections.abc import Sequence

from models._batching import spread
from models._text.choice import FEWEST_HELD_OUT, MOSTLY, leaves_one_word, unknown_share
from models._text.scripts import lacks_spaces
from models._translation.config import TranslationConfig
from models._translation.data import Corpus, Texts
from train import InputError

_SAMPLE_PAIRS, _SAMPLE_CHARACTERS = 2000, 1000
_UNKNOWN_WORDS, _UNKNOWN_PIECES = 0.1, 0.01
"""Where a tokeniser spells its words, unknown tokens are letters that it can never write."""
_UNKNOWN_CLAUSES = 0.25
_SIDES = ("source", "target")
_ANEW = "train in a new --workdir, where --init_from fits a built-in network's vocabulary"


def unfit_to_train(
    config: TranslationConfig, corpus: Corpus, learnt_with: Sequence[int] | None, *, inherited: bool
) -> str | None:
    """The reason with its remedy, if there is one. `learnt_with` is `vocab_sizes`."""
    if inherited:
        return _ignored_keys(config, corpus, learnt_with) or _not_covered(config, corpus)
    return _unsuited(config, corpus, 0) or _unsuited(config, corpus, 1)


def _ignored_keys(
    config: TranslationConfig, corpus: Corpus, learnt_with: Sequence[int] | None
) -> str | None:
    rules = corpus.source.rules
    used: dict[str, object] = {"lowercase": rules.lowercase, "zero_digits": rules.zero_digits}
    asked = {key: getattr(config, key) for key in used}
    kinds = rules.kind, corpus.target.rules.kind
    for side, kind, chosen in zip(_SIDES, kinds, config.tokenizers, strict=True):
        if chosen not in ("auto", kind):
            key = f"{side}_tokenizer"
            key = key if getattr(config, key) or kinds[0] != kinds[1] else "tokenizer"
            asked[key], used[key] = chosen, kind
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
    learn = functools.cache(corpus.own_tokenizers)
    tokenizers = corpus.source, corpus.target
    for side, tokenizer in enumerate(tokenizers):
        allowed = config.max_unknown_share
        if allowed is None:
            allowed = _UNKNOWN_PIECES if tokenizer.rules.spells else _UNKNOWN_WORDS
        lines = _sample(corpus.everything, side)
        if (share := unknown_share(tokenizer, lines)) <= allowed:
            continue
        try:
            own = unknown_share(learn()[side], lines)
        except InputError:  # The keys allow no vocabulary of this data, so it sets no standard.
            own = 0.0
        if share - own > allowed:
            remedy = "Check source_lang and target_lang"
            if unknown_share(tokenizers[1 - side], lines) - own <= allowed:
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


def _unsuited(config: TranslationConfig, corpus: Corpus, side: int) -> str | None:
    """Why a tokeniser that was learnt from this data could not train on it."""
    tokenizer, name = (corpus.source, corpus.target)[side], _SIDES[side]
    rules, lines = tokenizer.rules, _sample(corpus.train.texts(), side)
    spell = f"--config.{name}_tokenizer=sentencepiece or --config.{name}_tokenizer=characters"
    if leaves_one_word(rules, lines):
        return (
            f"The {name} text has no spaces between its words, so with tokenizer={rules.kind} most "
            f"sentences would be one word. Pass {spell}."
        )
    # Text without spaces gives a word vocabulary whole clauses, which hardly ever recur.
    clauses = not rules.spells and lacks_spaces(lines)
    if (allowed := config.max_unknown_share) is None:
        allowed = _UNKNOWN_CLAUSES if clauses else MOSTLY
    splits = {"training": lines}
    if clauses or len(corpus.validation) >= FEWEST_HELD_OUT:
        splits["validation"] = _sample(corpus.validation, side)
    for split, texts in splits.items():
        if (share := unknown_share(tokenizer, texts)) > allowed:
            remedies = [f"pass {spell}"] * (not rules.spells)
            remedies += [f"raise {config.vocab_keys[side]}"] * (
                tokenizer.size == config.vocab_sizes[side]
            )
            return (
                f"With tokenizer={rules.kind}, {share:.0%} of the {name} tokens in the {split} "
                f"split would be <unk>. {', or '.join(remedies or ['add data']).capitalize()}. To "
                f"accept that loss, raise --config.max_unknown_share from {allowed:g}."
            )
    return None


def _sample(texts: Texts, side: int) -> list[str]:
    return [texts[index][side][:_SAMPLE_CHARACTERS] for index in spread(len(texts), _SAMPLE_PAIRS)]
