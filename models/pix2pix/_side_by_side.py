"""Tells whether the files given to `predict` are side-by-side pairs, or inputs alone."""

from collections.abc import Mapping, Sequence

from models.pix2pix._keys import Pix2PixKeys
from train import InputError

_TOLERANCE = 1.02
"""Two ratios of width to height within this factor count as one shape."""
_USUAL_ASPECTS = (2.0,)
"""Of a pair of squares, as in the data sets of the paper."""
_REMEDY = (
    "Pass --config.predict_input=pair to translate the input half of each file, or "
    "--config.predict_input=single to translate each file whole."
)


def input_half(config: Pix2PixKeys, sizes: Mapping[str, tuple[int, int]]) -> int | None:
    """The left (0) or the right (1), or None for the whole. `sizes` has each height and width."""
    return int(config.direction == "BtoA") if _are_pairs(config, sizes) else None


def _are_pairs(config: Pix2PixKeys, sizes: Mapping[str, tuple[int, int]]) -> bool:
    """Raises InputError where both readings remain."""
    if config.predict_input != "auto":
        return config.predict_input == "pair"
    trained = config.pair_aspects
    if config.colorize or trained == ():
        return False
    aspects = {path: width / height for path, (height, width) in sizes.items()}
    pairs = {p for p, aspect in aspects.items() if _within(aspect, trained or _USUAL_ASPECTS)}
    if not pairs:
        return False
    if trained is None:
        raise InputError(
            f"{min(pairs)} is twice as wide as high, like a side-by-side pair, and these weights "
            f"do not record whether they were trained on such pairs. {_REMEDY}"
        )
    if others := aspects.keys() - pairs:
        raise InputError(
            f"{min(pairs)} has the shape of the side-by-side pairs that the model was trained on, "
            f"but {min(others)} does not. {_REMEDY}"
        )
    # One file that is too wide to be an input alone shows that they all are pairs.
    if all(_within(2 * aspect, trained) for aspect in aspects.values()):
        raise InputError(
            f"The model was trained on side-by-side pairs of many shapes, and {min(pairs)} could "
            f"be such a pair or one half. {_REMEDY}"
        )
    return True


def _within(aspect: float, aspects: Sequence[float]) -> bool:
    return min(aspects) / _TOLERANCE <= aspect <= max(aspects) * _TOLERANCE
