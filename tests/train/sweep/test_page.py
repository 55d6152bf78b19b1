import base64
import csv
import json
import math
import re
from xml.etree import ElementTree

import pytest

from train._files import write_json
from train.sweep._page import write_page
from train.sweep._results import rank, write_results
from train.sweep._trial import State, Trial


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
        ("train_accuracy", None, None, [2, 1, 3]),
        ("bleu4", None, None, [2, 1, 3]),
        ("val_l1", None, None, [3, 1, 2]),
        ("val_l1", None, "max", [2, 1, 3]),
        ("accuracy", "loss", None, [1, 2, 3, 4]),
    ],
)
def test_ranking(tmp_path, name, metric, direction, order):
    scores = enumerate([0, 1, -1, math.nan], start=1)
    trials = [finished(tmp_path, number, {}, **{name: score}) for number, score in scores]
    assert [int(row.trial.name) for row in rank(trials, metric, direction).ranked] == order


def test_values_stay_text_and_the_page_loads_nothing(tmp_path):
    values = ["<script>alert(1)</script>", "=1+1", "$\\bad$", "@x", -0.5]
    trials = [finished(tmp_path, n, {"status": v}, error=-n) for n, v in enumerate(values, start=1)]
    results = rank(trials, None, "max")
    write_results(tmp_path, results)
    write_page(tmp_path, results, {"--data": "<script>.npz"})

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
