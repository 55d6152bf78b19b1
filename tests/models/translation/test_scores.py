"""Scores are sacreBLEU's, suit the script, and keep nothing of the sentences."""

import gc
import tracemalloc

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from models._translation.scores import Scores, bleu_tokenizer


def scored(pairs, tokenize, lowercase=False):
    scores = Scores(tokenize, lowercase=lowercase)
    for pair in pairs:
        scores.add(*pair)
    return scores


LINES = st.text("aAb1.  中", max_size=30)


@given(
    st.lists(st.tuples(LINES, LINES.map("a{}".format)), min_size=1, max_size=4),
    st.sampled_from(["13a", "zh", "char"]),
    st.booleans(),
)
def test_scores_and_signatures_are_those_of_sacrebleu(pairs, tokenize, lowercase):
    found, wanted = zip(*pairs, strict=True)
    metrics = {
        "bleu": sacrebleu.BLEU(lowercase, True, tokenize),
        "chrf": sacrebleu.CHRF(lowercase=lowercase),
    }
    scores = scored(pairs, tokenize, lowercase)
    assert scores.values() == {n: m.corpus_score(found, [wanted]).score for n, m in metrics.items()}
    assert scores.signatures() == {n: str(m.get_signature()) for n, m in metrics.items()}


@pytest.mark.parametrize(
    ("reference", "tokenize"),
    [
        ("一个男人在公园里跑步。", "zh"),
        ("我用 Microsoft Word 写信。", "zh"),
        ("私は毎日公園を走ります。", "char"),
        ("나는 매일 공원에서 달린다.", "char"),
        ("ฉันวิ่งในสวนทุกวัน", "char"),
        ("ຂ້ອຍແລ່ນໃນສວນ", "char"),
        ("ខ្ញុំរត់នៅក្នុងសួន", "char"),
        ("ကျွန်တော်ပန်းခြံမှာပြေးတယ်", "char"),
        ("ང་ཉིན་ལྟར་རྒྱུག་གི་ཡོད།", "char"),
        ("Le mot 北京 désigne la capitale.", "13a"),
        ("Я бегаю в парке каждый день.", "13a"),
        ("मैं हर दिन पार्क में दौड़ता हूँ।", "13a"),
    ],
)
def test_the_references_decide_how_bleu_splits_them(reference, tokenize):
    assert bleu_tokenizer([reference]) == tokenize
    assert scored([(reference[:-2], reference)], tokenize).values()["bleu"] > 40


def test_the_longest_line_is_scored_in_a_few_megabytes():
    line = " ".join(f"w{n * n % 9973}" for n in range(11_000))
    tracemalloc.start()
    try:
        scored([(line, line[::-1])], "13a")
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("tokenize", ["13a", "zh", "char"])
def test_evaluations_leave_no_sentences_behind(tokenize):
    def evaluate(number):
        lines = [f"{number} {i} " + "mot " * 25 for i in range(100)]
        scored(zip(lines, lines[::-1], strict=True), tokenize)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, *_, last = map(evaluate, range(4))
    finally:
        tracemalloc.stop()
    assert last - first < 30_000
