"""A clip of any length as a log-mel picture of one size."""

import functools
import math

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

_WINDOW_SECONDS = 0.032
_TRIM_DECIBELS = 40
_FLOOR_DECIBELS = 80
_SILENT_POWER = 1e-20
_BLOCK_SAMPLES = 2**16

Samples = Float[np.ndarray, " samples"]


def log_mel(
    samples: Samples, sample_rate: int, bands: int, frames: int
) -> Float[np.ndarray, "bands frames"]:
    """float32, lowest band first. 1 is the clip's peak, and 0 the floor below it."""
    window = max(4, round(_WINDOW_SECONDS * sample_rate))
    samples = _trim(samples - samples.mean(dtype=np.float64), window // 4)
    # A long clip has several windows to a frame, so that they overlap by half and miss nothing.
    count = frames * math.ceil(len(samples) / frames / (window // 2))
    centres = ((np.arange(count) + 0.5) * len(samples) / count).astype(int)
    windows = sliding_window_view(np.pad(samples, window // 2), window)
    hann = np.hanning(window + 1)[:-1]
    fft_size, filters = _mel_filters(sample_rate, window, bands)
    power = np.concatenate(
        [
            np.abs(np.fft.rfft(windows[block] * hann, fft_size)) ** 2 @ filters
            for block in np.array_split(centres, math.ceil(count * fft_size / _BLOCK_SAMPLES))
        ]
    )
    power = power.reshape(frames, -1, bands).mean(axis=1).T
    if power.max() < _SILENT_POWER:
        return np.zeros((bands, frames), np.float32)
    decibels = 10 * np.log10(np.maximum(power / power.max(), _SILENT_POWER))
    return (1 + decibels / _FLOOR_DECIBELS).clip(0, 1).astype(np.float32)


def working_bytes(samples: int) -> int:
    """The copies of a clip, and of one block of its windows, that `log_mel` holds at once."""
    return 32 * (samples + _BLOCK_SAMPLES)


def _trim(samples: Samples, step: int) -> Samples:
    """From the first to the last stretch of `step` samples that is not far below the loudest."""
    energy = np.add.reduceat(samples**2, np.arange(0, len(samples), step))
    loud = np.flatnonzero(energy >= energy.max() * 10 ** (-_TRIM_DECIBELS / 10))
    return samples[loud[0] * step : (loud[-1] + 1) * step]


@functools.cache
def _mel_filters(
    sample_rate: int, window: int, bands: int
) -> tuple[int, Float[np.ndarray, "bins bands"]]:
    """Triangles of unit sum, evenly spaced in mel = 2595 log10(1 + f / 700) up to Nyquist."""
    edges = 700 * ((1 + sample_rate / 2 / 700) ** np.linspace(0, 1, bands + 2) - 1)
    # Padding the window makes the bins finer than the lowest band, so that none is empty.
    fft_size = 2 ** math.ceil(math.log2(max(window, sample_rate / edges[1])))
    hertz = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    filters = np.stack([np.interp(hertz, edges[b : b + 3], [0, 1, 0]) for b in range(bands)], 1)
    return fft_size, filters / filters.sum(axis=0)
