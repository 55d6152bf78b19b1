"""Translation from the command line. The task is shared, so the cheaper model stands for both."""

import json
import tarfile

import pytest
import sacrebleu

import train
from models._translation.sample import synthetic_pairs
from models._translation.scores import Scores
from tests.models.text.support import assert_rows_kept, run_example
from tests.support import ROOT, flags, read_lines
from train.cli import main

TINY = {
    "tokenizer": "words",
    "max_length": 8,
    "length_buckets": 2,
    "embedding_size": 24,
    "hidden_size": 32,
    "batch_size": 32,
    "learning_rate": 0.02,
    "epochs": 16,
    "decay_epochs": 6,
    "beam_size": 2,
}
HELD_OUT = synthetic_pairs(1, 20)


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_split(folder, name, pairs):
    for lang, lines in zip(("en", "fr"), zip(*pairs, strict=True), strict=True):
        write(folder / f"{name}.{lang}", lines)


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    data, folder = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("run")
    dropped = [("", "deux chats"), ("two cats " * 5, "deux chats")]
    write_split(data, "train", [*dropped, *synthetic_pairs(0, 800)])
    write_split(data, "val", [*HELD_OUT, ("<script>", "<script>")])
    words = ["--config=rnnsearch_small", f"--data={data}", f"--workdir={folder}", *flags(TINY)]
    assert main(words) == 0
    return folder


def predict(workdir, source, *more):
    words = [f"--workdir={workdir}", f"--input={source}", f"--output={source.parent}", *more]
    return main(["predict", *words])


def test_it_learns_in_every_bucket_and_plots_its_attention(workdir):
    summary = json.loads((workdir / "summary.json").read_text())
    assert (summary["examples"], summary["steps"]) == (800, 400)
    assert summary["bleu"] > 90
    programs = json.loads((workdir / "plan.json").read_text())["plan"]["functions"]
    assert {"train step, shape 1", "train step, shape 2", "translate 6"} <= programs.keys()
    page = (workdir / "index.html").read_text()
    assert "samples/attention_0.svg" in page
    assert "case:mixed|eff:no|tok:13a" in page
    assert ">EOS</text>" in (workdir / "samples" / "attention_0.svg").read_text()


def test_eval_scores_all_of_a_file_without_a_split_as_sacrebleu_does(workdir, tmp_path):
    pairs = [
        *HELD_OUT[:15],
        *((a, b) for (a, _), (_, b) in zip(HELD_OUT, HELD_OUT[15:], strict=False)),
    ]
    data = write(tmp_path / "pairs.tsv", map("\t".join, pairs))
    assert main(["eval", f"--workdir={workdir}", f"--data={data}", f"--json={tmp_path / 'e'}"]) == 0
    scores = json.loads((tmp_path / "e").read_text())
    translations = (workdir / "eval" / "translations.txt").read_text().splitlines()
    references = [[french for _, french in pairs]]
    assert scores["examples"] == len(translations) == 20
    assert 50 < scores["bleu"] == sacrebleu.corpus_bleu(translations, references).score < 95
    assert scores["chrf"] == sacrebleu.corpus_chrf(translations, references).score
    assert scores["bleu_signature"].startswith("nrefs:1|case:mixed")


def test_predict_gives_one_line_for_each_line(workdir, tmp_path):
    (english, french), (other, other_french) = [p for p in HELD_OUT if len(p[0].split()) == 7][:2]
    lines = ["", english.replace(" ", "\r", 1), "  ", f"{english} {other}", "\u2028", other]
    (source := tmp_path / "in.txt").write_bytes("\n".join(lines).encode())
    assert predict(workdir, source) == 0
    expected = ["", french, "", f"{french} {other_french}", "", other_french, ""]
    assert (tmp_path / "translations.txt").read_bytes().decode().split("\n") == expected
    assert predict(workdir, write(source, [])) == 0
    assert (tmp_path / "translations.txt").read_text() == ""


