import base64
import csv
import itertools
import json
import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from train import InputError
from train.common._files import write_json
from train.sweep import _plots
from train.sweep._comparison import Meaning
from train.sweep._outputs import publish
from train.sweep._results import rank
from train.sweep._state import Recipe, State, Survey
from train.sweep._terminal import print_ranking
from train.sweep._trial import Trial
from train.workdir._best import Standing
from train.workdir._workdir import Workdir


def finished(root, number, values, **metrics):
    settings = {"memory_limit": None, "devices": None}
    trial = Trial(root, f"{number:03}", values, settings, {"data": None, "steps": None})
    trial.state = State("finished", peak_bytes=2**20, limit_bytes=2**21)
    write_json(trial.workdir / "summary.json", {"format_version": 1, "loss": number, **metrics})
    if metrics:
        lines = [json.dumps({"step": step, **metrics}) + "\n" for step in (1, 2)]
        (trial.workdir / "evaluations.jsonl").write_text("".join(lines))
    return trial


@pytest.mark.parametrize(
    ("name", "metric", "direction", "order"),
    [
        ("train_accuracy", "train_accuracy", None, [2, 1, 3]),
        ("train_accuracy", None, None, []),
        ("test_bleu", None, None, []),
        ("bleu4", None, None, [2, 1, 3]),
        ("val_l1", None, None, [3, 1, 2]),
        ("val_l1", None, "max", [2, 1, 3]),
        ("accuracy", "loss", None, [1, 2, 3, 4]),
    ],
)
def test_ranking(tmp_path, name, metric, direction, order):
    scores = enumerate([0, 1, -1, math.nan], start=1)
    trials = [finished(tmp_path, number, {}, **{name: score}) for number, score in scores]
    rows = rank(trials, metric, direction, Meaning()).rows
    assert [int(row.trial.name) for row in rows if row.rank] == order


def seeded(root, scores):
    """A trial for each score of each width. A word stands for the status of one without a score."""
    trials = []
    for width, row in enumerate(scores):
        for seed, score in enumerate(row):
            values = {"width": width, "seed": seed}
            trials.append(trial := finished(root, len(trials) + 1, values, accuracy=score))
            if isinstance(score, str):
                trial.state = State(score)
    return trials


@pytest.mark.parametrize("seed", range(6))
def test_settings_rank_by_the_mean_of_the_repeats_that_have_a_score(tmp_path, seed):
    rng, direction = np.random.default_rng(seed), ("min", "max")[seed % 2]
    scores = np.where(rng.random((5, 3)) < 0.4, np.nan, rng.normal(size=(5, 3)))
    gaps = itertools.cycle(["failed", math.nan, "running"])
    trials = seeded(tmp_path, [[next(gaps) if np.isnan(x) else x for x in row] for row in scores])
    results = rank(trials, None, direction, Meaning())
    kept = {width: row[~np.isnan(row)] for width, row in enumerate(scores)}
    order = sorted((w for w in kept if len(kept[w])), key=lambda width: kept[width].mean())
    assert [s.values["width"] for s in results.ranked] == order[:: 1 if direction == "min" else -1]
    for setting in results.ranked:
        own = kept[setting.values["width"]]
        assert setting.mean == pytest.approx(own.mean())
        assert setting.std == (pytest.approx(own.std(ddof=1)) if len(own) > 1 else None)
        assert setting.rows[0].metrics["accuracy"] == getattr(own, direction)()
    assert sum(bool(row.rank) for row in results.rows) == np.isfinite(scores).sum()


def test_the_luckiest_seed_does_not_win_and_missing_seeds_are_shown(tmp_path, capsys, monkeypatch):
    scores = [[0.9, 0.1, 0.2], [0.5, 0.75, "failed"], ["pending"] * 3]
    print_ranking(results := rank(seeded(tmp_path, scores), None, None, Meaning()))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "Ranked by the mean of accuracy over seeds, highest first."
    assert lines[3:7] == [
        "1 1 0.62500 0.18 0.50000 0.75000 2 of 3 005 1 MiB",
        "2 0 0.40000 0.44 0.10000 0.90000 3 of 3 001 1 MiB",
        "2 0 of 3",
        "Rank 1 has the scores of only 2 of 3 seeds. The best setting that has all of its seeds "
        "is rank 2. The seeds of ranks 1 and 2 overlap, so their order may be chance.",
    ]

    monkeypatch.setattr(_plots, "data_url", lambda figure: figure)
    curves = _plots.plots(results)["Curves"]
    assert curves.axes[0].get_ylabel() == "accuracy"
    means = {line.get_label(): list(line.get_ydata()) for line in curves.axes[0].lines}
    assert (means["1. width=1"], means["2. width=0"]) == ([0.625] * 2, pytest.approx([0.4] * 2))

    monkeypatch.setattr("train.sweep._page.plots", lambda results: {})
    publish(tmp_path, results, {})
    first = json.loads((tmp_path / "results.json").read_text())["settings"][0]
    assert (first["count"], first["repeats"], first["trials"]) == (2, 3, ["005", "004", "006"])
    with (tmp_path / "results.csv").open(newline="") as file:
        cells = [(row["rank"], row["setting.mean"]) for row in csv.DictReader(file)]
    assert cells[:3] == [("1", "0.625"), ("1", "0.625"), ("2", "0.4")]
    assert "<td>2 of 3</td>" in (tmp_path / "index.html").read_text()


