"""Translations of the validation pairs, with their scores and attention plots."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import matplotlib.backends.backend_svg  # Loaded before memory is watched.
import numpy as np
from matplotlib.figure import Figure

from models._batching import groups, spread
from models._translation.config import TranslationConfig
from models._translation.data import Texts, Tokenizer
from models._translation.programs import Programs, longer_side
from models._translation.scores import Scores
from train import Evaluation, Program, Run

WINDOW = 1024
"""How many sentences are in memory, and sorted into batches, at a time."""
_TRAINING_PAIRS = 200
"""How many are scored where nothing is held out."""
_SHOWN, _PLOTTED = 12, 3


def evaluation_programs(config: TranslationConfig) -> list[Program]:
    programs = Programs(config)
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
    (source, target), programs = tokenizers, Programs(config)
    indices = spread(len(texts), config.eval_pairs if held_out else _TRAINING_PAIRS)
    shown = {indices[place] for place in spread(len(indices), _SHOWN)}
    scores = Scores(config.target_lang, lowercase=config.lowercase)
    rows: list[dict[str, str | Path]] = []
    plots: list[dict[str, str | Path]] = []
    loss, tokens = 0.0, 0
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "translations.txt").open("w", encoding="utf-8") as file:
        for window in groups(indices, WINDOW):
            lines, references = zip(*(texts[index] for index in window), strict=True)
            sources = list(map(source.encode, lines))
            found = programs.translate(run, sources)
            translations = list(map(target.decode, found))
            file.writelines(f"{line}\n" for line in translations)
            scores.add(translations, references)

            pairs = zip(sources, map(target.encode, references), strict=True)
            short = [pair for pair in pairs if longer_side(pair) <= config.max_length]
            loss -= sum(programs.score(run, short, [config.max_length]))
            tokens += sum(len(ids) + 1 for _, ids in short)

            for i in (i for i, index in enumerate(window) if index in shown):
                rows.append(
                    {"source": lines[i], "translation": translations[i], "reference": references[i]}
                )
                pair = sources[i], found[i]
                if len(plots) < _PLOTTED and longer_side(pair) <= config.max_length:
                    path = folder / f"attention_{len(plots)}.svg"
                    labels = source.pieces(pair[0]), target.pieces(pair[1])
                    _plot(programs.attention(run, pair), *labels, path)
                    plots.append({"source across, translation down": path})

    metrics = {name if held_out else f"train_{name}": v for name, v in scores.values().items()}
    if tokens:
        split = "val" if held_out else "train"
        metrics[f"{split}_loss"] = loss / tokens
        metrics[f"{split}_perplexity"] = math.exp(min(loss / tokens, 80))
    signatures = scores.signatures()
    details = {f"{name}_signature": text for name, text in signatures.items()}
    return Evaluation(
        metrics,
        rows,
        tables={
            "sacreBLEU": [{"metric": n, "signature": text} for n, text in signatures.items()],
            "Attention": plots,
        },
        details={"examples": len(indices), **details},
        best_metric="bleu" if held_out else None,
    )


def _plot(weights: np.ndarray, source: Sequence[str], target: Sequence[str], path: Path) -> None:
    rows, columns = weights.shape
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
