import functools

import jax
import numpy as np
import pytest

from models.token_loss import token_losses
from snugfit.machine import Devices
from tests.support import assert_close, compiled
from train.task._stream import Stream


@pytest.mark.parametrize(
    ("chunk", "smoothing", "biased", "scale"),
    [(None, 0.1, True, 1), (4, 0, True, 1), (5, 0.1, False, 1), (1, 0.2, True, 30)],
)
def test_losses_and_gradients_match_the_oracle(chunk, smoothing, biased, scale, monkeypatch):
    """At the largest scale, the logits' exponentials are far beyond float32."""
    monkeypatch.setattr(Stream, "_chunk_size", lambda self, function: chunk or self.length)
    rng = np.random.default_rng(0)
    states, table, bias, weights = (rng.normal(size=s) for s in [(2, 3, 6), (12, 6), 12, (2, 3)])
    states, targets = scale * states, rng.integers(12, size=(2, 3))
    logits = states @ table.T + biased * bias
    log_p = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    wanted = (1 - smoothing) * np.eye(12)[targets] + smoothing / 12
    slopes = weights[..., None] * (np.exp(log_p) - wanted)
    gradients = (
        slopes @ table,
        np.einsum("abv,abd->vd", slopes, states),
        biased * slopes.sum((0, 1)),
    )

    def found(*args):
        loss = functools.partial(token_losses, smoothing=smoothing)
        losses, pull_back = jax.vjp(
            lambda s, t, b: loss(s, targets, t, b if biased else None), *args
        )
        return losses, pull_back(np.float32(weights))

    actual = compiled(found, *map(np.float32, (states, table, bias)))
    assert_close(actual, (-(wanted * log_p).sum(-1), gradients))


def test_neither_pass_holds_all_logits():
    def loss(states, table, targets):
        return token_losses(states, targets, table)

    shapes = [((2000, 16), "f"), ((10_000, 16), "f"), ((2000,), "i")]
    gradient = jax.jit(jax.grad(lambda *args: loss(*args).sum(), (0, 1)))
    lowered = gradient.lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes))
    analysis = lowered.compile(Devices.find().compiler_options()).memory_analysis()
    assert analysis.temp_size_in_bytes < 4 * 2000 * 10_000 / 8
