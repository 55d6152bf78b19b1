"""Random programs, each a function of its seed.

A program grows a pool of arrays, whose sizes are odd and mostly prime, by one random operation
after another. It may then be put in a scan, mapped over a batch, and differentiated once or twice.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.snugfit.passes.support import normal

_SIZES = (3, 5, 7, 9, 11, 13)
_MOST_ELEMENTS = 20_000


class _Pool:
    def __init__(self, seed, arrays, key):
        self.rng, self.arrays, self.key = np.random.default_rng(seed), list(arrays), key

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def like(self, x):
        """Another array that broadcasts against `x`."""
        other = self.pick(self.arrays)
        if other.shape == x.shape:
            return other
        shared = [
            (i, j) for i, n in enumerate(x.shape) for j, m in enumerate(other.shape) if n == m
        ]
        if not shared:
            return other.mean()
        i, j = self.pick(shared)
        row = jnp.moveaxis(other, j, 0).reshape(x.shape[i], -1).mean(1)
        return lax.expand_dims(row, [axis for axis in range(x.ndim) if axis != i])

    def weights(self, *shape):
        """Part of an earlier array, so that it has a gradient."""
        return jnp.resize(self.pick(self.arrays[:3]), shape) * normal(*shape)

    def indices(self, high, *shape):
        return self.rng.integers(-1, high + 1, shape, np.int32)

    def unary(self, x):
        return self.pick([jnp.tanh, jnp.sin, jax.nn.gelu, jax.nn.relu, jax.nn.softplus])(x)

    def binary(self, x):
        return self.pick([jnp.add, jnp.subtract, jnp.multiply, jnp.maximum])(x, self.like(x))

    def outer(self, x):
        return jnp.tanh(x[..., None] + self.weights(self.pick(_SIZES)))

    def matmul(self, x):
        axis = self.axis(x)
        return jnp.tensordot(x, self.weights(x.shape[axis], self.pick(_SIZES)), (axis, 0)) / 3

    def attention(self, x):
        x = x if x.ndim > 1 else x[:, None]
        return jax.nn.softmax(x @ jnp.tanh(x).mT / x.shape[-1]) @ x

    def summed_product(self, x):
        return (x[..., None, :] * self.weights(13, x.shape[-1]) / 4).sum(-1)

    def normalise(self, x):
        return self.pick([jax.nn.softmax, jax.nn.log_softmax])(x, self.axis(x))

    def reduce(self, x):
        reduction = self.pick([jnp.mean, jnp.max, jnp.min, jnp.var, jax.nn.logsumexp])
        return reduction(x, self.axis(x), keepdims=x.ndim < 3)

    def ties(self, x):
        return x - jnp.clip(x, -0.3, 0.3).max(self.axis(x), keepdims=True)

    def integers(self, x):
        axis = self.axis(x)
        counts = (x > 0.1).sum(axis, keepdims=True) ^ jnp.arange(x.shape[-1])
        return jnp.where((x < -0.7).any(axis, keepdims=True), x, x * (counts % 3))

    def transpose(self, x):
        return x.transpose(self.rng.permutation(x.ndim))

    def reshape(self, x):
        axis = self.axis(x)
        merged = lax.collapse(x, axis, min(axis + 2, x.ndim))
        return jnp.sin(merged).reshape(x.shape) if self.rng.random() < 0.5 else merged

    def move(self, x):
        axis = self.axis(x)
        edges = [(1, 1) if other == axis else (0, 0) for other in range(x.ndim)]
        ways = [
            lambda: lax.slice_in_dim(x, min(2, x.shape[axis] - 1), None, axis=axis),
            lambda: jnp.concatenate([x, jnp.cos(x)], axis),
            lambda: jnp.pad(x, edges),
            lambda: jnp.flip(x, axis),
        ]
        return self.pick(ways)()

    def cumulative(self, x):
        return self.pick([lax.cumsum, lax.cumlogsumexp])(x, self.axis(x)) / 3

    def order(self, x):
        x = x + normal(*x.shape)  # Rounding would decide the order of equals.
        return self.pick([lambda: jnp.sort(x, self.axis(x)), lambda: lax.top_k(x, 1)[0] * x])()

    def gather(self, x):
        axis = self.axis(x)
        if self.rng.random() < 0.5:
            return jnp.take(x, self.indices(x.shape[axis], 7), axis, mode="fill", fill_value=0)
        shape = [*x.shape[:axis], 3, *x.shape[axis + 1 :]]
        return jnp.take_along_axis(x, self.indices(x.shape[axis], *shape), axis, mode="clip")

    def scatter(self, x):
        return jax.ops.segment_sum(x, self.indices(5, len(x)), 5)

    def convolve(self, x):
        images = x.reshape(len(x), x.shape[1] if x.ndim > 1 else 1, 1, -1)[..., :13]
        kernel, layout = self.weights(3, 1, images.shape[-1], 5), ("NHWC", "HWIO", "NHWC")
        images = lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, layout)
        return lax.reduce_window(images / 5, 0.0, lax.add, (1, 2, 1, 1), (1, 2, 1, 1), "SAME")[
            :, :, 0
        ]

    def solve(self, x):
        x = x.reshape(len(x), 1, -1)[..., :5] * np.float32([[1], [0.5], [-1]])
        factor = jnp.linalg.cholesky(jnp.tanh(x) @ jnp.tanh(x).mT + jnp.eye(3))
        return lax.linalg.triangular_solve(factor, x, left_side=True, lower=True)

    def dropout(self, x):
        key = jax.random.fold_in(self.key, len(self.arrays))
        return jnp.where(jax.random.bernoulli(key, 0.8, x.shape), x / 0.8, 0)

    def opaque(self, x):
        ways = [
            lambda: lax.cond(self.arrays[0].sum() > 0, jnp.sin, jnp.cos, x),
            lambda: jax.checkpoint(lambda x: jnp.sin(jnp.tanh(x)))(x),
        ]
        return self.pick(ways)()

    def grown(self, count):
        operations = [
            *(self.unary, self.binary, self.outer, self.matmul) * 2,
            *(self.attention, self.summed_product, self.normalise, self.reduce, self.ties),
            *(self.integers, self.transpose, self.reshape, self.move, self.cumulative, self.order),
            *(self.gather, self.scatter, self.convolve, self.solve, self.dropout, self.opaque),
        ]
        self.arrays.append(self.outer(self.arrays[0]))
        for _ in range(count):
            x = self.arrays[-1] if self.rng.random() < 0.8 else self.pick(self.arrays)
            while x.size > _MOST_ELEMENTS / 13 or x.ndim > 3 or max(x.shape) > 50:
                x = jnp.sin(x).mean(int(np.argmax(x.shape)), keepdims=x.ndim == 1)
            self.arrays.append(self.pick(operations)(x))
        return self.arrays


def program(seed):
    """A function and its arguments."""
    rng = np.random.default_rng(seed)
    rows, columns, other = map(int, rng.choice(_SIZES, 3))
    scanned, mapped = rng.random(2) < (0.35, 0.25)
    order, steps, reverse = seed % 4, int(rng.choice([2, 6, 7, 11, 17])), bool(rng.integers(2))
    count = int(rng.integers(4, 10)) // (2 if order == 3 else 1)

    def block(weights, x, key):
        pool = _Pool(seed, [x, *weights], key)
        arrays = pool.grown(count)
        total = jnp.sin(arrays[-1]).mean() + jnp.cos(pool.pick(arrays)).mean()
        pool.arrays = arrays[-2:]
        return jnp.tanh(x + pool.like(x)), total

    def example(weights, x, key):
        if not scanned:
            x, total = block(weights, x, key)
            return total + (x**2).mean()

        def step(x, given):
            return block([weights[0], given[0]], x, given[1])

        inputs = weights[1] * normal(steps, 1), jax.random.split(key, steps)
        x, totals = lax.scan(step, x, inputs, reverse=reverse)
        return (totals * normal(steps)).mean() + (x**2).mean()

    def loss(weights, x, key):
        if not mapped:
            return example(weights, x, key)
        return jax.vmap(example, (None, 0, 0))(weights, x, jax.random.split(key, len(x))).mean()

    def penalty(weights, x, key):
        return (jax.grad(loss, 1)(weights, x, key) ** 2).sum() * x.size

    functions = [loss, *(jax.value_and_grad(loss, (0, 1)),) * 2, jax.value_and_grad(penalty)]
    weights = [normal(columns, other, seed=1), normal(other, seed=2)]
    return functions[order], (
        weights,
        normal(*[3] * int(mapped), rows, columns),
        jax.random.key(seed),
    )
