"""The user's code behind a run: the config file, and their own modules that it imports."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from train.common._files import replacing
from train.common._users_code import HOME, is_users_code
from train.task._config_files import is_file, project_folders

_CONFIG = "__config__.py"
"""The config file's name in a copy. Renaming the file is no change."""


@dataclass(frozen=True)
class Code:
    files: Mapping[str, bytes]
    """By their places in a copy, such as `nets/unet.py`. A built-in config has none."""

    @staticmethod
    def of(source: object) -> "Code":
        """Follows the imports as they are written, those inside functions too, and runs none."""
        if not (isinstance(source, str | Path) and is_file(source)):
            return Code({})
        config = Path(source).expanduser().resolve()
        folders = [*project_folders(config), *sys.path]
        files, waiting = {_CONFIG: config.read_bytes()}, [_CONFIG]
        while waiting:
            importer = waiting.pop()
            for module in _imports(files[importer], Path(importer).parent.parts):
                for place, file in _own_files(module, folders):
                    if place not in files and file != config:
                        files[place] = file.read_bytes()
                        waiting.append(place)
        return Code(files)

    @staticmethod
    def stored(folder: Path) -> "Code":
        files = (path for path in sorted(folder.rglob("*.py")) if path.is_file())
        return Code({path.relative_to(folder).as_posix(): path.read_bytes() for path in files})

    def save(self, folder: Path) -> None:
        """Makes `folder` a copy, which is there to be read and compared. It is never run."""
        stored = Code.stored(folder).files
        for place, content in self.files.items():
            if stored.get(place) != content:
                with replacing(folder / place) as partial:
                    partial.write_bytes(content)
        for place in stored.keys() - self.files.keys():
            (folder / place).unlink()

    def changes(self, other: "Code") -> list[str]:
        """Names the files that differ in more than comments, docstrings and layout."""
        return [
            "the config file" if place == _CONFIG else place
            for place in {**self.files, **other.files}
            if _meaning(self.files.get(place, b"")) != _meaning(other.files.get(place, b""))
        ]


def _imports(content: bytes, package: Sequence[str]) -> Iterator[Sequence[str]]:
    """Each dotted name that may be a module, in parts."""
    for node in ast.walk(_parse(content)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name.split(".") for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                base = list(package[: len(package) - level + 1]) if level else []
                base += module.split(".") if module else []
                yield from ([*base, alias.name] for alias in names)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield name.split(".")


def _own_files(module: Sequence[str], folders: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """The module's file and its packages', where they are neither a library's nor snugfit's."""
    if module[0] == "train" or module[0] in sys.stdlib_module_names:
        return
    if module[0] in ("models", "configs"):  # The user's share these names with ours.
        folders = [folder for folder in folders if Path(folder).resolve() != HOME]
    for depth, name in enumerate(module, start=1):
        spec = PathFinder.find_spec(name, folders)
        if spec is None or (spec.origin and not is_users_code(Path(spec.origin).resolve())):
            return
        is_package = spec.submodule_search_locations is not None
        if spec.origin:
            place = "/".join(module[:depth]) + ("/__init__.py" if is_package else ".py")
            yield place, Path(spec.origin).resolve()
        if not is_package:
            return
        places = [str(Path(folder, name)) for folder in folders]
        folders = [str(Path(spec.origin).parent)] if spec.origin else places


def _meaning(content: bytes) -> str:
    tree = _parse(content)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_text(statement)]
    return ast.dump(tree)


def _is_text(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _parse(content: bytes) -> ast.Module:
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError, RecursionError):  # Such a file counts byte for byte.
        return ast.Module([ast.Return(ast.Constant(content))], [])
