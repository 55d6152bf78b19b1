"""A baseline's step, from snugfit's config, weights and batch. It needs PyTorch and NumPy alone."""

import ctypes
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from baselines.base import Baseline, Tensors
from baselines.capsnet import CapsNet
from baselines.captioning import Captioner
from baselines.pix2pix import Pix2Pix
from baselines.rnnsearch import RNNsearch
from baselines.transformer import Transformer
from contenders import serve

_BASELINES: dict[str, type[Baseline]] = {
    "capsnet": CapsNet,
    "capsnet_speech": CapsNet,
    "captioning": Captioner,
    "pix2pix": Pix2Pix,
    "rnnsearch": RNNsearch,
    "transformer": Transformer,
}


class PyTorch:
    def __init__(self, config: str, folder: str, form: str, on_gpu: bool) -> None:
        """`form` is "eager", "careful" or "compiled"."""
        torch.backends.cudnn.allow_tf32 = False  # Both sides compute in true float32.
        torch.backends.cudnn.benchmark = True
        self._folder, self._on_gpu = Path(folder), on_gpu
        values = SimpleNamespace(**json.loads((self._folder / "config.json").read_text()))
        torch.optim.Adam([torch.zeros(1)])  # The first optimiser imports 100 MiB of modules.
        self._runtime_bytes = _status_bytes("VmRSS")
        self._model = _BASELINES[config](values, self._load("weights"), careful=form == "careful")
        self._batch = self._load("batch")
        if form == "compiled":
            self._model.compile()
        if form == "compiled" or on_gpu:
            self._model.step(self._batch, update=False)
        if on_gpu:  # Timing cuDNN's algorithms takes workspace that later steps do not need.
            torch.cuda.reset_peak_memory_stats()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Loading is no part of the peak.

    def step(self) -> dict[str, float]:
        seconds, loss = self._timed(lambda: self._model.step(self._batch))
        return {"seconds": seconds, "loss": loss}

    def facts(self) -> dict[str, Any]:
        if self._on_gpu:
            return {"observed_bytes": torch.cuda.max_memory_allocated()}
        return {"observed_bytes": _status_bytes("VmHWM") - self._runtime_bytes}

    def arithmetic(self) -> int:
        """The floating-point operations in one step's matmuls and convolutions."""
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self._model.step(self._batch, update=False)
        return counter.get_total_flops()

    def matmul_rate(self) -> float:
        """Operations a second in a large square matmul."""
        side = 8192 if self._on_gpu else 2048
        square = torch.rand(side, side, device="cuda" if self._on_gpu else "cpu")
        return 2 * side**3 / min(self._timed(lambda: square @ square)[0] for _ in range(3))

    def compare(self) -> dict[str, Any]:
        """Its loss, and the array whose gradient is furthest from snugfit's.

        An error is relative to that gradient's norm, or to a thousandth of the largest one.
        """
        loss = self._model.step(self._batch, update=False)
        theirs = self._model.arrange(self._load("gradients"))
        floor = 1e-3 * max(gradient.norm().item() for gradient in theirs.values())
        errors = {
            name: (weight.grad - theirs[name]).norm().item()
            / max(theirs[name].norm().item(), floor)
            for name, weight in self._model.w.items()
        }
        worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
        return {"loss": loss, "array": worst, "error": errors[worst]}

    def _load(self, name: str) -> Tensors:
        device = "cuda" if self._on_gpu else "cpu"
        return {
            file.stem.replace(".", "/"): torch.tensor(np.load(file), device=device)
            for file in sorted((self._folder / name).iterdir())
        }

    def _timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        started, result = time.perf_counter(), work()
        if self._on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - started, result


def _status_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    serve(PyTorch)
