"""The benchmark's eight steps, tuned for memory by hand with `jax.checkpoint` and loops.

Each function has the name of a plain step, and takes the same weights, AdamW state and batch.
`benchmark_steps.py` checks that its first loss is the plain step's. Only `gpt` differs a little,
since a dropout mask that is drawn in parts is another mask.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

_ADAMW = optax.adamw(1e-3)
_CLIPPED = optax.chain(optax.clip_by_global_norm(1.0), _ADAMW)
_cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def gpt(weights: Any, state: Any, batch: Any) -> Any:
    """Attention in blocks of queries, and the loss in blocks of words."""
    tokens, key = batch
    keys = jax.random.split(key, (len(tokens), len(weights["blocks"])))
    loss = functools.partial(_language_loss, dropout=0.1, queries=256)
    return _updated(_CLIPPED, weights, state, *_accumulated(loss, weights, (tokens, keys), 1))


def deep(weights: Any, state: Any, batch: Any) -> Any:
    """One example at a time."""
    tokens, key = batch
    keys = jax.random.split(key, (len(tokens), len(weights["blocks"])))
    loss = functools.partial(_language_loss, dropout=0.0, queries=tokens.shape[1] - 1)
    return _updated(_CLIPPED, weights, state, *_accumulated(loss, weights, (tokens, keys), 1))


def stacked(weights: Any, state: Any, batch: Array) -> Any:
    """One example at a time, and one head at a time with a matmul."""

    @jax.checkpoint
    def head(qkv: Array) -> Array:
        return jax.nn.softmax(qkv[0] @ qkv[1].T * qkv.shape[-1] ** -0.5) @ qkv[2]

    def layer(x: Array, w: Any) -> tuple[Array, None]:
        heads = (jax.nn.standardize(x) @ w["qkv"]).reshape(len(x), 3, 8, -1).transpose(2, 1, 0, 3)
        x += lax.map(head, heads).swapaxes(0, 1).reshape(x.shape) @ w["out"]
        return x + jax.nn.relu(jax.nn.standardize(x) @ w["up"]) @ w["down"], None

    def loss(w: Any, examples: Array) -> Array:
        (x,) = examples
        return optax.squared_error(lax.scan(layer, x, w)[0][:-1], x[1:]).mean()

    return _updated(_ADAMW, weights, state, *_accumulated(loss, weights, batch, 1))


def routing(weights: Array, state: Any, batch: Any) -> Any:
    """Two examples at a time, with matmuls for the votes and the agreements."""

    def squashed(s: Array) -> Array:
        square = jnp.sum(s**2, -1, keepdims=True)
        return s * (square / (1 + square) * lax.rsqrt(square + 1e-9))

    def loss(w: Array, examples: Any) -> Array:
        votes = jnp.einsum("icdk,bik->bcid", w, squashed(examples[0]))
        agreement, outputs = jnp.zeros(()), squashed(votes.sum(2) / votes.shape[1])
        for _ in range(2):
            agreement += jnp.einsum("bcid,bcd->bci", votes, outputs)
            outputs = squashed(jnp.einsum("bci,bcid->bcd", jax.nn.softmax(agreement, 1), votes))
        wanted = jax.nn.one_hot(examples[1], votes.shape[1])
        return optax.squared_error(jnp.linalg.norm(outputs, axis=-1), wanted).mean()

    return _updated(_ADAMW, weights, state, *_accumulated(loss, weights, batch, 2))


def contrastive(weights: Any, state: Any, batch: Any) -> Any:
    """Blocks of rows. No logit exceeds 1 / 0.07, so one pass sums both rows and columns."""

    def loss(w: Any) -> Array:
        a, b = (x @ matrix for x, matrix in zip(batch, w, strict=True))
        a, b = (x / jnp.linalg.norm(x, axis=1, keepdims=True) for x in (a, b))

        @jax.checkpoint
        def add(columns: Array, rows: Array) -> tuple[Array, Array]:
            odds = jnp.exp(rows @ b.T / 0.07)
            return columns + odds.sum(0), odds.sum(1)

        sums = lax.scan(add, jnp.zeros(len(b)), _blocks(a, 256))
        return sum(jnp.log(side).mean() for side in sums) - 2 * (a * b).sum(1).mean() / 0.07

    return _updated(_ADAMW, weights, state, *jax.value_and_grad(loss)(weights))


def laplacian(weights: Any, state: Any, batch: Array) -> Any:
    """A thousand points at a time."""

    def loss(w: Any, points: Array) -> Array:
        def field(x: Array) -> Array:
            return (functools.reduce(lambda h, m: jnp.tanh(h @ m), w[:-1], x) @ w[-1]).sum()

        curvature = jnp.trace(jax.vmap(jax.hessian(field))(points), axis1=1, axis2=2)
        return optax.squared_error(curvature, jnp.sin(points).prod(1)).mean()

    return _updated(_ADAMW, weights, state, *_accumulated(loss, weights, batch, 1000))


def resnet(weights: Any, state: Any, batch: Any) -> Any:
    """Each block is computed again, within groups of three that are computed again too."""

    def convolved(x: Array, w: Any) -> Array:
        layout = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, w["kernel"], (1, 1), "SAME", None, None, layout)

    def half(x: Array, w: Any, i: int) -> Array:
        norm, y = w[f"BatchNorm_{i}"], convolved(x, w[f"Conv_{i}"])
        return jax.nn.standardize(y, (0, 1, 2)) * norm["scale"] + norm["bias"]

    @jax.checkpoint
    def block(x: Array, w: Any) -> Array:
        return jax.nn.relu(x + half(jax.nn.relu(half(x, w, 0)), w, 1))

    @jax.checkpoint
    def group(x: Array, blocks: list[Any]) -> Array:
        return functools.reduce(block, blocks, x)

    def loss(w: Any) -> Array:
        blocks = [w[f"Block_{i}"] for i in range(len(w) - 2)]
        x = convolved(batch[0], w["Conv_0"]) + w["Conv_0"]["bias"]
        x = functools.reduce(group, (blocks[i : i + 3] for i in range(0, len(blocks), 3)), x)
        return _cross_entropy(_dense(x.mean((1, 2)), w["Dense_0"]), batch[1]).mean()

    return _updated(_ADAMW, weights, state, *jax.value_and_grad(loss)(weights))


def recurrent(weights: Any, state: Any, batch: Array) -> Any:
    """A scan over stretches of 64 steps, each of which is computed again."""

    def loss(w: Any) -> Array:
        def advance(memory: Any, x: Array) -> Any:
            admit, keep, show, new = jnp.split(x @ w["in"] + memory[0] @ w["hidden"], 4, 1)
            cell = jax.nn.sigmoid(keep + 1) * memory[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
            hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
            return (hidden, cell), hidden @ w["out"]

        zeros = jnp.zeros((batch.shape[1], len(w["hidden"])))
        stretch = jax.checkpoint(functools.partial(lax.scan, advance), prevent_cse=False)
        guesses = lax.scan(stretch, (zeros, zeros), _blocks(batch, 64))[1].reshape(batch.shape)
        return optax.squared_error(guesses[:-1], batch[1:]).mean()

    return _updated(_ADAMW, weights, state, *jax.value_and_grad(loss)(weights))


def _language_loss(weights: Any, examples: Any, *, dropout: float, queries: int) -> Array:
    (tokens,), (keys,) = examples
    w = weights.to_pure_dict()
    table = w["embed"]["embedding"]
    x = table[tokens[:-1]]
    for number, block in w["blocks"].items():
        normed = _normed(x, block["norms"][0])
        x += _attention(block["attention"], normed, keys[number], dropout, queries)
        x += _dense(jax.nn.gelu(_dense(_normed(x, block["norms"][1]), block["up"])), block["down"])

    def words(part: Any) -> Array:
        return _cross_entropy(part[0] @ table.T, part[1]).mean()

    whole = _normed(x, w["norm"]), tokens[1:]
    if len(x) <= queries:
        return words(whole)
    return lax.map(jax.checkpoint(words, prevent_cse=False), _blocks(whole, 128)).mean()


def _attention(w: Any, x: Array, key: Array, dropout: float, queries: int) -> Array:
    q, k, v = (
        jnp.einsum("tw,whd->htd", x, w[part]["kernel"]) + w[part]["bias"][:, None]
        for part in ("query", "key", "value")
    )

    def attend(start: Any) -> Array:
        scores = lax.dynamic_slice_in_dim(q, start, queries, 1) @ k.mT * q.shape[-1] ** -0.5
        seen = jnp.arange(len(x)) <= start + jnp.arange(queries)[:, None]
        shares = jax.nn.softmax(jnp.where(seen, scores, -1e30))
        if dropout:
            kept = jax.random.bernoulli(jax.random.fold_in(key, start), 1 - dropout, shares.shape)
            shares *= kept / (1 - dropout)
        return jnp.einsum("htd,hdw->tw", shares @ v, w["out"]["kernel"]) + w["out"]["bias"]

    if len(x) <= queries:
        return attend(0)
    starts = jnp.arange(0, len(x), queries)
    return lax.map(jax.checkpoint(attend, prevent_cse=False), starts).reshape(x.shape)


def _normed(x: Array, w: Any) -> Array:
    return jax.nn.standardize(x, epsilon=1e-6) * w["scale"] + w["bias"]


def _dense(x: Array, w: Any) -> Array:
    return x @ w["kernel"] + w["bias"]


def _blocks(arrays: Any, size: int) -> Any:
    return jax.tree.map(lambda x: x.reshape(-1, min(size, len(x)), *x.shape[1:]), arrays)


def _accumulated(loss: Callable[[Any, Any], Array], weights: Any, batch: Any, size: int) -> Any:
    """The mean loss and its gradient, over microbatches of that size."""

    def add(totals: Any, examples: Any) -> tuple[Any, None]:
        return optax.tree.add(totals, jax.value_and_grad(loss)(weights, examples)), None

    parts = _blocks(batch, size)
    totals, _ = lax.scan(add, (0.0, optax.tree.zeros_like(weights)), parts)
    return optax.tree.scale(1 / len(jax.tree.leaves(parts)[0]), totals)


def _updated(optimizer: Any, weights: Any, state: Any, loss: Array, gradient: Any) -> Any:
    changes, state = optimizer.update(gradient, state, weights)
    return loss, optax.apply_updates(weights, changes), state
