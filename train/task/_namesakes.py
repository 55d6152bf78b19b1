"""Lets the user's `models` and `configs` share their names with the built-in packages.

The built-in package keeps the name, and also answers for the user's modules. None of the user's
code runs until something of theirs is imported. docs/install.md states the rules.
"""

import importlib
import importlib.abc
import importlib.util
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_HOME = Path(__file__).resolve().parents[2]


def built_in_names(package: str) -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(_HOME / package)])]


def share_names(folders: Sequence[str]) -> None:
    """Makes both packages importable, each with its first namesake in `folders`."""
    packages = [_import_package("models"), _import_package("configs")]
    for package in filter(None, packages):
        shared = any(isinstance(f, _Namesake) and f.package is package for f in sys.meta_path)
        if not shared and (spec := _find_namesake(package.__name__, folders)):
            _Namesake(package, spec).install()


def _import_package(name: str) -> ModuleType | None:
    """The built-in package, or None if a script has already imported its own under that name."""
    home = _HOME / name
    if name not in sys.modules:
        spec = PathFinder.find_spec(name, [str(_HOME)])
        assert spec is not None
        _execute(spec, importlib.util.module_from_spec(spec))
    module = sys.modules[name]
    if module.__spec__ and Path(module.__spec__.origin or "").resolve().parent == home:
        return module
    if str(home) not in (path := vars(module).setdefault("__path__", [])):
        path.append(str(home))
    return None


def _find_namesake(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    for folder in folders:
        if Path(folder).resolve() != _HOME and (spec := _find_code(name, [folder])):
            return spec
    return None


def _find_code(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    """Like Python's search, but a folder with no code, such as one of weights, is no package."""
    spec = PathFinder.find_spec(name, folders)
    if spec is None or spec.origin:
        return spec
    # A namespace package's own list would be worked out again from `sys.path`.
    places = [Path(folder, name.rpartition(".")[2]).absolute() for folder in folders]
    spec.submodule_search_locations = [str(p) for p in places if any(p.rglob("*.py"))]
    return spec if spec.submodule_search_locations else None


def _execute(spec: ModuleSpec, module: ModuleType) -> None:
    sys.modules[spec.name] = module
    if spec.origin and spec.loader:
        spec.loader.exec_module(module)


class _Namesake(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """The user's package or module, imported through the built-in package of the same name."""

    def __init__(self, package: ModuleType, spec: ModuleSpec) -> None:
        self.package, self._spec = package, spec
        self._folders = list(spec.submodule_search_locations or ())
        self._built_in = {f"{spec.name}.{name}" for name in built_in_names(spec.name)}
        self._displaced: dict[str, ModuleType] = {}
        self._started = False

    def install(self) -> None:
        if self._spec.name == "models":
            self._displace([name for name in self._built_in if _find_code(name, self._folders)])
        self.package.__path__.extend(f for f in self._folders if f not in self.package.__path__)
        vars(self.package)["__getattr__"] = self._attribute
        sys.meta_path.insert(0, self)

    def _displace(self, names: Sequence[str]) -> None:
        """Frees names for the user's modules, once all built-in code has taken what it needs."""
        if names:
            for package in ("models", "configs"):
                for module in pkgutil.walk_packages([str(_HOME / package)], f"{package}."):
                    importlib.import_module(module.name)
        for name in names:
            self._displaced[name] = sys.modules.pop(name)
            delattr(self.package, name.rpartition(".")[2])

    def _start(self) -> None:
        """Runs the user's `__init__.py` or single module, in the package's namespace."""
        if self._started or not (self._spec.origin and self._spec.loader):
            return
        self._started, self.package.__file__ = True, self._spec.origin
        try:
            self._spec.loader.exec_module(self.package)
        except BaseException:
            self._started = False
            raise

    def _attribute(self, name: str) -> Any:
        probe = name.startswith("__") and name not in ("__all__", "__version__")
        if not probe and self._answers_for(f"{self._spec.name}.{name}"):
            self._start()
        if name not in vars(self.package):
            raise AttributeError(f"module {self._spec.name!r} has no attribute {name!r}")
        return vars(self.package)[name]

    def _answers_for(self, name: str) -> bool:
        ours = name in self._built_in and name not in self._displaced
        return name.rpartition(".")[0] == self._spec.name and not ours

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if self._answers_for(name) and (spec := _find_code(name, self._folders)):
            return ModuleSpec(name, self, origin=spec.origin, loader_state=spec)
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        """Replaces `stand_in` with the user's module, which their `__init__.py` may import."""
        assert stand_in.__spec__ is not None
        spec: ModuleSpec = stand_in.__spec__.loader_state
        del sys.modules[spec.name]
        self._start()
        if spec.name not in sys.modules:
            module = importlib.util.module_from_spec(spec)
            if built_in := self._displaced.get(spec.name):
                vars(module)["__getattr__"] = lambda name: _inherited(built_in, name)
            _execute(spec, module)


def _inherited(built_in: ModuleType, name: str) -> Any:
    if name == "__all__":  # It would hide the user's own names from `import *`.
        raise AttributeError(name)
    return getattr(built_in, name)
