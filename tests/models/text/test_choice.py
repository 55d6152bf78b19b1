"""Which tokeniser a text gets, and which words its metrics count."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models._text.choice import chosen_kind, leaves_one_word, merged
from models._text.scripts import segmented
from models._text.tokenizers import ListTokenizer, Rules

ENGLISH = "A man runs in the park."
CHINESE = "一个 男人 在 公园 里 跑步 。"
JAPANESE = "男 の 人 が 公園 を 走っ て い ます 。"
THAI = "ผู้ชาย กำลัง วิ่ง อยู่ ใน สวน"
KHMER = "បុរស ម្នាក់ កំពុង រត់ នៅ ក្នុង សួន"


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (CHINESE, "characters"),
        (JAPANESE, "sentencepiece"),
        (THAI, "sentencepiece"),
        (KHMER, "sentencepiece"),
        ("我 用 Microsoft 写 一封 很 长 的 信", "sentencepiece"),
        ("GATTACA " * 5, "sentencepiece"),
    ],
)
def test_text_is_spelt_unless_it_has_been_segmented(words, kind):
    plain = [words.replace(" ", "")]
    assert (chosen_kind("auto", plain), chosen_kind("auto", [words])) == (kind, "words")
    for name in ("words", "spaces", "characters"):
        rules = Rules(name, lowercase=False, zero_digits=False)
        assert leaves_one_word(rules, plain) == (name != "characters")
        assert not leaves_one_word(rules, [words])


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        ([], "words"),
        (["cat", "dog"], "words"),
        (["남자가 공원에서 달린다"], "words"),
        (["We met 李明 in the park."], "words"),
        ([ENGLISH] * 19 + ["他在跑步"], "words"),
        ([ENGLISH] * 3 + ["他在跑步"], "sentencepiece"),
        (["ผู้ชายกำลังวิ่งอยู่ในสวน แต่ผู้หญิงกำลังอ่านหนังสือ"], "sentencepiece"),
        ([KHMER.replace(" ", "\u200b")], "sentencepiece"),
    ],
)
def test_a_few_names_or_lines_do_not_decide_and_nor_do_spaces_between_clauses(lines, kind):
    assert (chosen_kind("auto", lines), chosen_kind("spaces", lines)) == (kind, "spaces")


def test_fine_tuning_keeps_the_kind_of_tokeniser_only_for_the_same_language():
    rules = Rules("characters", lowercase=False, zero_digits=False)
    latin = ListTokenizer(rules, list("abc▁"))
    chinese = ListTokenizer(rules, list("一个男人在跑步abc▁"))
    kinds = [chosen_kind("auto", ["a cab"], donor) for donor in (latin, chinese)]
    assert kinds == ["characters", "words"]


def test_metrics_count_characters_with_their_marks_and_other_words_whole():
    assert "|".join(segmented("我用iphone 15拍照 วิ่ง café")) == "我|用|iphone|15|拍|照|วิ่|ง|café"


TOKENS = st.lists(st.sampled_from("abcdefgh"), unique=True)


@given(TOKENS, TOKENS, st.integers(0, 4))
def test_a_merged_vocabulary_has_all_new_tokens_and_as_many_old_ones_as_fit(donor, own, room):
    found = merged(donor, own, len(own) + room)
    unused = [token for token in donor if token not in own]
    assert sorted(found) == sorted(own + unused[:room])
    assert merged(donor, own)[: len(donor)] == donor
