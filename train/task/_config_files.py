"""Finds a config by its name or its file. This is the only way from the engine to a model."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from train.common._errors import InputError
from train.task._config import Config, suggest, with_values
from train.task._namesakes import built_in_names, share_names


def load_config(source: Config | str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    if isinstance(source, Config):
        return with_values(source, overrides or {})
    module = _import_file(Path(source)) if is_file(source) else _import_built_in(str(source))
    config = getattr(module, "config", None)
    if not isinstance(config, Config):
        raise InputError(f"{source} must define `config`, an instance of train.Config.")
    return with_values(config, overrides or {})


def lasting_source(source: Config | str | Path) -> str | None:
    """What a workdir records to find this config again from any folder."""
    if isinstance(source, Config):
        return None
    return str(Path(source).expanduser().resolve()) if is_file(source) else str(source).lower()


def is_file(source: str | Path) -> bool:
    return str(source).endswith(".py")


def _import_built_in(name: str) -> ModuleType:
    names = built_in_names("configs")
    if name.lower() not in names:
        raise InputError(
            f"Unknown config {name!r}. {suggest(name, names)} Your own is given as FILE.py."
        )
    share_names(sys.path)
    return importlib.import_module(f"configs.{name.lower()}")


def _import_file(path: Path) -> ModuleType:
    """Runs the file as Python runs a script: it can import its neighbours, and its project."""
    path = path.expanduser().resolve()
    if not path.is_file():
        raise InputError(f"The config file {path} does not exist. Check --config.")
    spec = importlib.util.spec_from_file_location(
        f"_snugfit_config_{path.stem.replace('.', '_')}", path
    )
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    _open_project(path)
    try:
        spec.loader.exec_module(module)
    except InputError:
        raise
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}," if lines else path
        raise InputError(f"{place} failed with {type(error).__name__}: {error}") from error
    return module


def project_folders(file: Path) -> list[str]:
    """Where a config file's imports are sought: beside it, above its `configs`, and here."""
    above = [folder.parent for folder in file.parents if folder.name == "configs"]
    return list(map(str, [file.parent, *above[:1], Path.cwd()]))


def _open_project(file: Path) -> None:
    beside, *project = project_folders(file)
    share_names([beside, *project, *sys.path])
    if beside not in sys.path:
        sys.path.insert(0, beside)
    sys.path.extend(folder for folder in project if folder not in sys.path)
