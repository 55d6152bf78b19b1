"""The full report of a user's model that marks no sites."""

import contextlib
import dataclasses
import html.parser
import io
import itertools
import json
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import train
from snugfit._sources import short_path
from snugfit._time_limit import _OutOfTime
from snugfit.machine import Devices
from tests.support import ROOT, planning_for
from tests.tasks import plain
from train.advice._jobs import Jobs
from train.advice._largest import largest_that_fits
from train.advice._sizes import example_sizes
from train.cli import main
from train.common._sizes import GIB, MIB
from train.reports._subject import Subject

SOURCE = ROOT / "tests/tasks/plain.py"
LINE = next(n for n, line in enumerate(SOURCE.read_text().split("\n"), 1) if "products =" in line)


def run(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return main(["report", *words]), output.getvalue()


@pytest.fixture(scope="module", autouse=True)
def short_searches():
    with (
        mock.patch.multiple("train.advice._advice", _OTHER_PLANS=3, _OTHER_SIZES=0),
        mock.patch.multiple("train.advice._jobs", _MOST_GROWTH=2, _LEAST_BOUND=0),
    ):
        yield


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    """A model with batch norm that cannot fit, in a file with a hostile name."""
    folder = tmp_path_factory.mktemp("report")
    file = shutil.copy(SOURCE, folder / "<script>[red].py")
    words = [
        f"--config={file}",
        "--config.batch_norm=true",
        "--config.opaque=true",
        "--memory_limit=100MiB",
    ]
    status, output = run(*words, f"--json={folder}/r.json", f"--html={folder}/r.html")
    assert status == 3
    return words, output, json.loads((folder / "r.json").read_text()), folder / "r.html"


def test_the_broadcast_product_and_its_line_come_first(refused):
    _, output, report, _ = refused
    first = report["buffers"][0]
    assert (first["size_bytes"], first["layer"]) == (16 * 128 * 128 * 48 * 4, "attention")
    assert first["source"].endswith(f"<script>[red].py:{LINE}")
    assert first["source"] in next(line for line in output.splitlines() if "f32[" in line)


def test_the_parts_of_the_peak_are_those_of_the_model(refused):
    _, _, report, _ = refused
    parts = report["breakdown"]
    assert parts["weights_bytes"] == 4 * (report["parameters"] + 2 * 48)
    assert parts["optimizer_bytes"] == 8 * report["parameters"] + 4
    assert parts["other_bytes"] < MIB < 48 * MIB < parts["activations_bytes"]


def test_each_remedy_is_printed_and_fits(refused):
    words, output, report, _ = refused
    assert [flags.partition("=")[0] for flags in report["remedies"]] == [
        "--memory_limit",
        "--devices",
        "--config.batch_size",
        "--config.max_length",
        "--config.norm_batch_size",
    ]
    for flags in report["remedies"]:
        assert flags in output
        assert run(*words, *flags.split())[0] == 0, flags


def test_a_little_more_than_the_largest_or_less_than_the_fewest_does_not_fit(refused):
    words, _, report, _ = refused
    beyond = [
        f"--config.{key}={value + 1 + value // 16}" for key, value in report["largest"].items()
    ]
    for flag in (*beyond, f"--devices={report['min_devices'] - 1}"):
        assert run(*words, flag, "--search_seconds=0")[0] == 3, flag


def test_each_job_of_the_frontier_trains_by_its_printed_command(refused, tmp_path):
    _, output, report, _ = refused
    jobs = report["frontier"]
    assert len(jobs) >= 3
    for smaller, larger in itertools.pairwise(jobs):
        assert smaller["size"] < larger["size"]
        assert smaller["batch_size"] > larger["batch_size"]
    commands = [shlex.split(line)[3:] for line in output.splitlines() if "python -m train" in line]
    for job, words in zip(jobs, commands, strict=False):
        workdir = tmp_path / str(job["size"])
        assert main([*words, "--steps=1", f"--workdir={workdir}"]) == 0
        summary = json.loads((workdir / "summary.json").read_text())
        assert summary["peak_bytes"] == job["peak_bytes"] <= summary["limit_bytes"] == 100 * MIB
        trained = train.load(workdir, words[0].removeprefix("--config=")).config
        assert (trained.max_length, trained.batch_size) == (job["size"], job["batch_size"])
        assert trained.opaque
    assert len(list(tmp_path.iterdir())) == len(jobs)


def test_a_job_that_fits_is_kept_when_time_runs_out_right_after(refused, monkeypatch):
    words, _, whole, page = refused
    estimated = Jobs.estimated

    def until_one_fits(jobs, key, values, above=0):
        if above:
            raise _OutOfTime
        return estimated(jobs, key, values)

    monkeypatch.setattr(Jobs, "estimated", until_one_fits)
    monkeypatch.setattr(Devices, "with_count", lambda self, count: {1: self}.get(count))
    _, output = run(*words, f"--json={page.with_name('cut.json')}")
    report = json.loads(page.with_name("cut.json").read_text())
    assert [job["batch_size"] for job in report["frontier"]] == [whole["largest"]["batch_size"]]
    assert "ran out of time" in output


def test_an_opt_in_says_what_it_allows(refused):
    words, output, report, _ = refused
    (parts,) = [saving for saving in report["opt_ins"] if saving["key"] == "norm_batch_size"]
    allowed, without = parts["job"]["batch_size"], report["largest"]["batch_size"]
    assert allowed > 2 * without
    assert f"batch_size {allowed} or more, up from {without}" in output
    flags = [f"--config.{key}={value}" for key, value in parts["job"]["overrides"].items()]
    assert run(*words, *flags)[0] == 0


def test_a_command_carries_every_flag_and_a_shared_one_hides_other_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subject = Subject(
        source=str(tmp_path / "my net.py"),
        overrides={"batch_size": "2", "opaque": True, "name": "$(a); b"},
        data="/mnt/private/photos",
        memory_limit="80%",
        devices=2,
        config=plain.config,
    )
    flags = "--config.batch_size=9 --config.opaque=true --config.name='$(a); b'"
    rest = "--memory_limit=80% --devices=2"
    assert subject.command({"batch_size": 9}) == (
        f"python -m train --config='{tmp_path}/my net.py' {flags} --data=/mnt/private/photos {rest}"
    )
    assert subject.command({"batch_size": 9}, shared=True) == (
        f"python -m train --config='my net.py' {flags} --data=\"$DATA\" {rest}"
    )
    in_python = dataclasses.replace(subject, source=plain.config, overrides={}, data=[1.0])
    assert in_python.command({"batch_size": 9}) == (
        "train.fit(config, overrides={'batch_size': 9}, data=data, memory_limit='80%', devices=2)"
    )


def test_a_size_with_another_name_is_found_by_the_batch(monkeypatch):
    monkeypatch.setattr("train.advice._sizes.POWERS", {})
    assert example_sizes(planning_for(plain.config, "1GiB")) == [("max_length", 128, 1)]


def test_the_page_loads_nothing_and_keeps_names_as_text(refused):
    tags, texts = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(refused[3].read_text())
    assert not {"script", "link", "iframe", "a"} & {tag for tag, _ in tags}
    assert not {"src", "href"} & {name for _, attributes in tags for name in attributes}
    assert all(job["command"] in "".join(texts) for job in refused[2]["frontier"])
    assert any(text.endswith("<script>[red].py") for text in map(str.strip, texts))
    assert any(text.endswith(f"<script>[red].py:{LINE}") for text in texts)


def test_the_page_and_the_json_name_no_folder(refused):
    _, _, report, page = refused
    for text in (page.read_text(), json.dumps(report)):
        assert "[red].py" in text
        assert page.parent.name not in text
        assert str(ROOT) not in text


@pytest.mark.parametrize(
    ("here", "source"),
    [("/home/me/work", "net/model.py"), ("/home", "model.py"), ("/", "model.py")],
)
def test_a_source_line_names_no_folder_above_the_project(monkeypatch, here, source):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setattr(Path, "cwd", lambda: Path(here))
    assert short_path(Path("/home/me/work/net/model.py")) == Path(source)


def test_a_refusal_names_the_keys_when_there_is_no_time_to_search(refused, monkeypatch):
    words, _, _, page = refused
    monkeypatch.setattr(Devices, "with_count", lambda self, count: {1: self}[count])
    status, output = run(*words, "--search_seconds=0", f"--json={page.with_name('brief.json')}")
    report = json.loads(page.with_name("brief.json").read_text())
    assert (status, "min_devices" in report) == (3, False)
    assert report["size_keys"] == ["batch_size", "max_length", "width"]
    assert "--config.max_length (now 128)" in output


def test_a_run_that_fits_learns_its_room():
    report = train.plan(plain.config, memory_limit="128MiB", full=True)
    advice = report.advice
    (chosen,) = [plan for plan in advice.trade_offs if plan.chosen]
    assert chosen.peak_bytes == report.peak_bytes
    (unplanned,) = [plan for plan in advice.trade_offs if plan.levers == "none"]
    assert unplanned.relative_time == 1
    assert unplanned.peak_bytes > 128 * MIB
    assert advice.smallest_limit_bytes < report.peak_bytes
    assert train.plan(plain.config, memory_limit=advice.smallest_limit_bytes).fits
    assert advice.largest == {"batch_size": 32, "max_length": 256}
    assert "256 or more" in report.to_html()
    longest = advice.frontier[-1]
    longer = train.plan(plain.config, overrides=longest.overrides, memory_limit="128MiB")
    assert longer.peak_bytes == longest.peak_bytes <= 128 * MIB
    assert longer.unplanned_peak_bytes > 3 * report.unplanned_peak_bytes
    assert [saving.key for saving in advice.savings] == ["bfloat16_optimizer", "bfloat16_compute"]


def test_a_need_of_over_100_gb_is_explained_and_a_search_keeps_to_its_time():
    sizes = {"batch_norm": True, "opaque": True, "max_length": 4096, "batch_size": 32}
    options = {"memory_limit": "1GiB", "explain": True, "search_seconds": 0}
    report = train.plan(plain.config, overrides=sizes, **options)
    assert report.peak.buffers[0].size_bytes == 96 * GIB
    assert report.peak.buffers[0].source.endswith(f"plain.py:{LINE}")
    assert (report.advice.complete, len(report.remedies)) == (False, 1)


@given(st.integers(0, 500), st.integers(1, 40), st.integers(1, 200), st.integers(1, 5000))
def test_the_boundary_of_a_straight_line_is_found_exactly(floor, slope, now, limit):
    def peak(size):
        return floor + slope * size

    found = largest_that_fits(peak, {now: peak(now)}, limit, range(1, 300), float, 0)
    assert found == max((size for size in range(1, 300) if peak(size) <= limit), default=None)
