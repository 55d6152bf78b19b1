import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.captioning._tokenize import tokenize


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A man's T-shirt, $5 (new) .", "a mans tshirt 5 new"),
        (
            "A man\u2019s T\u2013shirt\u2026 \u201cnew\u201d \u2014 \u00abold\u00bb",
            "a mans tshirt new old",
        ),
        ("A 4\u00d74 or 2 \u00d7 3", "a 4\u00d74 or 2 \u00d7 3"),
        ("CAFE\u0301 Straße", "café straße"),
        ("Собака бежит. 犬が走る。 कुत्ता।", "собака бежит 犬が走る कुत्ता"),
        ("\ufeffone\u00a0t\u00adwo\tthree\r\nfour\x07", "one two three four"),
        (" ... ?! \u3002", ""),
    ],
)
def test_words(text, words):
    assert tokenize(text) == words.split()


@given(st.text(string.printable))
def test_ascii_is_treated_as_neuraltalk2_does(text):
    assert (
        tokenize(text) == text.lower().translate(str.maketrans("", "", string.punctuation)).split()
    )


@given(st.text("aeE =.-ÉΣİß≠한\u0301\u0323\u0338\u00ad\u2019"))
def test_words_are_stable_and_do_not_depend_on_composition(text):
    words = tokenize(text)
    assert tokenize(" ".join(words)) == tokenize(unicodedata.normalize("NFD", text)) == words
