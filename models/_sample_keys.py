"""Keys about a user's data, which a run on a built-in sample would ignore."""

from collections.abc import Iterable

from train import Config


def ignored_keys(config: Config, keys: Iterable[str]) -> str | None:
    """Why training on the sample should be refused, if any of `keys` is set."""
    files = ("train_files", "validation_files", "test_files")
    if not (given := " and ".join(key for key in (*files, *keys) if getattr(config, key))):
        return None
    return f"A run on the built-in sample would ignore {given}. Give --data, or unset {given}."
