import dataclasses
import inspect
import json
import types

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.experimental import serialize_executable
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

import snugfit
from snugfit._xla._buffers import peak_buffers
from snugfit.machine import Devices
from tests.support import small_chunks
from train.step._layers import naming_layers


def shaped(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def compile_from_shapes(function, *shapes):
    return jax.jit(function).lower(*shapes).compile(Devices.find().compiler_options())


def line_of(code, text):
    lines, first = inspect.getsourcelines(code)
    (offset,) = [i for i, line in enumerate(lines) if text in line]
    return f"test_buffers.py:{first + offset}"


def live_share(buffers, compiled):
    return sum(b.size_bytes for b in buffers) / compiled.memory_analysis().temp_size_in_bytes


class Attention(nnx.Module):
    def __init__(self, rngs):
        self.query = nnx.Linear(48, 48, rngs=rngs)
        self.score = nnx.Linear(48, 3, rngs=rngs)

    def __call__(self, x):
        queries = self.query(x)
        products = queries[:, :, None] * x[:, None]
        weights = nnx.softmax(self.score(products).sum(-1))
        return weights @ x


class Network(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.Dict({"odd (name]": Attention(rngs)})


def test_a_broadcast_product_of_100_gb_comes_first_with_its_line():
    def loss(model, x):
        with naming_layers(model):
            return jnp.square(model.layers["odd (name]"](x)).sum()

    model = nnx.eval_shape(lambda: Network(nnx.Rngs(0)))
    compiled = compile_from_shapes(jax.grad(loss), model, shaped(512, 1024, 48))
    buffers = peak_buffers(compiled)
    first = buffers[0]
    assert first.size_bytes == 512 * 1024 * 1024 * 48 * 4 > 100e9
    assert first.source.endswith(line_of(Attention, "products ="))
    assert (first.operation, first.layer, first.kind) == ("mul", "layers/odd (name]", "activation")
    assert first.shape.startswith("f32[")
    assert np.prod(json.loads(first.shape[3:])) * 4 == first.size_bytes
    assert buffers == sorted(buffers, key=lambda buffer: -buffer.size_bytes)
    assert 0.9 < live_share(buffers, compiled) <= 1
    json.dumps(dataclasses.asdict(first))


def test_a_rewritten_module_of_flaxs_has_its_layer_and_the_line_that_called_it():
    def loss(model, x):
        with naming_layers(model):
            x = model.layers[0](x)
        return jnp.square(x).sum()

    model = nnx.eval_shape(
        lambda: nnx.Sequential(nnx.MultiHeadAttention(2, 8, decode=False, rngs=nnx.Rngs(0)))
    )
    first = snugfit.jit(jax.grad(loss)).report(model, shaped(1, 500, 8)).buffers[0]
    assert first.layer == "layers/0"
    assert first.source.endswith(line_of(loss, "model.layers[0]"))


def test_what_a_loop_stores_is_traced_to_the_line_that_computed_it():
    def loss(weight, x):
        def tick(x, _):
            y = x @ weight
            return jnp.exp(y), None

        return jax.lax.scan(tick, x, length=50)[0].sum()

    compiled = compile_from_shapes(jax.grad(loss), shaped(32, 32), shaped(700, 32))
    buffers = peak_buffers(compiled)
    stored = [buffer for buffer in buffers if buffer.shape == "f32[50,700,32]"]
    assert any(b.operation == "exp" and b.source.endswith(line_of(loss, "exp")) for b in stored)
    assert 0.95 < live_share(buffers, compiled) <= 1


def test_a_temporary_inside_a_stream_keeps_its_line():
    def loss(items, weight):
        def part(rows):
            wide = rows @ weight
            return (wide @ weight.T).sum(0)

        stream = small_chunks(2_000_000).stream("rows", items)
        return jnp.square(stream(part)).sum()

    first = peak_buffers(compile_from_shapes(loss, shaped(400, 8), shaped(8, 5000)))[0]
    assert first.shape == "f32[100,5000]"
    assert first.source.endswith(line_of(loss, "wide ="))


def test_gradients_are_told_from_activations_of_the_same_size():
    def loss(weights, x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return x.sum()

    def clipped(weights, x):
        gradients = jax.grad(loss)(weights, x)
        norm = sum(jnp.abs(gradient).max() for gradient in gradients)
        return sum((gradient / norm).max() for gradient in gradients)

    shapes = [(64, 256), (256, 64)] * 2

    def as_large_as_a_weight(rows):
        compiled = compile_from_shapes(clipped, [shaped(*s) for s in shapes], shaped(rows, 64))
        return [b for b in peak_buffers(compiled, shapes) if b.size_bytes == 64 * 256 * 4]

    assert [buffer.kind for buffer in as_large_as_a_weight(2)][:4] == ["gradient"] * 4
    assert {buffer.kind for buffer in as_large_as_a_weight(256) if buffer.operation == "tanh"} == {
        "activation"
    }


def test_a_scalar_is_no_gradient_because_the_state_has_a_counter():
    def slope(x, wide):
        rate = jax.grad(lambda scale: jnp.sin(scale * x).sum())(x[0, 0])
        return jnp.tanh(jnp.tanh((rate * x) @ wide) @ wide.T) * rate

    buffers = peak_buffers(compile_from_shapes(slope, shaped(8, 8), shaped(8, 500)), [()])
    assert {buffer.kind for buffer in buffers if buffer.shape == "f32[]"} == {"activation"}


def test_a_program_without_temporaries_has_no_buffers():
    assert peak_buffers(compile_from_shapes(lambda x: x + 1, shaped(8))) == []


def gram(x):
    pairs = x @ x.T
    return pairs @ x


def test_a_sharded_executable_that_was_stored_gives_one_devices_buffers():
    client = xla_client.make_cpu_client(num_devices=4)
    rows = NamedSharding(Mesh(np.array(client.devices()), "rows"), PartitionSpec("rows"))
    compiled = compile_from_shapes(gram, jax.ShapeDtypeStruct((4000, 8), np.float32, sharding=rows))
    stored = serialize_executable.serialize(compiled)
    buffers = peak_buffers(serialize_executable.deserialize_and_load(*stored, backend=client))
    assert buffers == peak_buffers(compiled)
    assert buffers[0].shape == "f32[1000,4000]"
    assert buffers[0].source.endswith(line_of(gram, "pairs ="))


def test_an_executable_without_an_assignment_is_read_from_a_dump():
    lowered = jax.jit(gram).lower(shaped(300, 8))
    stats = types.SimpleNamespace(serialized_buffer_assignment_proto=b"")
    silent = types.SimpleNamespace(memory_analysis=lambda: stats)
    assert peak_buffers(silent) == []
    assert peak_buffers(silent, compile_with=lowered.compile)[0].shape == "f32[300,300]"
