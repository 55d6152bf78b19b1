"""Audio files. Each is read once, and its spectrogram kept in a temporary file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from models.capsnet._data._found import Entry, Found, parts_of
from models.capsnet._data._items import Wanted
from models.capsnet._data._spectrogram import log_mel, working_bytes
from train import InputError
from train.data import Fingerprint, RowFile, read_audio, survey_files

_DEFAULT_SIZE = (36, 60)


def open_sounds(
    folder: Path, entries: Iterable[Entry], wanted: Wanted, notes: list[str], *, skip_bad: bool
) -> Found:
    def read(entry: Entry) -> np.ndarray:
        if entry.label is None:
            raise InputError(
                f"{folder / entry.name}: no label; name it LABEL_anything or use class folders"
            )
        return read_audio(folder / entry.name, wanted.sample_rate)

    bands, frames = wanted.size or _DEFAULT_SIZE
    rows = RowFile.temporary((bands, frames, 1), np.float32)
    good, longest, fingerprint = [], 0, Fingerprint()
    for entry, samples in survey_files(entries, read, "sound", notes, skip_bad=skip_bad):
        rows.append(log_mel(samples, wanted.sample_rate, bands, frames)[..., None])
        good.append(entry)
        longest = max(longest, len(samples))
        if not entry.validation:
            fingerprint.add(folder / entry.name, str(entry.label))
    parts = parts_of(
        good,
        lambda index: (good[index].name, rows[index].copy()),
        lambda index: folder / good[index].name,
    )
    return Found(*parts, (bands, frames, 1), working_bytes(longest), str(fingerprint), audio=True)
