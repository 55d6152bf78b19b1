"""A user's file, translated or scored: exactly one line out for each line in."""

from collections.abc import Callable, Iterator
from pathlib import Path

from models._batching import groups
from models._translation.config import TranslationConfig
from models._translation.data import Tokenizer, read_lines, read_pairs
from models._translation.evaluation import WINDOW
from models._translation.programs import Pair, Programs, fitting, longer_side
from train import InputError, Prediction, Run

_MAX_SCORED_TOKENS = 4096


def translation(
    config: TranslationConfig,
    tokenizers: tuple[Tokenizer, Tokenizer],
    source: Path,
    output: Path,
    *,
    skip_bad: bool,
) -> Prediction:
    programs, encode = Programs(config), tokenizers[0].encode
    buckets, long, notes = set(), 0, list[str]()
    for line in read_lines(source, notes, skip_bad=skip_bad):
        parts = programs.parts(encode(line))
        buckets |= {fitting(len(part), config.buckets) for part in parts}
        long += len(parts) > 1

    def lines(run: Run) -> Iterator[str]:
        for window in groups(map(encode, read_lines(source, skip_bad=skip_bad)), WINDOW):
            yield from map(tokenizers[1].decode, programs.translate(run, window))

    note = f"Lines over max_length={config.max_length} tokens are translated in parts: {long}."
    write = _writer(lines, source, output / "translations.txt")
    return Prediction(
        list(map(programs.translator, sorted(buckets))), write, notes=notes + [note][:long]
    )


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

    def pairs(notes: list[str] | None = None) -> Iterator[Pair]:
        for a, b in read_pairs(source, notes, skip_bad=skip_bad):
            yield tokenizers[0].encode(a), tokenizers[1].encode(b)

    needed, notes = set(), list[str]()
    for number, pair in enumerate(pairs(notes), start=1):
        if longer_side(pair) > _MAX_SCORED_TOKENS:
            raise InputError(
                f"{source}, line {number}, is over {_MAX_SCORED_TOKENS} tokens. Split it."
            )
        needed |= {fitting(longer_side(pair), sizes)} if any(pair) else set()

    def lines(run: Run) -> Iterator[str]:
        for window in groups(pairs(), WINDOW):
            scores = iter(programs.score(run, list(filter(any, window)), sizes))
            yield from (f"{next(scores):.4f}" if any(pair) else "" for pair in window)

    write = _writer(lines, source, output / "scores.txt")
    return Prediction(list(map(programs.scorer, sorted(needed))), write, notes=notes)


def _writer(
    lines: Callable[[Run], Iterator[str]], source: Path, path: Path
) -> Callable[[Run], int]:
    if path.resolve() == source.resolve():
        raise InputError(f"The result would replace {source}. Choose another --output.")

    def write(run: Run) -> int:
        path.parent.mkdir(parents=True, exist_ok=True)
        count = 0
        with path.open("w", encoding="utf-8") as file:
            for line in lines(run):
                file.write(line + "\n")
                count += 1
        return count

    return write
