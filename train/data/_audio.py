"""The one audio reader. docs/data.md states its rules."""

import io
import os
import re
from pathlib import Path

import numpy as np
import soundfile
import soxr
from jaxtyping import Float

from train.data._folders import file_names, open_file
from train.data._problems import BadFileError

_SUFFIXES = (
    *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".au"),
    *(".snd", ".caf", ".w64", ".rf64", ".sph", ".nist", ".voc", ".sf", ".ircam", ".paf", ".pvf"),
    *(".htk", ".svx", ".8svx", ".avr", ".sds", ".sd2", ".wve", ".xi", ".mpc2k", ".mat4", ".mat5"),
    *(".wavex", ".mp1", ".mp2"),
)
_OTHER_SUFFIXES = (".m4a", ".aac", ".wma", ".amr", ".webm")
"""Sounds that are not read. They are named as bad records, and never passed over."""
_MAX_SECONDS = 60
_MAX_RATE = 2_000_000
_BLOCK_FRAMES = 2**16
_UNKNOWN_LENGTH = 0x7F000000
"""Programs that write to a pipe declare at least this many bytes or frames."""
_SIZES = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M)
_CUT = re.compile("lacks an end-of-stream|truncated file")


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile seeks after each read, which fails in a FLAC file of unknown length."""
        return False


def is_sound(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES + _OTHER_SUFFIXES)


def find_audio(path: Path) -> list[Path]:
    """`path` if it is an audio file, or else those below it, in order and without hidden ones."""
    if not path.is_dir():
        return [path] * (path.is_file() and is_sound(path.name))
    return [path / name for name in file_names(path) if is_sound(name)]


def read_audio(
    path: Path | bytes, sample_rate: int, name: str | None = None
) -> Float[np.ndarray, " samples"]:
    """The mean of the channels at `sample_rate`, as float32 with full scale at 1.

    `path` may be the encoded bytes themselves. Errors then call them `name`.
    """
    name = name or ("An encoded sound" if isinstance(path, bytes) else str(path))
    try:
        if not isinstance(path, bytes):
            open_file(path).close()
        with _Stream(io.BytesIO(path) if isinstance(path, bytes) else os.fsencode(path)) as file:
            return _samples(file, sample_rate)
    except soundfile.LibsndfileError as error:
        suffix = os.path.splitext(name)[1].lower()
        cause = f"not readable as audio ({error.error_string})"
        if suffix in _OTHER_SUFFIXES:
            cause = f"the {suffix[1:].upper()} format is not read; save it as WAV or FLAC"
        raise BadFileError(name, cause) from None
    except OSError as error:
        raise BadFileError(name, str(error.strerror)) from None
    except ValueError as error:
        raise BadFileError(name, str(error)) from None


def _samples(file: soundfile.SoundFile, sample_rate: int) -> np.ndarray:
    if file.samplerate > _MAX_RATE:
        raise ValueError(f"its rate of {file.samplerate:,} Hz is over the limit of {_MAX_RATE:,}")
    declared = file.frames if file.frames < _UNKNOWN_LENGTH else 0
    resampler, parts, frames = soxr.ResampleStream(file.samplerate, sample_rate, 1), [], 0
    # Resampling makes a block of a very low rate far longer, so the limit bounds it too.
    size = min(_MAX_SECONDS * file.samplerate, _BLOCK_FRAMES // max(1, file.channels // 8))
    while max(declared, frames) <= _MAX_SECONDS * file.samplerate:
        if not len(block := file.read(size, "float32", always_2d=True)):
            break
        if not np.isfinite(block).all():
            raise ValueError("holds samples that are not finite")
        frames += len(block)
        parts.append(resampler.resample_chunk(block.mean(axis=1)))
    else:
        raise ValueError(f"over the limit of {_MAX_SECONDS} seconds; cut it into clips")
    # libsndfile reads what there is of a truncated file, and says so only in its log. The length
    # that an MP3 file declares may be an estimate.
    short = any(int(n) < int(said) < _UNKNOWN_LENGTH for said, n in _SIZES.findall(file.extra_info))
    if short or _CUT.search(file.extra_info) or frames < 0.9 * declared:
        raise ValueError(f"truncated after {frames / file.samplerate:.2f} seconds")
    parts.append(resampler.resample_chunk(np.empty(0, np.float32), last=True))
    if not len(samples := np.concatenate(parts)):
        raise ValueError("holds no samples")
    return samples
