"""Translation from the command line. The task is shared, so the cheaper model stands for both."""

import json

import pytest
import sacrebleu

from models._translation.sample import synthetic_pairs
from models._translation.scores import Scores
from tests.support import flags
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


def test_a_translation_does_not_depend_on_the_batch_size(workdir, tmp_path):
    source, results = write(tmp_path / "in.txt", (english for english, _ in HELD_OUT)), []
    for size in (32, 1):
        assert predict(workdir, source, f"--config.batch_size={size}") == 0
        results.append((tmp_path / "translations.txt").read_text().splitlines())
    assert results[0] == results[1]
    assert len(set(results[0])) > 10


def test_predict_scores_given_pairs_however_long(workdir, tmp_path):
    (english, french), (_, wrong) = HELD_OUT[:2]
    lines = [f"{english}\t{french}", "", f"{english}\t{wrong}", f"{english}\t{wrong} {wrong}"]
    assert predict(workdir, write(tmp_path / "in.tsv", lines), "--config.score_pairs=true") == 0
    right, blank, *others = (tmp_path / "scores.txt").read_text().splitlines()
    assert blank == ""
    assert 0 >= float(right) > -1 > float(others[0]) > float(others[1])


def test_weights_of_other_languages_are_no_start(workdir, tmp_path, capsys):
    write_split(tmp_path, "train", [pair[::-1] for pair in HELD_OUT])
    words = ["--config=rnnsearch_small", f"--data={tmp_path}", f"--workdir={tmp_path / 'w'}"]
    assert main([*words, f"--init_from={workdir}", *flags(TINY)]) == 2
    assert "does not cover this data" in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "w").exists()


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
