"""Tells the user's own code from snugfit's and from its libraries'."""

import sysconfig
import traceback
from pathlib import Path

HOME = Path(__file__).resolve().parents[2]
_OURS = [HOME / name for name in ("snugfit", "train", "models", "configs")]
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def is_users_code(file: Path) -> bool:
    others = [*_OURS, Path(sysconfig.get_path("stdlib")).resolve()]
    installed = _LIBRARY_FOLDERS.intersection(file.parts) or any(map(file.is_relative_to, others))
    return file.suffix == ".py" and not installed


def users_frames(error: BaseException | None) -> str:
    """The lines of a traceback that lie in the user's code, for an error and its causes."""
    frames: list[traceback.FrameSummary] = []
    while error is not None:
        found = traceback.extract_tb(error.__traceback__)
        frames += [frame for frame in found if is_users_code(Path(frame.filename).resolve())]
        error = error.__cause__
    return "".join(traceback.format_list(frames))
