import json
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.captioning._metrics import caption_scores
from tests.support import ROOT

COCO_EVAL = ROOT.parent / "shared" / "data" / "captions" / "coco_eval"
KEYS = ["bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider"]
WORDS = st.lists(st.sampled_from("abcde"), max_size=7)
IMAGES = st.lists(st.tuples(WORDS, st.lists(WORDS, min_size=1, max_size=3)), min_size=1, max_size=5)


def score(*images):
    """Each image is its candidate and then its references."""
    return caption_scores(
        [image[0].split() for image in images],
        [[text.split() for text in image[1:]] for image in images],
    )


@pytest.mark.skipif(not COCO_EVAL.exists(), reason="needs the shared COCO results")
def test_the_published_scores_of_coco_caption():
    results, truths = (json.loads((COCO_EVAL / n).read_text()) for n in ("res.json", "gts.json"))
    found = score(*([*results[key], *truths[key]] for key in results))
    assert [round(found[key], 3) for key in KEYS] == [0.579, 0.404, 0.279, 0.191, 0.396, 0.600]
    precisions = np.array([5732, 2510, 1043, 423]) / [9893, 8893, 7893, 6893]
    assert found["bleu_4"] == pytest.approx(precisions.prod() ** 0.25)


def test_bleu_clips_a_word_at_its_count_in_any_one_reference():
    found = score(["the " * 7, "the cat is on the mat", "there is a cat on the mat"])
    assert (found["bleu_1"], found["bleu_2"]) == (pytest.approx(2 / 7), 0)


def test_bleu_pools_counts_and_takes_the_closest_length():
    # Lengths 3 + 2 against 4 + 1: of 1 and 3, which are equally close to 2, the shorter counts.
    found = score(["a b c", "a b d e", "z"], ["f g", "f", "f g h"])
    assert (found["bleu_1"], found["bleu_2"]) == pytest.approx((4 / 5, (4 / 5 * 2 / 3) ** 0.5))
    assert score(["a b", "a b c d e"])["bleu_2"] == pytest.approx(math.exp(1 - 5 / 2))


def test_rouge_takes_precision_and_recall_from_different_references():
    precision, recall = 3 / 4, 1
    expected = 2.44 * precision * recall / (recall + 1.44 * precision)
    assert score(["a b c d", "a x b y d z", "c"])["rouge_l"] == pytest.approx(expected)


def test_cider_weighs_clips_and_penalises_length():
    # "a" is in every image and weighs nothing; every other n-gram weighs log 2. Unigrams: (b: 2)
    # against (b: 1) clips to 1 / 2. Bigrams: (ab, bb) against (ab) gives 1 / sqrt(2).
    first = 10 / 4 * (1 / 2 + 2**-0.5) * math.exp(-1 / 72)
    assert score(["a b b", "a b"], ["a", "a c"])["cider"] == pytest.approx(first / 2)


def test_perfect_candidates_get_the_top_scores():
    found = score(["a b c d", "a b c d"], ["e f g h i", "e f g h i"])
    assert found == pytest.approx(dict.fromkeys(KEYS, 1) | {"cider": 10})


def test_empty_candidates_score_nothing():
    assert score(["", "a b"], ["", "c"]) == score() == dict.fromkeys(KEYS, 0)
    found = score(["", "a b c d"], ["e f g h", "e f g h"])
    assert found == pytest.approx(dict.fromkeys(KEYS, 1 / math.e) | {"rouge_l": 0.5, "cider": 5})


def test_unequal_counts_are_refused():
    with pytest.raises(ValueError, match="1 candidates for 0 images"):
        caption_scores([["a"]], [])


@given(IMAGES)
def test_scores_are_bounded_and_ignore_order(images):
    found = caption_scores(*zip(*images, strict=True))
    assert all(0 <= found[key] <= (10 if key == "cider" else 1) + 1e-9 for key in KEYS)
    turned = [(candidate, truths[::-1]) for candidate, truths in reversed(images)]
    assert caption_scores(*zip(*turned, strict=True)) == pytest.approx(found)


def test_memory_is_about_eight_bytes_for_each_reference_gram():
    words = np.random.default_rng(0).integers(9999, size=(150, 6, 11)).astype(str).tolist()
    candidates, references = [image[0] for image in words], [image[1:] for image in words]
    tracemalloc.start()
    caption_scores(candidates, references)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * (150 * 5 * 38) + 2**20  # The last term is for Python's free lists.
