"""A digest of what examples hold, for `Data.fingerprint`."""

import hashlib
from pathlib import Path

import numpy as np

from train.data._problems import BadFileError


class Fingerprint:
    """Follows the parts added and their order. Its `str` is 16 hexadecimal digits."""

    def __init__(self, *parts: str | bytes | np.ndarray | Path) -> None:
        self._hash = hashlib.sha256()
        self.add(*parts)

    def add(self, *parts: str | bytes | np.ndarray | Path) -> None:
        """A `Path` stands for the bytes of its file, and not for its name or its times."""
        for part in parts:
            if isinstance(part, Path):
                part = file_digest(part)
            elif isinstance(part, np.ndarray):
                part = f"{part.dtype.str}{part.shape}".encode() + part.tobytes()
            elif isinstance(part, str):
                part = part.encode(errors="surrogatepass")
            self._hash.update(len(part).to_bytes(8))  # So that "ab", "c" is not "a", "bc".
            self._hash.update(part)

    def __str__(self) -> str:
        return self._hash.hexdigest()[:16]


def file_digest(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise BadFileError(path, str(error.strerror)) from None
