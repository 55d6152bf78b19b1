import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models._text import learning
from models._text.tokenizers import BOS, EOS, UNK, Rules, tokenizer_from_json
from train import InputError

KINDS = ("words", "spaces", "characters", "sentencepiece")
FRENCH = [
    "L'homme dit : « bonjour ! »",
    'Il a 3,5 ans (ou "presque"), n\'est-ce pas ?',
    "Un cœur\u00a0! Une sœur\u202f? Enfin…",
]


def learn(lines, tokenizer="words", vocab_size=1000, lowercase=False, zero_digits=False):
    learner = learning.learner(Rules(tokenizer, lowercase, zero_digits), vocab_size, "vocab_size")
    for line in lines:
        learner.add(line)
    return learner.tokenizer()


def test_words_follow_the_special_ids_by_falling_frequency():
    tokenizer = learn(["b c c", "a c b d"], vocab_size=6)
    assert (EOS, UNK, BOS, tokenizer.size) == (0, 1, 2, 6)
    assert tokenizer.pieces(range(7)) == ["</s>", "<unk>", "<s>", "c", "b", "a", "<unk>"]
    assert tokenizer.encode("a b c d") == [5, 4, 3, UNK]
    assert tokenizer.decode([BOS, 5, UNK, 3, EOS]) == "a <unk> c"
    assert learn(["a b"]).size == 5


@pytest.mark.parametrize(
    ("text", "changes", "pieces"),
    [
        ("l'homme, bonjour !", {}, "l ￭'￭ homme ￭, bonjour !"),
        ('"3,5"...', {}, '"￭ 3 ￭,￭ 5 ￭" ￭. ￭. ￭.'),
        ("हिन्दी ẹ\u0301tẹ\u0301", {}, "हिन्दी ẹ\u0301tẹ\u0301"),
        ("ÉTÉ 1984", {"lowercase": True, "zero_digits": True}, "été 0000"),
        ("l' homme, &amp; <unk>", {"tokenizer": "spaces"}, "l' homme, &amp; <unk>"),
        ("我用 Word。", {"tokenizer": "characters"}, "我 用 ▁ W o r d 。"),
    ],
)
def test_text_is_split(text, changes, pieces):
    tokenizer = learn([text], **changes)
    assert tokenizer.pieces(tokenizer.encode(text)) == pieces.split()
    assert tokenizer.decode(tokenizer.encode(text)) == tokenizer.normalize(text)


@given(st.text("ab1_'.\"￭\u0301 \t\u00a0") | st.text(), st.sampled_from(KINDS[:2]))
def test_known_words_come_back_as_they_were(text, kind):
    text = unicodedata.normalize("NFC", text)
    tokenizer = learn([f"x {text}"], tokenizer=kind)
    assert tokenizer.decode(tokenizer.encode(text)) == " ".join(text.split())


@pytest.mark.parametrize("kind", ["words", "spaces", "sentencepiece"])
def test_a_vocabulary_of_decomposed_accents_reads_and_writes_composed_ones(kind):
    tokenizer = learn(["l'e\u0301te\u0301 est la\u0300"] * 9, tokenizer=kind)
    assert tokenizer.decode(tokenizer.encode("l'été est là")) == "l'été est là"


def test_sentencepiece_is_quiet_repeatable_and_keeps_every_character(capfd):
    tokenizer = learn(FRENCH, tokenizer="sentencepiece", vocab_size=32000)
    assert tokenizer.size < 100
    assert [tokenizer.decode(tokenizer.encode(line)) for line in FRENCH] == FRENCH
    assert tokenizer.decode(tokenizer.encode("Un\r\n\tЖ")) == "Un <unk>"
    again = learn(FRENCH[::-1], tokenizer="sentencepiece", vocab_size=32000)
    assert again.to_json() == tokenizer.to_json()
    assert capfd.readouterr() == ("", "")


def test_sentencepiece_names_the_smallest_vocabulary():
    with pytest.raises(InputError, match="vocab_size to at least 7"):
        learn(["ab c"], tokenizer="sentencepiece", vocab_size=6)
    assert learn(["ab c"], tokenizer="sentencepiece", vocab_size=7).size == 7


@given(st.text("我在กิ่ខ្មែa1。 \u200b"), st.sampled_from(KINDS[2:]))
def test_spelt_text_comes_back_with_its_spaces_and_no_others(text, kind):
    tokenizer = learn(["我在 กิ่ ខ្មែ a1。\u200b"], tokenizer=kind)
    assert tokenizer.decode(tokenizer.encode(text)) == " ".join(text.split())
    assert tokenizer.split(text) == tokenizer.pieces(tokenizer.encode(text))


def test_sentencepiece_gives_up_the_rarest_characters_for_a_small_vocabulary():
    tokenizer = learn(["他在跑步" * 50, "在罕"], tokenizer="sentencepiece", vocab_size=8)
    assert tokenizer.decode(tokenizer.encode("他在罕跑步")) == "他在<unk>跑步"


def test_learning_holds_a_bounded_part_of_the_corpus(monkeypatch):
    monkeypatch.setattr(learning, "_MIN_COUNTED_WORDS", 0)
    counts, sample = (
        learning.learner(Rules("words", False, False), 5, "vocab_size"),
        learning.LineSample(1000),
    )
    for number in range(1000):
        counts.add(f"the the cat w{number}")
        sample.add(f"line {number:05}")
    assert len(counts._counts) <= 25
    assert counts.tokenizer().pieces([3, 4]) == ["the", "cat"]
    assert 80 <= len(lines := sample.lines()) <= 100
    assert min(lines) < "line 00100" < "line 00900" < max(lines)


@pytest.mark.parametrize("kind", KINDS)
def test_json_holds_the_vocabulary_and_the_settings(kind):
    tokenizer = learn([*FRENCH, "</s> <s>"], tokenizer=kind, lowercase=True, zero_digits=True)
    restored = tokenizer_from_json(json.loads(json.dumps(tokenizer.to_json())))
    ids = restored.encode("IL a 7,1 ans </s> <s>")
    assert ids == tokenizer.encode("il a 3,5 ans </s> <s>")
    assert not {EOS, BOS} & set(ids)
    assert restored.to_json() == tokenizer.to_json()
    assert (restored.encode(" "), restored.decode([])) == ([], "")


@pytest.mark.parametrize("kind", ["words", "sentencepiece"])
def test_damaged_json_is_refused(kind):
    good = learn(FRENCH, tokenizer=kind).to_json()
    damaged = [None, [], "words", *({k: v for k, v in good.items() if k != key} for key in good)]
    damaged += [good | {key: value} for key in good for value in (None, "", ["a", "a"], 7)]
    if "model" in good:
        damaged.append(good | {"model": good["model"][:-8]})
    for value in damaged:
        with pytest.raises(InputError, match="tokeniser"):
            tokenizer_from_json(value)
