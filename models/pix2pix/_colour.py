"""sRGB and CIELAB (D65), scaled as the network sees them: L / 50 - 1, and a and b over 110."""

import numpy as np
from jaxtyping import Float

Picture = Float[np.ndarray, "height width channels"]

_RGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_RGB_TO_RELATIVE_XYZ = (_RGB_TO_XYZ / _RGB_TO_XYZ.sum(1, keepdims=True)).T.astype(np.float32)
_F_TO_LAB = np.array([[0, 500, 0], [116, -500, 200], [0, 0, -200]]) / np.array([50, 110, 110])
_OFFSET = np.array([16 / 50 + 1, 0, 0], np.float32)
_KNEE = 6 / 29


def rgb_to_lab(rgb: Picture) -> Picture:
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = _times(linear, _RGB_TO_RELATIVE_XYZ)
    f = np.where(xyz > _KNEE**3, np.cbrt(xyz), xyz / (3 * _KNEE**2) + 4 / 29)
    return _times(f, _F_TO_LAB) - _OFFSET


def lab_to_rgb(lab: Picture) -> Picture:
    f = _times(lab + _OFFSET, np.linalg.inv(_F_TO_LAB))
    xyz = np.where(f > _KNEE, f**3, 3 * _KNEE**2 * (f - 4 / 29))
    linear = _times(xyz, np.linalg.inv(_RGB_TO_RELATIVE_XYZ)).clip(0, 1)
    return np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


def _times(picture: Picture, matrix: np.ndarray) -> Picture:
    # Not `@`: BLAS would start threads and keep their buffers.
    return np.einsum("hwi,ij->hwj", picture, matrix.astype(np.float32))
