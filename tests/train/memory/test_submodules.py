import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from train.memory._device import Device
from train.memory._submodules import layer_in, marks_sites, watching
from train.memory._survey import survey

from tests.support import assert_close, compiled, on_one_device
from train import Levers, Sites

X = np.random.default_rng(0).standard_normal((6, 4), np.float32)


def linear(inputs=4, outputs=4):
    """NumPy's weights, which need no compiling."""

    def draw(_, shape, dtype):
        return np.random.default_rng(shape).normal(0, 0.5, shape).astype(dtype)

    return nnx.Linear(inputs, outputs, kernel_init=draw, bias_init=draw, rngs=RNGS)


RNGS = types.SimpleNamespace(params=lambda: None)


class Layer(nnx.Module):
    def __init__(self, hidden=8):
        self.up, self.down = linear(4, hidden), linear(hidden, 4)

    def __call__(self, x):
        return x + self.down(jnp.tanh(self.up(x)))


class Model(nnx.Module):
    def __init__(self, **parts):
        for name, part in parts.items():
            setattr(self, name, part)


class Own(nnx.Module):
    """A module whose code is `function`."""

    def __init__(self, function, **parts):
        self.function, self.linear = function, linear()
        for name, part in parts.items():
            setattr(self, name, part)

    def __call__(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


class Everything(Sites):
    """Recomputes every block, and lists those that gave a result."""

    def __init__(self):
        self.names = []

    def block(self, name, function, *args):
        result = Sites(Levers(recompute=(name,))).block(name, function, *args)
        self.names += [name] * (result is not None)
        return result


def step(model, function, sites=None):
    """The gradient of `function(model, x)` and the state that it leaves, as a pure function."""
    graph, weights, rest = nnx.split(model, nnx.Param, ...)

    def loss(weights, rest, x):
        model = nnx.merge(graph, weights, rest, copy=True)
        if sites is None:
            result = function(model, x)
        else:
            with watching(model, sites, as_blocks=True):
                result = function(model, x)
        left = nnx.state(model, nnx.Not(nnx.Any(nnx.Param, nnx.RngKey)))
        return jnp.square(result).mean(), nnx.to_pure_dict(left)

    return lambda x: jax.value_and_grad(loss, has_aux=True)(weights, rest, x)


def recomputed_blocks(model, function):
    """Also checks that recomputing them changes neither loss, gradient nor state."""
    sites = Everything()
    found, expected = compiled(lambda x: [step(model, function, s)(x) for s in (sites, None)], X)
    assert_close(found, expected)
    return sites.names


def surveyed(model, function):
    def run(sites, x):
        copy = nnx.clone(model)
        with watching(copy, sites, as_blocks=True):
            return function(copy, x)

    computation = on_one_device(None, (X,), forward=lambda sites: lambda x: run(sites, x))
    return list(survey(computation).walk())


def stack(count, hidden=8):
    return Model(net=nnx.Sequential(*(Layer(hidden) for _ in range(count))))


def test_recomputing_the_surveyed_blocks_of_a_plain_model_saves_memory():
    model, x = stack(5, hidden=256), jax.ShapeDtypeStruct((4096, 4), np.float32)
    sites = surveyed(model, lambda m, x: m.net(x))
    assert [site.name for site in sites] == [f"net/layers/{i}" for i in range(5)]
    assert all(site.held_bytes > 0 for site in sites)

    def temporary_bytes(levers):
        lowered = jax.jit(step(model, lambda m, x: m.net(x), Sites(levers))).lower(x)
        executable = lowered.compile(Device.default().compiler_options())
        return executable.memory_analysis().temp_size_in_bytes

    recomputed = Levers(recompute=tuple(site.name for site in sites))
    assert temporary_bytes(recomputed) < 0.6 * temporary_bytes(Levers())


def test_state_changes_of_nested_and_shared_blocks_reach_the_model():
    def noisy(self, x, rngs):
        return self.inner(self.dropout(self.norm(x), rngs=rngs))

    norm = nnx.BatchNorm(4, rngs=nnx.Rngs(0))
    shared = Own(noisy, norm=norm, dropout=nnx.Dropout(0.5), inner=Layer())
    model = Model(a=shared, b=shared, rngs=nnx.Rngs(1))
    names = recomputed_blocks(model, lambda m, x: m.b(m.a(x, m.rngs), rngs=m.rngs))
    assert names == ["a/inner", "a"] * 2


def test_arguments_and_results_may_be_of_any_kind():
    def varied(self, parts, other, *, mode, activation, mask=None):
        assert (list(parts), mode, mask) == (["z", "a"], "fast", None)
        return {"y": activation(other(self.linear(parts["z"]))), "count": 2, "mode": mode}, None

    def function(model, x):
        result, _ = model.own({"z": x, "a": 1}, model.other, mode="fast", activation=jnp.sin)
        assert list(result.items())[1:] == [("count", 2), ("mode", "fast")]
        return result["y"]

    assert recomputed_blocks(Model(own=Own(varied), other=Layer()), function) == ["other", "own"]


def test_calls_with_other_effects_stay_plain():
    def records(self, x):
        self.seen = nnx.Intermediate(self.linear(x))
        return x

    def function(model, x):
        skips, box = [], types.SimpleNamespace()
        model.appends(model.records(x), skips)
        model.stores(skips[0], box)
        return model.calls(model.closes(box.x)(), lambda x: model.norm(x))

    model = Model(
        records=Own(records),
        appends=Own(lambda self, x, skips: skips.append(self.linear(x))),
        stores=Own(lambda self, x, box: setattr(box, "x", self.linear(x))),
        closes=Own(lambda self, x: (lambda y: lambda: y)(self.linear(x))),
        calls=Own(lambda self, x, function: self.linear(function(x))),
        norm=nnx.BatchNorm(4, rngs=nnx.Rngs(0)),
    )
    assert recomputed_blocks(model, function) == []
    assert {site.held_bytes for site in surveyed(model, function)} == {0}


def test_calls_under_the_models_own_transforms_stay_plain():
    def function(model, x):
        stacked = jax.tree.map(lambda *weights: jnp.stack(weights), *model.layers)
        x = nnx.scan(lambda x, layer: layer(x), out_axes=nnx.Carry)(x, stacked)
        first, second = model.layers
        x = nnx.vmap(lambda layer, row: layer(row), in_axes=(None, 0))(first, x)
        x = nnx.remat(lambda layer, x: layer(x))(first, x)
        x = jax.lax.scan(lambda x, _: (first(x), None), x, length=2)[0]
        return second(jax.jvp(first, (x,), (x,))[1])

    assert recomputed_blocks(Model(layers=nnx.List([Layer(), Layer()])), function) == ["layers/1"]


class Decoder(Layer):
    def __call__(self, x):
        return jnp.cos(super().__call__(x))

    def start(self, x):
        return jnp.sin(x)


def test_operations_are_named_after_the_innermost_submodule():
    model, sites = Model(first=Layer(), rest=nnx.List([Decoder()])), Everything()

    def function(x):
        copy = nnx.clone(model)
        with watching(copy, sites, as_blocks=True):
            return copy.rest[0](copy.rest[0].start(copy.first(jnp.exp(x))))

    names = re.findall(r'op_name="(.*?)"', jax.jit(function).lower(X).compile().as_text())
    found = {(name.rpartition("/")[2], layer_in(name)) for name in names}
    assert {("exp", ""), ("sin", "rest/0"), ("cos", "rest/0"), ("tanh", "first")} <= found
    assert {("dot_general", "first/up"), ("dot_general", "rest/0/down")} <= found
    assert sites.names == ["first", "rest/0"]


def test_nothing_is_left_behind_even_after_an_error():
    class Heir(Layer):
        pass

    model = Model(layer=Layer(), heir=Heir())

    def snapshot():
        classes = [dict(vars(cls)) for cls in (Layer, Heir, nnx.Linear)]
        return classes, nnx.graphdef(model), list(vars(model.layer))

    def fail():
        with watching(model, Sites(), as_blocks=True):
            with watching(nnx.clone(model), Sites(), as_blocks=False):
                assert type(model.heir) is Heir
            assert jax.tree.structure(nnx.state(model)) == structure
            model.heir()

    before, structure = snapshot(), jax.tree.structure(nnx.state(model))
    with pytest.raises(TypeError, match="missing 1 required"):
        fail()
    assert snapshot() == before


def test_a_long_stack_has_few_choices():
    class Names(Sites):
        def block(self, name, function, *args):
            names.append(name)
            return function(*args)

    names, model = [], Model(layers=nnx.List(Own(lambda _, x: x) for _ in range(100)))
    with watching(model, Names(), as_blocks=True):
        for layer in model.layers:
            layer(X)
    assert (len(names), len(set(names)), names[0]) == (100, 25, "layers/0 to layers/3")


def test_marks_sites():
    assert marks_sites(lambda sites: lambda x: sites.map("rows", jnp.sin, x), X)
    assert not marks_sites(lambda sites: jnp.sin, X)
