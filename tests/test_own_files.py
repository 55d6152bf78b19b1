"""snugfit in a folder that has the user's own `train.py`, `models` and `configs`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

TRAP = "raise SystemExit('ran ' + __file__)"
# Stand-ins for the built-in packages, which keep JAX out of the many processes below.
BUILT_IN = {
    "models/beam_search.py": "WIDTH = 'our width'",
    "models/pix2pix/__init__.py": "from models.pix2pix._config import Pix2PixConfig",
    "models/pix2pix/_config.py": (
        "import dataclasses, train\n"
        "@dataclasses.dataclass(frozen=True, kw_only=True)\n"
        "class Pix2PixConfig(train.Config):\n"
        "    def task(self):\n"
        "        from models.pix2pix._task import WIDTH\n"
        "        return WIDTH"
    ),
    "models/pix2pix/_task.py": "from models.beam_search import WIDTH",
    "configs/pix2pix.py": "from models.pix2pix import *\nconfig = Pix2PixConfig(seed=1)",
}
OURS = (
    "import train\n"
    "from configs.pix2pix import config as base\n"
    "from models.pix2pix import Pix2PixConfig\n"
    "assert type(base) is Pix2PixConfig and isinstance(base, train.Config)\n"
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run(words, folder, *path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """An install with the real entry point, config loader and `__init__.py` files."""
    real = ["_snugfit.py", "models/__init__.py", "configs/__init__.py"]
    real += [file.relative_to(ROOT) for file in (ROOT / "train").rglob("*.py")]
    files = {name: (ROOT / name).read_text() for name in real}
    return write(tmp_path_factory.mktemp("home"), files | BUILT_IN)


@pytest.fixture
def load(home, tmp_path):
    def load(files, *sources, on_path=False, folder=tmp_path, first=""):
        """The seed and width of each config, loaded in one new process."""
        write(tmp_path, {"train.py": TRAP, **files})
        script = (
            f"{first}\nimport _snugfit; _snugfit._import_engine()\n"
            "from train.task._config_files import load_config\n"
            f"for config in map(load_config, {sources}): print(config.seed, config.task())"
        )
        result = run([sys.executable, "-P", "-c", script], folder, *[tmp_path] * on_path, home)
        return result.stdout.splitlines() + result.stderr.splitlines()[-1:]

    return load


@pytest.mark.parametrize("on_path", [False, True])
@pytest.mark.parametrize(
    ("files", "line"),
    [
        ({"models/net.py": "SEED = 7"}, "from models.net import SEED"),
        ({"models/deep/net.py": "SEED = 7"}, "from models.deep.net import SEED"),
        ({"models.py": "from utils import SEED", "utils.py": "SEED = 7"}, "from models import *"),
        (
            {
                "models/__init__.py": "RUNS = []\nfrom .net import SEED",
                "models/net.py": "import models\nmodels.RUNS.append(7)\nSEED = sum(models.RUNS)",
                "configs/__init__.py": "",
                "configs/base.py": "from models.net import SEED",
            },
            "from configs.base import SEED",
        ),
    ],
)
def test_one_config_imports_the_users_models_and_ours(load, files, line, on_path):
    files = files | {"configs/mine.py": f"{line}\n{OURS}config = Pix2PixConfig(seed=SEED)"}
    found = load(files, "configs/mine.py", "pix2pix", on_path=on_path)
    assert found == ["7 our width", "1 our width"]


def test_none_of_the_users_code_runs_unless_it_is_imported(load):
    traps = ["models/__init__.py", "models/beam_search.py", "configs/__init__.py"]
    files = dict.fromkeys([*traps, "configs/pix2pix.py"], TRAP)
    files |= {"models/pix2pix/weights.bin": "", "mine.py": f"{OURS}config = base"}
    assert load(files, "pix2pix", "mine.py", on_path=True) == ["1 our width"] * 2


def test_a_module_with_a_built_in_name_is_the_users_but_never_reaches_built_in_code(load):
    files = {
        "models/beam_search.py": "WIDTH = 7",
        "models/pix2pix.py": "MORE = 2",
        "configs/pix2pix.py": (
            "from models.beam_search import WIDTH\nfrom models.pix2pix import MORE\n"
            f"{OURS}config = Pix2PixConfig(seed=base.seed + WIDTH * MORE)"
        ),
    }
    assert load(files, "configs/pix2pix.py", "pix2pix") == ["15 our width", "1 our width"]


def test_a_config_finds_its_project_from_another_folder(load, tmp_path, tmp_path_factory):
    source = f"from models import net\n{OURS}config = Pix2PixConfig(seed=net.SEED)"
    files = {"models/net.py": "SEED = 7", "configs/gan/mine.py": source}
    elsewhere = write(tmp_path_factory.mktemp("elsewhere"), {"models.py": TRAP})
    assert load(files, f"{tmp_path}/configs/gan/mine.py", folder=elsewhere) == ["7 our width"]


@pytest.mark.parametrize("files", [{}, {"models/__init__.py": ""}])
def test_a_script_imports_its_own_models_and_then_a_built_in_config(load, files):
    files = files | {"models/net.py": "print('net')"}
    assert load(files, "pix2pix", on_path=True, first="import models.net") == ["net", "1 our width"]


def test_a_failure_in_the_users_package_is_reported(load):
    files = {"models/__init__.py": "import absent", "mine.py": "\nfrom models import Net"}
    (message,) = load(files, "mine.py")
    assert "mine.py, line 2, failed with ModuleNotFoundError: No module named 'absent'" in message


def test_the_command_and_its_jobs_run_beside_the_users_files(tmp_path):
    files = {
        "train.py": TRAP,
        "models/__init__.py": "",
        "models/net.py": (
            "import dataclasses, train\n"
            "@dataclasses.dataclass(frozen=True, kw_only=True)\n"
            "class Mine(train.Config):\n"
            "    def task(self): raise train.InputError('The job reached my task.')"
        ),
        "configs/mine.py": "from models.net import Mine\nconfig = Mine()",
    }
    words = ["sweep", "--config=configs/mine.py", "--grid=seed=1", "--plan_only", "--workdir=out"]
    command = Path(sys.executable).with_name("snugfit")
    result = run([command, *words], write(tmp_path, files), tmp_path)
    assert (result.returncode, result.stderr) == (2, "error: The job reached my task.\n")
    assert json.loads((tmp_path / "out/jobs/001/state.json").read_text())["bad_input"]
