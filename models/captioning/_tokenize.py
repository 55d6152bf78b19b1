"""neuraltalk2's rule for cleaning a caption and splitting it at spaces, extended beyond ASCII."""

import string
import unicodedata

_ALSO_DELETED = (
    string.punctuation
    + "\N{ACUTE ACCENT}"  # Often typed for an apostrophe.
    + "\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\N{WORD JOINER}\N{ZERO WIDTH NO-BREAK SPACE}"
    + "\N{LEFT-TO-RIGHT MARK}\N{RIGHT-TO-LEFT MARK}"
)


class _Deletions(dict[int, int | None]):
    """A table for `str.translate` that learns each character when it first meets it."""

    def __missing__(self, code: int) -> int | None:
        character = chr(code)
        category = unicodedata.category(character)
        control = category == "Cc" and not character.isspace()
        self[code] = None if category[0] == "P" or control or character in _ALSO_DELETED else code
        return self[code]


_DELETIONS = _Deletions()


def tokenize(text: str) -> list[str]:
    """Lower case, without punctuation, split on white space: "A T-shirt." is a, tshirt."""
    # Composing comes first as well as last, since "=" and a combining stroke are one symbol.
    kept = unicodedata.normalize("NFC", text).lower().translate(_DELETIONS)
    return unicodedata.normalize("NFC", kept).split()
