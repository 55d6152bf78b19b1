"""Translations of the validation pairs, with their scores and attention plots."""

import dataclasses
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
import matplotlib.backends.backend_svg  # Loaded before memory is watched.
import numpy as np
from matplotlib.figure import Figure

from models._batching import spread
from models._text.tokenizers import Tokenizer
from models._translation.config import TranslationConfig
from models._translation.data import Texts
from models._translation.lines import Cuts, LineTranslator
from models._translation.programs import Programs
from models._translation.scores import Scores, bleu_tokenizer
from train import Evaluation, Program, Run

_SCRIPT_SAMPLE = 1000
"""How many references decide how BLEU splits the text."""
_TRAINING_PAIRS = 200
"""How many are scored where nothing is held out."""
_SHOWN, _PLOTTED = 12, 3
_CELL_CHARACTERS, _LABEL_CHARACTERS = 1000, 24


def evaluation_programs(config: TranslationConfig) -> list[Program]:
    programs = Programs(_best_only(config))
    translators = map(programs.translator, config.buckets)
    return [*translators, programs.scorer(config.max_length), programs.aligner()]


def evaluate(
    config: TranslationConfig,
    tokenizers: tuple[Tokenizer, Tokenizer],
    texts: Texts,
    run: Run,
    folder: Path,
    *,
    held_out: bool,
) -> Evaluation:
    translator = LineTranslator(_best_only(config), tokenizers)
    count = min(len(texts), (config.eval_pairs if held_out else _TRAINING_PAIRS) or len(texts))

    def pairs() -> Iterator[tuple[str, str]]:
        return (texts[place * len(texts) // count] for place in range(count))

    tokenize = bleu_tokenizer(texts[index][1] for index in spread(len(texts), _SCRIPT_SAMPLE))
    scores, cuts = Scores(tokenize, lowercase=config.lowercase), Cuts()
    ranked = translator.translate(run, (line for line, _ in pairs()), cuts)
    translations = (best.text for (best,) in ranked)
    shown = set(spread(count, _SHOWN))
    rows: list[dict[str, str | Path]] = []
    plots: list[dict[str, str | Path]] = []
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "translations.txt").open("w", encoding="utf-8") as file:
        for place, (found, (line, reference)) in enumerate(zip(translations, pairs(), strict=True)):
            file.write(f"{found}\n")
            scores.add(found, reference)
            if place not in shown:
                continue
            row = {"source": line, "translation": found, "reference": reference}
            rows.append({name: _clipped(text, _CELL_CHARACTERS) for name, text in row.items()})
            if len(plots) < _PLOTTED and (attention := translator.attention(run, line)):
                path = folder / f"attention_{len(plots)}.svg"
                _plot(*attention, path)
                plots.append({"source across, translation down": path})
    loss = translator.token_loss(run, pairs())

    metrics = {name if held_out else f"train_{name}": v for name, v in scores.values().items()}
    split = "val" if held_out else "train"
    metrics |= {f"{split}_loss": loss, f"{split}_perplexity": math.exp(min(loss, 80))}
    signatures = scores.signatures()
    details = {f"{name}_signature": text for name, text in signatures.items()}
    notes = cuts.notes(config.max_length)
    return Evaluation(
        metrics,
        rows,
        tables={
            "sacreBLEU": [{"metric": n, "signature": text} for n, text in signatures.items()],
            **({"Long lines": [{"note": note} for note in notes]} if notes else {}),
            "Attention": plots,
        },
        details={
            "examples": count,
            "cut_lines": cuts.lines,
            "cut_sentences": cuts.sentences,
            **details,
        },
        best_metric="bleu" if held_out else None,
        second_metric="chrf" if held_out else None,
    )


def _best_only(config: TranslationConfig) -> TranslationConfig:
    return dataclasses.replace(config, n_best=None)


def _clipped(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters - 1]}…"


def _plot(weights: np.ndarray, source: Sequence[str], target: Sequence[str], path: Path) -> None:
    rows, columns = weights.shape
    source, target = ([_clipped(x, _LABEL_CHARACTERS) for x in side] for side in (source, target))
    figure = Figure(figsize=(1.5 + 0.2 * columns, 1.2 + 0.2 * rows), layout="constrained")
    axes = figure.add_subplot()
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set_xticks(range(columns), [*source, "EOS"], rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(rows), [*target, "EOS"], fontsize=8, parse_math=False)
    axes.xaxis.tick_top()
    # Words stay text, so the browser draws scripts that Matplotlib's own font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(path)
