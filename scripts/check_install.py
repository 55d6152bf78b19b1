"""Installs snugfit into a clean environment, and uses it outside the checkout.

    python scripts/check_install.py --python=python3.11 --python=python3.12 --steps=2
    python run.py python scripts/check_install.py --quick

The first installs with pip, from a wheel and from a git URL of the last commit, and resolves the
dependencies afresh. The second is CI's: the wheel alone, on the locked versions from uv's cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("snugfit", "train", "models", "configs")
PROJECT = {
    "train.py": 'raise SystemExit("The user\'s train.py was imported.")',
    "models/__init__.py": "from .sizes import SIZES",
    "models/sizes.py": "SIZES = dict(image_size=16, levels=3, ngf=4, discriminator_layers=1)",
    "configs/__init__.py": "",
    "configs/mine.py": (
        "from models import SIZES\n"
        "from models.pix2pix import Pix2PixConfig\n"
        "config = Pix2PixConfig(**SIZES, use_gan=False)"
    ),
}
OWN_LOOP = """
import sys
import jax.numpy as jnp
import snugfit

step = snugfit.jit(lambda x: jnp.exp(x @ x.T).max(0) @ x + 1, memory_limit="1GiB")
assert step(jnp.zeros((8, 4))).sum() == 4
assert not {"train", "flax", "optax", "orbax", "tensorflow_datasets"} & set(sys.modules)
print(step.report(jnp.zeros((8, 4))).peak_bytes // 2**20)
"""
IMPORT_EVERYTHING = f"""
import importlib, pkgutil
for name in {PACKAGES}:
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        if module.name != "train.__main__":
            importlib.import_module(module.name)
"""


def run(*words: str | Path, cwd: Path = ROOT, **variables: str) -> str:
    """The command's output, which is shown only if it fails."""
    inherited = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = subprocess.run(
        words, cwd=cwd, env=inherited | variables, capture_output=True, text=True, check=False
    )
    if result.returncode:
        command = " ".join(map(str, words))
        sys.exit(f"{result.stdout}{result.stderr}\nStatus {result.returncode} from: {command}")
    return result.stdout


def install_with_pip(python: str, source: str, folder: Path) -> None:
    run(python, "-m", "venv", folder / "env")
    pip = folder / "env/bin/pip"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    run(pip, "install", next(folder.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}")
    run(pip, "check")


def install_locked(python: str, folder: Path) -> None:
    """The lock file only picks versions, so a dependency that the wheel omits is not installed."""
    uv, versions = os.environ.get("UV", "uv"), folder / "versions.txt"
    run(uv, "build", "--wheel", "--python", python, "--out-dir", folder)
    versions.write_text(
        run(uv, "export", "--frozen", "--python", python, "--no-emit-project", "--no-hashes")
    )
    run(uv, "venv", "--python", python, "env", cwd=folder)
    wheel = next(folder.glob("*.whl"))
    run(uv, "pip", "install", "--python", "env", "--constraints", versions, wheel, cwd=folder)


def check_contents(folder: Path) -> None:
    (installed,) = folder.glob("env/lib/python*/site-packages")
    files = run("git", "ls-files", "-z", *PACKAGES).split("\0")
    if missing := [f for f in files if (ROOT / f).exists() and not (installed / f).exists()]:
        sys.exit(f"The install lacks {', '.join(missing)}.")
    run(folder / "env/bin/python", "-c", IMPORT_EVERYTHING, cwd=folder)


def train_built_in(folder: Path, steps: int | None) -> str:
    (here := folder / "empty").mkdir()
    words = ["-m", "train", "--config=pix2pix_small", *([f"--steps={steps}"] if steps else [])]
    run(folder / "env/bin/python", *words, cwd=here, SNUGFIT_CACHE=str(folder / "cache"))
    return f"pix2pix_small: {outcome(here)}"


def train_beside_own_files(folder: Path) -> str:
    here = folder / "project"
    for name, text in PROJECT.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(f"{text}\n")
    words = [folder / "env/bin/snugfit", "--config=configs/mine.py", "--steps=2"]
    run(*map(str, words), cwd=here, SNUGFIT_CACHE=str(folder / "cache"), PYTHONPATH=str(here))
    return f"own files: {outcome(here)}"


def use_library(folder: Path) -> str:
    (here := folder / "loop").mkdir()
    (here / "train.py").write_text(OWN_LOOP)
    peak = run(folder / "env/bin/python", "train.py", cwd=here, SNUGFIT_CACHE=str(folder / "cache"))
    return f"own loop: {peak.strip()} MiB"


def outcome(folder: Path) -> str:
    (page,) = folder.glob("runs/*/index.html")
    summary = json.loads(page.with_name("summary.json").read_text())
    return f"{summary['steps']} steps, loss {summary['loss']:.4g}"


def check(python: str, source: str, steps: int | None, *, quick: bool) -> str:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="snugfit-install-") as name:
        folder = Path(name)
        if quick:
            install_locked(python, folder)
        else:
            install_with_pip(python, source, folder)
        check_contents(folder)
        results = [] if quick else [train_built_in(folder, steps)]
        results += [use_library(folder), train_beside_own_files(folder)]
        (jax,) = folder.glob("env/lib/python*/site-packages/jax-*.dist-info")
    seconds = time.monotonic() - started
    return f"{source}, {jax.parts[-3]}, {jax.stem}: {'; '.join(results)} ({seconds:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python", action="append", help="may be repeated (default: this one)")
    parser.add_argument("--source", choices=("wheel", "git"), help="default: both")
    parser.add_argument("--steps", type=int, help="of pix2pix_small (default: its whole run)")
    parser.add_argument("--quick", action="store_true", help="the check that CI runs")
    flags = parser.parse_args()
    sources = ["wheel"] if flags.quick else [flags.source] if flags.source else ["wheel", "git"]
    for python in flags.python or [sys.executable]:
        for source in sources:
            print(check(python, source, flags.steps, quick=flags.quick), flush=True)


if __name__ == "__main__":
    main()
