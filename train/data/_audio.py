"""The one audio reader. docs/data.md states its rules."""

import os
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr
from jaxtyping import Float

from train._errors import InputError
from train.data._survey import find_files

_SUFFIXES = (".wav", ".flac", ".ogg")
_MAX_SECONDS = 60
_BLOCK_FRAMES = 2**16
_UNKNOWN_LENGTH = 0x7FFF0000
"""Programs that write a WAV file to a pipe declare at least this many bytes."""


def find_audio(path: Path) -> list[Path]:
    """`path` if it is an audio file, or else those below it, in order and without hidden ones."""
    if path.is_file() and path.suffix.lower() in _SUFFIXES:
        return [path]
    return find_files(path, _SUFFIXES)


def read_audio(path: Path, sample_rate: int) -> Float[np.ndarray, " samples"]:
    """The mean of the channels at `sample_rate`, as float32 with full scale at 1."""
    try:
        with soundfile.SoundFile(os.fsencode(path)) as file:
            _check_length(file)
            resampler = soxr.ResampleStream(file.samplerate, sample_rate, 1)
            parts = []
            while len(block := file.read(_BLOCK_FRAMES, "float32", always_2d=True)):
                if not np.isfinite(block).all():
                    raise ValueError("holds samples that are not finite")
                parts.append(resampler.resample_chunk(block.mean(axis=1)))
            parts.append(resampler.resample_chunk(np.empty(0, np.float32), last=True))
        if not len(samples := np.concatenate(parts)):
            raise ValueError("holds no samples")
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path}: not readable as audio ({error.error_string})") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return samples


def _check_length(file: soundfile.SoundFile) -> None:
    # libsndfile reads what there is of a truncated WAV file, and says so only in its log.
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_LENGTH:
        raise ValueError(f"truncated to {sizes[2]} of its {sizes[1]} bytes of samples")
    if file.frames > _MAX_SECONDS * file.samplerate:
        raise ValueError(f"over the limit of {_MAX_SECONDS} seconds; cut it into clips")