def assert_python_equals_the_command(run, lines, folder, **keys):
    """From the workdir and from its export, among other neighbours and at another batch size."""
    assert predict(run, write(folder / "in.txt", lines), *flags(keys)) == 0
    records = read_lines(folder / "predictions.jsonl")
    best = [record["translation"] for record in records]
    assert (folder / "translations.txt").read_text().splitlines() == best
    model = train.load(run, overrides=keys)
    assert model.predict(lines) == records
    assert model.predict(lines[:0:-1]) + model.predict(lines[:1]) == records[::-1]
    exported = train.export(run, folder / "x.safetensors")
    alone = train.load(exported, overrides=keys | {"batch_size": 1}).predict(lines)
    assert [record["translation"] for record in alone] == best
    assert [r["score"] for r in alone] == pytest.approx([r["score"] for r in records], abs=2e-4)
    return records


def test_python_gives_the_commands_n_best_whatever_the_neighbours(workdir, tmp_path):
    pairs = [pair for pair in HELD_OUT if len(pair[0].split()) > 5]
    records = assert_python_equals_the_command(workdir, [a for a, _ in pairs], tmp_path, n_best=3)
    assert sum(r["translation"] == b for r, (_, b) in zip(records, pairs, strict=True)) > 10
    for record in records:
        texts, scores = ([one[key] for one in record["n_best"]] for key in ("translation", "score"))
        assert (len(set(texts)), texts[0]) == (3, record["translation"])
        assert scores == sorted(scores, reverse=True)


def test_so_it_does_for_a_transformer_of_an_earlier_release(tmp_path):
    with tarfile.open(ROOT / "tests/train/stored/3e6d872.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    lines = (tmp_path / "data/text/val.en").read_text().splitlines()
    found = assert_python_equals_the_command(
        tmp_path / "runs/transformer", lines, tmp_path, n_best=2
    )
    assert len({record["score"] for record in found}) > 1


def test_the_manuals_example_translates(workdir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/en-fr").symlink_to(workdir)
    run_example("translation.md", 0)
    assert "['deux chats rouges voient cinq chiens noirs.']" in capsys.readouterr().out


def test_predict_scores_given_pairs_however_long(workdir, tmp_path):
    (english, french), (_, wrong) = HELD_OUT[:2]
    lines = [f"{english}\t{french}", "", f"{english}\t{wrong}", f"{english}\t{wrong} {wrong}"]
    assert predict(workdir, write(tmp_path / "in.tsv", lines), "--config.score_pairs=true") == 0
    right, blank, *others = (tmp_path / "scores.txt").read_text().splitlines()
    assert blank == ""
    assert 0 >= float(right) > -1 > float(others[0]) > float(others[1])


def test_fine_tuning_on_another_language_keeps_the_rows_of_shared_words(workdir, tmp_path):
    pairs = [("two cats see five owls.", "两只猫看见五只鸟."), ("two owls.", "两只鸟.")]
    keys = TINY | {
        "tokenizer": "auto",
        "learning_rate": 1e-20,
        "length_buckets": 1,
        "max_length": 9,
    }
    tuned = tmp_path / "tuned"
    options = {"data": pairs, "workdir": tuned, "init_from": workdir, "steps": 1}
    train.fit("rnnsearch_small", overrides=keys | {"batch_size": 2}, **options)
    stored = [json.loads((run / "vocabulary.json").read_text()) for run in (workdir, tuned)]
    source, target = (
        [[0, 1, 2, *s[side]["words"]] for s in stored] for side in ("source", "target")
    )
    assert source[1] == [*source[0], "owls"]
    assert set(target[1][3:]) == set("两只猫看见五鸟.")
    rows = dict.fromkeys(("embedding/table", "readout/words", "readout/word_bias"), target)
    assert_rows_kept(workdir, tuned, rows | {"encoder/embedding/table": source})


def test_mismatched_files_exit_2_with_both_counts(tmp_path, capsys):
    write(tmp_path / "train.en", ["one"] * 31)
    write(tmp_path / "train.fr", ["un"] * 29)
    assert main(["--config=transformer", f"--data={tmp_path}", f"--workdir={tmp_path / 'w'}"]) == 2
    message = capsys.readouterr().err.replace(str(tmp_path), "")
    assert ("31" in message, "29" in message) == (True, True)
    assert not (tmp_path / "w").exists()


def test_a_lower_casing_model_is_scored_without_case_and_says_so():
    scores = Scores("13a", lowercase=True)
    scores.add("deux chats noirs voient trois chiens.", "Deux chats noirs voient trois chiens.")
    assert scores.values() == pytest.approx({"bleu": 100, "chrf": 100})
    assert "case:lc" in scores.signatures()["bleu"]
