"""The names that files and headers give to languages."""

from collections.abc import Iterable

from train.common._errors import InputError
from train.data._keys import SentenceKeys

_NAMES = """
    ar ara arabic, bg bul bulgarian, bn ben bengali, cs ces cze czech, da dan danish,
    de deu ger german deutsch allemand, el ell greek, en eng english anglais englisch inglés,
    es spa spanish español espagnol, et est estonian, fa fas pes persian, fi fin finnish,
    fr fra fre french français francais französisch francés, he heb hebrew, hi hin hindi,
    hu hun hungarian, id ind indonesian, it ita italian italiano, ja jpn japanese, ko kor korean,
    nl nld dutch nederlands, pl pol polish, pt por portuguese português, ro ron romanian,
    ru rus russian, sv swe swedish, th tha thai, tr tur turkish, uk ukr ukrainian,
    vi vie vietnamese, zh zho cmn chinese
"""
CODES = {name: names.split()[0] for names in _NAMES.split(",") for name in names.split()}
ROLES = dict.fromkeys(("source", "src", "input", "original"), "source") | dict.fromkeys(
    ("target", "tgt", "trg", "output", "translation"), "target"
)


def language(name: str) -> str:
    """The two-letter code of a well-known language. Any other name stands for itself."""
    return CODES.get(name.lower(), name.lower())


def languages(keys: SentenceKeys) -> tuple[str, str]:
    return language(keys.source_lang), language(keys.target_lang)


def other_languages(place: object, found: Iterable[str], keys: SentenceKeys) -> InputError:
    return InputError(
        f"{place} has {', '.join(sorted(set(found)))}, but source_lang is {keys.source_lang} "
        f"and target_lang is {keys.target_lang}. Set --config.source_lang and "
        "--config.target_lang to two of those that it has."
    )
