"""Runs a command in the locked environment, and builds that first if need be.

    python run.py python -m train --config=pix2pix
    python run.py pytest

It needs Python 3.11 or later and nothing else, and installs only into this folder. With an NVIDIA
card, it adds the version of CUDA that suits the card and its driver. To choose for yourself, put
--extra=cuda, --extra=cuda12 or --extra=target first, or set JAX_PLATFORMS=cpu.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

UV = "uv==0.13.15"

ROOT = Path(__file__).resolve().parent


def cuda_options(words: list[str]) -> list[str]:
    """The options of uv that bring CUDA for this machine's cards, unless the user has chosen."""
    driver = runpy.run_path(str(ROOT / "snugfit" / "_xla" / "_driver.py"))
    chosen = re.match(r"(--\S+ (\w+ )?)*--extra[= ](cuda|target)", " ".join(words))
    if chosen or os.getenv("JAX_PLATFORMS") == "cpu" or not (found := driver["suitable_cuda"]()):
        return []
    if found.cuda is None:
        return []  # The run itself says why it cannot use the card.
    print(f"Using CUDA {found.cuda}: {found.reason}.", file=sys.stderr)
    # JAX cannot load the plugins of two versions, so the other must go.
    plugins = (ROOT / ".venv").glob("lib/*/site-packages/jax_cuda*_plugin")
    stale = any(plugin.name != f"jax_cuda{found.cuda}_plugin" for plugin in plugins)
    return [f"--extra={driver['EXTRAS'][found.cuda]}", *["--exact"] * stale]


def main(words: list[str]) -> None:
    tools = ROOT / ".tools"
    if not (uv := tools / "bin" / "uv").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
        subprocess.run([*pip, "--target", tools, UV], check=True)
    # uv is told which Python to use: left to search, it trips over inactive pyenv shims.
    python = os.environ.get("UV_PYTHON", sys.executable)
    options = ["--locked", "--project", ROOT, "--python", python, *cuda_options(words)]
    os.execv(uv, [uv, "run", *options, *words])


if __name__ == "__main__":
    main(sys.argv[1:])
