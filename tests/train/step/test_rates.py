import jax
import numpy as np
import optax
import pytest

from train.step._rates import learning_rate

FALLING = optax.linear_schedule(0.5, 0.1, 4)


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (optax.adamw(0.5, weight_decay=0.1), [0.5, 0.5, 0.5]),
        (optax.chain(optax.clip(2), optax.sgd(FALLING, momentum=0.9)), [0.5, 0.4, 0.3]),
        (optax.adafactor(FALLING), [0.5, 0.4, 0.3]),
        (optax.chain(optax.adam(0.1), optax.scale_by_schedule(FALLING)), [0.05, 0.04, 0.03]),
        (optax.inject_hyperparams(optax.sgd)(FALLING), [0.5, 0.4, 0.3]),
        (optax.MultiSteps(optax.sgd(FALLING), 2), [0.5, 0.5, 0.4]),
        (
            optax.partition({"a": optax.sgd(0.35), "b": optax.sgd(FALLING)}, {"v": "a", "w": "b"}),
            [0.5, 0.4, 0.35],
        ),
        (optax.identity(), [None, None, None]),
    ],
)
def test_the_rate_is_read_from_any_optax_optimiser(optimizer, expected):
    @jax.jit
    def rates(weights):
        def step(before, _):
            _, after = optimizer.update(weights, before, weights)
            return after, learning_rate(optimizer, before, after)

        return jax.lax.scan(step, optimizer.init(weights), length=3)[1]

    found = rates({"v": np.float32(1), "w": np.float32(1)})
    assert ([None] * 3 if found is None else found.tolist()) == pytest.approx(expected)
