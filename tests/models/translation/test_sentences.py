"""Where long lines are cut. A bar marks each expected cut."""
# ruff: noqa: RUF001

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models._translation.sentences import joined, pieces, sentences


def without_bars(marked):
    return marked.replace("|", ""), [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize(
    "marked",
    [
        "I saw Tom. |He ran! |Why? |It cost 3.50 in room 17. |So… |Yes.",
        'He said "Go." |(She went.) |"Why?" he asked.',
        "Mr. Smith and Prof. J. Doe joined the U.S. Army, e.g. at www.army.mil. |Then not.",
        "1. Er kam am 3. Mai. |„Ja.“ |Gut.",
        "« Viens ! » |Il vint. |¿Qué? |Nada.",
        "tokenised text . |and more of it . |it's tom's. |so is this",
        "他来了。|“你好！”|她说：“走吧？”|好!|圆周率是３．１４。",
        "वह आया। |वह गया।",
        "هل جاء؟ |نعم. |وہ آیا۔ |ہاں",
        "Նա եկավ։ |እሱ መጣ። |သူလာတယ်။ |គាត់មក។ |ཁོ་ཡོང་། །|ང་ཕྱིན།",
    ],
)
def test_sentences_end_where_their_script_says(marked):
    line, expected = without_bars(marked)
    assert list(sentences(line)) == expected


@pytest.mark.parametrize(
    ("marked", "limit"),
    [
        ("a b; |c d, e f g h", 14),
        ("a b, |c d e f g h", 12),
        ("a b c |d e f |g h i", 6),
        ("pay |10 000 now", 10),
        ("一二，|三四五六七", 6),
        ("一二|12345三", 6),
        ("ฉันวิ่ง |ในสวนทุกวัน", 12),
        ("e\u0301|e\u0301", 3),
    ],
)
def test_a_long_sentence_is_cut_at_the_least_harmful_place(marked, limit):
    sentence, expected = without_bars(marked)
    assert list(pieces(sentence, len, limit)) == expected


@given(st.text('aA1 .,;!"。中\u0301\t') | st.text(), st.integers(1, 9))
def test_cutting_loses_nothing_and_every_piece_fits(line, limit):
    found = [piece for sentence in sentences(line) for piece in pieces(sentence, len, limit)]
    assert "".join("".join(found).split()) == "".join(line.split())
    assert all(0 < len(piece) <= limit for piece in found)


def test_translations_are_joined_as_their_script_does():
    assert joined(["Oui.", "", "Non."]) == "Oui. Non."
    assert joined(["是。", "“不。”", "好"]) == "是。“不。”好"
    assert joined(["네.", "아니요."]) == "네. 아니요."
