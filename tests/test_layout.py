"""Models and configs use the trainer's public API. import-linter holds the other rules."""

import ast

import jax
import pytest

import train
import train.data
from tests.support import ROOT
from train.data._pipeline import batches
from train.task._binding import bind, task_of
from train.task._config_files import load_config


def imports(package):
    """Each file of a package, with every dotted name that it imports."""
    for file in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0 or package == "scripts", f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("package", ["models", "configs"])
def test_only_the_public_api_is_used(package):
    public = {f"{m.__name__}.{name}" for m in (train, train.data) for name in m.__all__}
    used = {name for _, name in imports(package) if name.startswith("train.")}
    assert used <= public


@pytest.mark.parametrize(
    ("package", "ours"), [("train", ["snugfit"]), ("scripts", ["snugfit", "train", "models"])]
)
def test_nothing_private_is_imported_from_below(package, ours):
    names = [name.split(".") for _, name in imports(package) if name.split(".")[0] in ours]
    assert names
    assert [name for name in names if any(part.startswith("_") for part in name)] == []


def test_the_tests_of_the_library_cannot_shadow_it():
    """A folder with an `__init__.py` would win wherever `tests` is on the import path."""
    assert (ROOT / "tests/snugfit").is_dir()
    assert not (ROOT / "tests/snugfit/__init__.py").exists()


def test_every_public_name_loads():
    assert [name for name in train.__all__ if not hasattr(train, name)] == []
    assert not hasattr(train, "Planning")


@pytest.mark.parametrize("name", [path.stem for path in (ROOT / "configs").glob("[!_]*.py")])
def test_every_configs_sample_has_its_planned_shape(name):
    config, data, vocabulary = bind(load_config(name), None, {}, skip_bad=False)
    task = task_of(config, vocabulary)
    batch = next(batches(data, config.batch_size, config.seed, 0))
    assert (
        jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), batch) in task.batch_shapes()
    )
    assert "sample" in data.notes[0]
