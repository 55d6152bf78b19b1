"""NNX objects are updated in place, and Equinox modules keep their other leaves."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import snugfit
from tests.snugfit.functions import assert_close, shape

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


class Network(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.first = self.again = nnx.Linear(4, 4, use_bias=False, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.again(self.dropout(self.norm(self.first(x))))


def step(model, optimizer, x):
    loss, gradients = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
    optimizer.update(model, gradients)
    return loss


def training():
    model = Network()
    return model, nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)


@pytest.mark.parametrize("donated", [(), (0, 1)])
def test_training_updates_the_objects_as_nnx_jit_does(donated):
    ours, theirs = training(), training()
    jitted, reference = snugfit.jit(step, donate_argnums=donated), nnx.jit(step)
    variable = ours[0].first.kernel
    before = variable.get_raw_value()
    for _ in range(3):
        assert_close(jitted(*ours, X), reference(*theirs, X))
    assert_close(nnx.state(ours), nnx.state(theirs))
    assert ours[0].first is ours[0].again
    assert ours[0].first.kernel is variable
    assert before.is_deleted() == bool(donated)


def test_a_report_takes_abstract_objects_and_changes_none():
    jitted = snugfit.jit(step, donate_argnums=0)
    model, optimizer = nnx.eval_shape(training)
    report = jitted.report(model, optimizer, shape(6, 4))
    assert isinstance(model.first.kernel.get_raw_value(), jax.ShapeDtypeStruct)
    (advice,) = report.advice
    assert advice.change.startswith("Donate optimizer, by adding 1 to donate_argnums")
    assert advice.saved_bytes == 4 * (16 + 4 + 4 + 1)  # The momenta, and the count of steps.


def test_variables_that_do_not_change_are_neither_copied_nor_lost():
    model = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
    kernel = model.kernel.get_raw_value()
    jitted = snugfit.jit(lambda model, x: model(x), donate_argnums=0)
    assert_close(jitted(model, X[:4]), model(X[:4]))
    assert model.kernel.get_raw_value() is kernel
    assert jitted.report(model, X[:4]).parts["results"] < 2 * kernel.nbytes


def test_references_and_new_attributes_cross_the_call():
    def f(a, b):
        assert a.first is b["layer"]
        a.copy = nnx.Variable(a.first.kernel.get_raw_value())
        return a, nnx.Linear(2, 2, rngs=nnx.Rngs(1))

    jitted = snugfit.jit(f)
    for _ in range(2):
        model = Network()
        same, made = jitted(model, b={"layer": model.first})
        assert same is model
        assert_close(made.kernel[...], nnx.Linear(2, 2, rngs=nnx.Rngs(1)).kernel[...])
        assert_close(model.copy[...], model.first.kernel[...])
        assert model.copy.get_raw_value() is not model.first.kernel.get_raw_value()


def test_a_method_follows_the_modules_mode():
    class Noisy(Network):
        @snugfit.jit
        def predict(self, x):
            return self(x)

    model = Noisy()
    assert not np.allclose(model.predict(X), model.predict(X))
    model.eval()
    assert_close(model.predict(X), model(X))


@pytest.mark.parametrize("convert", [nnx.state, lambda model: model])
def test_a_state_or_module_that_is_passed_by_value_is_overwritten(convert):
    old = convert(nnx.Linear(64, 64, rngs=nnx.Rngs(0)))
    expected = jax.tree.map(jnp.negative, old)
    jitted = snugfit.jit(lambda tree: jax.tree.map(jnp.negative, tree), donate_argnums=0)
    assert jitted.report(old).parts["results"] < 64
    assert_close(jitted(old), expected)


def test_an_equinox_module_passes_with_its_functions_and_flags():
    def update(model, key, rate):
        def loss(model):
            return (model[1](jax.vmap(model[0])(X), key=key) ** 2).mean()

        gradients = eqx.filter_grad(loss)(model)
        return eqx.apply_updates(model, jax.tree.map(lambda g: -rate * g, gradients))

    key = jax.random.key(0)
    model = eqx.nn.MLP(4, 2, 8, 1, activation=jnp.tanh, key=key), eqx.nn.Dropout(0.5)
    jitted = snugfit.jit(update)
    for mode in (model, eqx.nn.inference_mode(model)):
        found, expected = jitted(mode, key, 0.1), eqx.filter_jit(update)(mode, key, 0.1)
        assert_close(eqx.filter(found, eqx.is_array), eqx.filter(expected, eqx.is_array))
        assert (found[0].activation, found[1].inference) == (jnp.tanh, mode[1].inference)


def test_an_equinox_leaf_that_cannot_be_hashed_is_named():
    class Odd(eqx.Module):
        names: set

    with pytest.raises(ValueError, match="argument model holds a value"):
        snugfit.jit(lambda model: 0)(Odd({"a"}))
