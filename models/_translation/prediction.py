"""A user's sentences, translated or scored: exactly one result for each, from a file or a list."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from models._given import given_text
from models._text.n_best import beam_notes
from models._text.tokenizers import Tokenizer
from models._translation.config import TranslationConfig
from models._translation.lines import Cuts, LineTranslator, Translation
from models._translation.programs import Pair, Programs, fitting, longer_side, windows
from train import InputError, Prediction, Predictor, Program, Run
from train.data import read_sentence_pairs, read_sentences

_MAX_SCORED_TOKENS = 4096

Tokenizers = tuple[Tokenizer, Tokenizer]


class _Work(NamedTuple):
    programs: list[Program]
    results: Callable[[Run], Iterator[Any]]
    notes: list[str]


def prediction(
    config: TranslationConfig, tokenizers: Tokenizers, source: Path, output: Path, *, skip_bad: bool
) -> Prediction:
    files: dict[str, Callable[[Any], str]]
    """How each file shows a result."""
    if config.score_pairs:
        work = _scoring(
            config,
            tokenizers,
            lambda notes: read_sentence_pairs(source, notes, skip_bad=skip_bad),
            lambda index: f"{source}, line {index + 1},",
        )
        files = {"scores.txt": lambda score: "" if score is None else f"{score:.4f}"}
    else:
        work = _translation(
            config, tokenizers, lambda notes: read_sentences(source, notes, skip_bad=skip_bad)
        )
        files = {"translations.txt": str}
        if config.n_best:
            files = {
                "translations.txt": lambda record: record["translation"],
                "predictions.jsonl": lambda record: json.dumps(record, ensure_ascii=False),
            }

    def write(run: Run) -> int:
        output.mkdir(parents=True, exist_ok=True)
        count = 0
        with contextlib.ExitStack() as held:
            opened = [held.enter_context((output / n).open("w", encoding="utf-8")) for n in files]
            for result in work.results(run):
                for file, shown in zip(opened, files.values(), strict=True):
                    file.write(shown(result) + "\n")
                count += 1
        return count

    return Prediction(work.programs, write, notes=work.notes, files=list(files))


def predictor(
    config: TranslationConfig, tokenizers: Tokenizers, inputs: Sequence[Any]
) -> Predictor:
    if config.score_pairs:
        pairs = [_given_pair(given, f"inputs[{n}]") for n, given in enumerate(inputs)]
        work = _scoring(config, tokenizers, lambda _: pairs, lambda index: f"inputs[{index}]")
    else:
        lines = [given_text(given, f"inputs[{n}]") for n, given in enumerate(inputs)]
        work = _translation(config, tokenizers, lambda _: lines)
    return Predictor(work.programs, lambda run: list(work.results(run)), notes=work.notes)


def _translation(
    config: TranslationConfig, tokenizers: Tokenizers, read: Callable[[list[str]], Iterable[str]]
) -> _Work:
    """`read` gives the lines anew, and adds its notes to the list that it is given."""
    translator = LineTranslator(config, tokenizers)
    buckets, cuts, notes = set(), Cuts(), beam_notes(config.beam_size, config.n_best)
    for line in read(notes):
        buckets |= {fitting(len(part.ids), config.buckets) for part in translator.parts(line, cuts)}

    def results(run: Run) -> Iterator[Any]:
        for ranked in translator.translate(run, read([]), Cuts()):
            if config.n_best:
                yield _record(ranked[0]) | {"n_best": list(map(_record, ranked))}
            else:
                yield ranked[0].text

    programs = list(map(Programs(config).translator, sorted(buckets)))
    return _Work(programs, results, notes + cuts.notes(config.max_length))


def _record(found: Translation) -> dict[str, Any]:
    return {
        "translation": found.text,
        "score": round(found.score, 4),
        "log_probability": round(found.log_probability, 4),
    }


def _scoring(
    config: TranslationConfig,
    tokenizers: Tokenizers,
    read: Callable[[list[str]], Iterable[tuple[str, str]]],
    place: Callable[[int], str],
) -> _Work:
    programs = Programs(config)
    sizes = sorted({*config.buckets, *(2**n for n in range(13) if 2**n > config.max_length)})

    def pairs(notes: list[str]) -> Iterator[Pair]:
        return ((tokenizers[0].encode(a), tokenizers[1].encode(b)) for a, b in read(notes))

    needed, notes = set(), list[str]()
    for index, pair in enumerate(pairs(notes)):
        if longer_side(pair) > _MAX_SCORED_TOKENS:
            raise InputError(f"{place(index)} is over {_MAX_SCORED_TOKENS} tokens. Split it.")
        needed |= {fitting(longer_side(pair), sizes)} if any(pair) else set()

    def results(run: Run) -> Iterator[float | None]:
        for window in windows(pairs([]), longer_side):
            scores = iter(programs.score(run, list(filter(any, window)), sizes))
            yield from (round(next(scores), 4) if any(pair) else None for pair in window)

    return _Work(list(map(programs.scorer, sorted(needed))), results, notes)


def _given_pair(given: Any, name: str) -> tuple[str, str]:
    if isinstance(given, str):
        given = given.split("\t")[:2] if given.strip() else ("", "")
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"{name} is not a pair, which score_pairs needs. Give (source, target).")
    return given_text(given[0], name).strip(), given_text(given[1], name).strip()
