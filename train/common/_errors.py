"""The failures that a user can act on. The command line prints them without a traceback."""

import errno
import re
from collections.abc import Sequence
from pathlib import Path


class InputError(Exception):
    """Bad input. The message names the file or key, and the remedy (exit 2)."""


class NewerFormatError(InputError):
    """A file is whole, but a later release wrote it."""

    def __init__(self, path: object, version: object) -> None:
        super().__init__(f"{path} has format version {version}. Upgrade snugfit to open it.")


class DiskFullError(InputError, OSError):
    """The workdir has no room left."""


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def local_path(path: str | Path) -> Path:
    """Refuses an address such as gs://bucket/run, which would become a local folder named `gs:`."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", str(path)):
        raise InputError(
            f"{path} is an address, and snugfit reads and writes only local paths. Mount the "
            "storage, or copy the files."
        )
    return Path(path).expanduser()


class DivergedError(Exception):
    """A loss, gradient or weight stopped being finite. No checkpoint holds it (exit 1)."""

    def __init__(self, step: int, names: Sequence[str], in_a_row: int = 1) -> None:
        before = f", like the {in_a_row - 1} before it," if in_a_row > 1 else ""
        super().__init__(
            f"Step {step}{before} gave a value that is not finite for {', '.join(names)}, and was "
            "not saved. Check the data, or lower learning_rate."
        )


class OutOfMemoryError(MemoryError):
    """The device has less memory than even the smallest plan needs (exit 3)."""


class LostProcessError(RuntimeError):
    """Another process of the run is gone (exit 1)."""

    def __init__(self, cause: Exception) -> None:
        reason = str(cause).partition("\n")[0][:200]
        super().__init__(
            f"Lost contact with another process ({reason}). Start them all again to resume from "
            "the last checkpoint."
        )
