"""Where everything that can be computed again is kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """`$SNUGFIT_CACHE`, or else snugfit's folder in the user's cache."""
    return Path(os.environ.get("SNUGFIT_CACHE") or platformdirs.user_cache_dir("snugfit"))