def test_after_early_stopping_every_trial_is_scored_at_its_best_weights(tmp_path):
    trials = [finished(tmp_path, n, {"width": n}, val_loss=n) for n in (1, 2)]
    for trial, best in zip(trials, (0.75, 0.5), strict=True):
        (trial.workdir / "best/1").mkdir(parents=True)
        Workdir(trial.workdir).record(Standing(1, {"val_loss": best}, 2))
    assert [s.mean for s in rank(trials, None, None, Meaning()).ranked] == [1, 2]
    write_json(trials[1].workdir / "summary.json", trials[1].summary() | {"stopped": "No gain."})
    assert [s.mean for s in rank(trials, None, None, Meaning()).ranked] == [0.5, 0.75]


def test_repeats_compare_although_the_seed_draws_the_validation_split(tmp_path):
    trials = seeded(tmp_path, [["failed", 1], [2, 3], [4, 5]])
    for trial, split in zip(trials[1:], "babcd", strict=True):
        survey = Survey({}, Recipe({}, None, 1, None, split, None), 1, "")
        trial.state = State("finished", survey=survey)
    assert [s.scores for s in rank(trials, None, None, Meaning()).ranked] == [[3, 2], [1]]


def test_the_default_metric_is_the_first_on_validation_data_or_else_the_loss(tmp_path):
    scored = finished(tmp_path, 1, {}, train_error=1, test_error=1, error=1)
    for trial, metric in ((scored, "error"), (finished(tmp_path, 2, {}), "loss")):
        results = rank([trial], None, None, Meaning())
        assert (results.metric, len(results.ranked)) == (metric, 1)


@pytest.mark.parametrize(
    ("other", "incomparable"),
    [
        ({"width": 2}, []),
        ({"language": 2}, ["loss", "bleu", "val_loss"]),
        ({"eval_pairs": 2}, ["bleu", "val_loss"]),
        ({"validation": "other"}, ["bleu", "val_loss"]),
        ({"smoothing": 2}, ["loss", "val_loss"]),
        ({"vocabulary": "other"}, ["loss", "val_loss"]),
    ],
)
def test_a_swept_key_that_changes_what_a_metric_means_is_not_ranked_across(
    tmp_path, other, incomparable
):
    trials = []
    for number, values in enumerate([other, {}, {}], start=1):
        trials.append(trial := finished(tmp_path, number, values, bleu=1, val_loss=1))
        recipe = Recipe(values, None, 1, None, values.get("validation"), None)
        survey = Survey(values, recipe, 1, values.get("vocabulary", ""))
        trial.state = State("finished", seconds=1, survey=survey)
    meaning = Meaning(["language"], subset_keys=["eval_pairs"], loss_keys=["smoothing"])
    for metric in ("loss", "bleu", "val_loss", "seconds"):
        rows = {row.trial.name: row for row in rank(trials, metric, None, meaning).rows}
        assert all(rows[name].rank for name in ("002", "003"))
        assert (not rows["001"].rank) == bool(rows["001"].unranked) == (metric in incomparable)


@pytest.mark.parametrize("name", ["results.csv", "results.json", "index.html"])
def test_only_the_sweeps_own_results_are_replaced(tmp_path, name, monkeypatch):
    monkeypatch.setattr("train.sweep._page.plots", lambda results: {})
    results = rank([finished(tmp_path, 1, {"seed": 1})], None, None, Meaning())
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"would replace .*{name}"):
        publish(tmp_path, results, {})
    (tmp_path / name).unlink()
    publish(tmp_path, results, {})
    publish(tmp_path, results, {})
    (tmp_path / name).write_bytes(annotated := (tmp_path / name).read_bytes() + b"my note")
    with pytest.raises(InputError, match="was edited"):
        publish(tmp_path, results, {})
    assert (tmp_path / name).read_bytes() == annotated


def test_values_stay_text_and_the_page_loads_nothing(tmp_path):
    values = ["<script>alert(1)</script>", "=1+1", "$\\bad$", "@x", -0.5]
    trials = [finished(tmp_path, n, {"status": v}, error=-n) for n, v in enumerate(values, start=1)]
    publish(tmp_path, rank(trials, None, "max", Meaning()), {"--data": "<script>.npz"})

    with (tmp_path / "results.csv").open(newline="") as file:
        cells = [row["config.status"] for row in csv.DictReader(file)]
    assert cells == [values[0], "'=1+1", values[2], "'@x", "-0.5"]
    stored = json.loads((tmp_path / "results.json").read_text())
    assert [trial["values"]["status"] for trial in stored["trials"]] == values

    page = (tmp_path / "index.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search(r"<script|<link|https?:|url\(", page)
    images = re.findall(r'src="data:image/svg\+xml;base64,(.*?)"', page)
    assert len(images) == page.count("src=") == 3
    for image in images:
        tags = {element.tag for element in ElementTree.fromstring(base64.b64decode(image)).iter()}
        assert not any(tag.endswith("script") for tag in tags)
