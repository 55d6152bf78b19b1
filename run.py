"""Runs a command in the locked environment, and builds that first if need be.

    python run.py python -m train --config=pix2pix
    python run.py pytest
    python run.py --extra=cuda python -m train --config=pix2pix

It needs Python 3.11 or later and nothing else, and installs only into this folder.
"""

import os
import subprocess
import sys
from pathlib import Path

UV = "uv==0.13.15"

root = Path(__file__).resolve().parent
tools = root / ".tools"
uv = tools / "bin" / "uv"
if not uv.exists():
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--upgrade",
        "--target",
        tools,
        UV,
    ]
    subprocess.run(install, check=True)
# uv is told which Python to use: left to search, it trips over inactive pyenv shims.
python = os.environ.get("UV_PYTHON", sys.executable)
os.execv(uv, [uv, "run", "--locked", "--project", root, "--python", python, *sys.argv[1:]])
