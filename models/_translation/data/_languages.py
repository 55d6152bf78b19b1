"""The names that files and headers give to languages."""

from collections.abc import Iterable

from models._translation.data._settings import Settings
from train import InputError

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


def language(name: str) -> str:
    """The two-letter code of a well-known language. Any other name stands for itself."""
    return CODES.get(name.lower(), name.lower())


def languages(settings: Settings) -> tuple[str, str]:
    return language(settings.source_lang), language(settings.target_lang)


def other_languages(place: object, found: Iterable[str], settings: Settings) -> InputError:
    return InputError(
        f"{place} has {', '.join(sorted(set(found)))}, but source_lang is {settings.source_lang} "
        f"and target_lang is {settings.target_lang}. Set --config.source_lang and "
        "--config.target_lang to two of those that it has."
    )
