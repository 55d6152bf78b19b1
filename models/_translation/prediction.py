"""A user's file, translated or scored: exactly one line out for each line in."""

from collections.abc import Callable, Iterator
from pathlib import Path

from models._translation.config import TranslationConfig
from models._translation.data import Tokenizer
from models._translation.lines import Cuts, LineTranslator
from models._translation.programs import Pair, Programs, fitting, longer_side, windows
from train import InputError, Prediction, Program, Run
from train.data import read_sentence_pairs, read_sentences

_MAX_SCORED_TOKENS = 4096


def translation(
    config: TranslationConfig,
    tokenizers: tuple[Tokenizer, Tokenizer],
    source: Path,
    output: Path,
    *,
    skip_bad: bool,
) -> Prediction:
    translator = LineTranslator(config, tokenizers)
    buckets, cuts, notes = set(), Cuts(), list[str]()
    for line in read_sentences(source, notes, skip_bad=skip_bad):
        buckets |= {fitting(len(part.ids), config.buckets) for part in translator.parts(line, cuts)}

    def lines(run: Run) -> Iterator[str]:
        return translator.translate(run, read_sentences(source, [], skip_bad=skip_bad), Cuts())

    programs = list(map(Programs(config).translator, sorted(buckets)))
    notes += cuts.notes(config.max_length)
    return _prediction(programs, lines, output / "translations.txt", notes)


def scoring(
    config: TranslationConfig,
    tokenizers: tuple[Tokenizer, Tokenizer],
    source: Path,
    output: Path,
    *,
    skip_bad: bool,
) -> Prediction:
    programs = Programs(config)
    sizes = sorted({*config.buckets, *(2**n for n in range(13) if 2**n > config.max_length)})

    def pairs(notes: list[str]) -> Iterator[Pair]:
        for a, b in read_sentence_pairs(source, notes, skip_bad=skip_bad):
            yield tokenizers[0].encode(a), tokenizers[1].encode(b)

    needed, notes = set(), list[str]()
    for number, pair in enumerate(pairs(notes), start=1):
        if longer_side(pair) > _MAX_SCORED_TOKENS:
            raise InputError(
                f"{source}, line {number}, is over {_MAX_SCORED_TOKENS} tokens. Split it."
            )
        needed |= {fitting(longer_side(pair), sizes)} if any(pair) else set()

    def lines(run: Run) -> Iterator[str]:
        for window in windows(pairs([]), longer_side):
            scores = iter(programs.score(run, list(filter(any, window)), sizes))
            yield from (f"{next(scores):.4f}" if any(pair) else "" for pair in window)

    scorers = list(map(programs.scorer, sorted(needed)))
    return _prediction(scorers, lines, output / "scores.txt", notes)


def _prediction(
    programs: list[Program], lines: Callable[[Run], Iterator[str]], path: Path, notes: list[str]
) -> Prediction:
    def write(run: Run) -> int:
        path.parent.mkdir(parents=True, exist_ok=True)
        count = 0
        with path.open("w", encoding="utf-8") as file:
            for line in lines(run):
                file.write(line + "\n")
                count += 1
        return count

    return Prediction(programs, write, notes=notes, files=[path.name])
