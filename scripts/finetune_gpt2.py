"""Fine-tunes GPT-2 on a text file in 3 GiB, where the step as written needs over 10.

    pip install tokenizers
    python scripts/finetune_gpt2.py book.txt

The model is plain NNX, written with no thought for memory. Only `snugfit.jit` makes it fit.

To check the first loss, `--reference` prints that of transformers' own GPT-2 on the same batch, and
trains nothing. It needs `pip install transformers==4.57.6`, the last version with Flax models.
"""

import argparse
import itertools
import json
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
from flax import nnx
from huggingface_hub import hf_hub_download
from jaxtyping import Array, Float, Int
from safetensors import safe_open
from tokenizers import Tokenizer

import snugfit

Tokens = Int[Array | np.ndarray, "batch length"]
Hidden = Float[Array, "batch length width"]


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.c_attn = nnx.Linear(width, 3 * width, rngs=rngs)
        self.c_proj = nnx.Linear(width, width, rngs=rngs)
        self.heads = heads

    def __call__(self, x: Hidden) -> Hidden:
        batch, length, _ = x.shape
        q, k, v = jnp.split(self.c_attn(x).reshape(batch, length, 3 * self.heads, -1), 3, axis=2)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
        weights = nnx.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf))
        return self.c_proj(jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape))


class MLP(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.c_fc = nnx.Linear(width, 4 * width, rngs=rngs)
        self.c_proj = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x: Hidden) -> Hidden:
        return self.c_proj(nnx.gelu(self.c_fc(x)))


class Block(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.ln_1 = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)
        self.attn = Attention(width, heads, rngs)
        self.ln_2 = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)
        self.mlp = MLP(width, rngs)

    def __call__(self, x: Hidden) -> Hidden:
        x += self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class GPT2(nnx.Module):
    """Its layers have the names that they have in the published weights."""

    def __init__(self, config: dict[str, Any], rngs: nnx.Rngs) -> None:
        width = config["n_embd"]
        self.wte = nnx.Embed(config["vocab_size"], width, rngs=rngs)
        self.wpe = nnx.Embed(config["n_positions"], width, rngs=rngs)
        self.h = nnx.List([Block(width, config["n_head"], rngs) for _ in range(config["n_layer"])])
        self.ln_f = nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs)

    def __call__(self, tokens: Tokens) -> Float[Array, "batch length vocabulary"]:
        x = self.wte(jnp.asarray(tokens)) + self.wpe(jnp.arange(tokens.shape[1]))
        for block in self.h:
            x = block(x)
        return self.wte.attend(self.ln_f(x))


def train_step(model: GPT2, optimiser: nnx.Optimizer[GPT2], tokens: Tokens) -> Float[Array, ""]:
    def loss(model: GPT2) -> Float[Array, ""]:
        return cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])

    value, gradients = nnx.value_and_grad(loss)(model)
    optimiser.update(model, gradients)
    return value


def cross_entropy(logits: Array, labels: Tokens) -> Float[Array, ""]:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def load_weights(model: GPT2, name: str) -> None:
    with safe_open(hf_hub_download(name, "model.safetensors"), "numpy") as file:
        for (*layer, kind), parameter in nnx.to_flat_state(nnx.state(model)):
            key = ".".join([*map(str, layer), "bias" if kind == "bias" else "weight"])
            parameter.set_value(jnp.asarray(file.get_tensor(key)))


def batches(tokens: np.ndarray, batch: int, length: int) -> Iterator[Tokens]:
    """Random windows, each one token longer than `length`, since the labels are shifted."""
    windows = np.lib.stride_tricks.sliding_window_view(tokens, length + 1)
    rng = np.random.default_rng(0)
    while True:
        yield rng.choice(windows, batch)


def reference_loss(name: str, tokens: Tokens) -> float:
    """One example at a time, so that it needs little memory."""
    from transformers import FlaxGPT2LMHeadModel

    model = FlaxGPT2LMHeadModel.from_pretrained(name)
    losses = [cross_entropy(model(row[:, :-1]).logits, row[:, 1:]) for row in tokens[:, None]]
    return float(np.mean(losses))


def high_water_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--model", default="openai-community/gpt2", help="its name on the hub")
    parser.add_argument("--memory-limit", default="3GiB")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--reference", action="store_true", help="print transformers' first loss")
    options = parser.parse_args()
    snugfit.configure_process(options.memory_limit)

    config = json.loads(Path(hf_hub_download(options.model, "config.json")).read_text())
    if not 0 < options.length <= config["n_positions"]:
        parser.error(f"--length must be from 1 to {config['n_positions']}")
    if not options.text.is_file():
        parser.error(f"{options.text} is not a file")
    tokenizer = Tokenizer.from_file(hf_hub_download(options.model, "tokenizer.json"))
    tokens = np.array(tokenizer.encode(options.text.read_text("utf-8")).ids, np.int32)
    if len(tokens) <= options.length:
        parser.error(f"{options.text} has {len(tokens)} tokens, too few for --length")
    data = batches(tokens, options.batch, options.length)
    if options.reference:
        loss = reference_loss(options.model, next(data))
        print(f"transformers' loss on the first batch: {loss:.6f}")
        return

    step = snugfit.jit(train_step, memory_limit=options.memory_limit, donate_argnums=(0, 1))

    # A report needs only shapes, so it says whether the step fits before anything is loaded.
    adamw = optax.adamw(options.learning_rate)
    model = nnx.eval_shape(lambda: GPT2(config, nnx.Rngs(0)))
    optimiser = nnx.eval_shape(lambda model: nnx.Optimizer(model, adamw, wrt=nnx.Param), model)
    batch = jax.ShapeDtypeStruct((options.batch, options.length + 1), tokens.dtype)
    report = step.report(model, optimiser, batch)
    print(report, flush=True)
    if not report.fits:
        sys.exit(1)

    idle_bytes = psutil.Process().memory_info().rss
    load_weights(model, options.model)
    optimiser = nnx.Optimizer(model, adamw, wrt=nnx.Param)
    for number, windows in enumerate(itertools.islice(data, options.steps), 1):
        start = time.perf_counter()
        loss = float(step(model, optimiser, windows))
        print(f"step {number}: loss {loss:.6f} in {time.perf_counter() - start:.1f} s", flush=True)
    print(
        f"Observed peak: {(high_water_bytes() - idle_bytes) / 2**20:,.0f} MiB, above the"
        f" {idle_bytes / 2**20:,.0f} MiB that Python and JAX held before the weights were loaded."
    )


if __name__ == "__main__":
    main()
