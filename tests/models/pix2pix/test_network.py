import jax
import numpy as np
import pytest
from flax import nnx

from models._dropout import dropout
from models.pix2pix import Pix2PixConfig
from tests import oracles
from tests.support import TINY_PIX2PIX, assert_close, compiled, random_variables
from train import InputError
from train.step._model import AbstractModel, variables_of


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ({}, {"generator": 54_413_955, "discriminator": 2_768_705}),
        ({"image_size": 1024}, {"generator": 54_413_955, "discriminator": 2_768_705}),
        ({"generator": "resnet", "use_gan": False}, {"generator": 11_383_427}),
        ({"generator": "resnet", "use_gan": False, "norm": "instance"}, {"generator": 11_378_179}),
    ],
)
def test_parameter_counts_are_the_ports(values, counts):
    assert AbstractModel(Pix2PixConfig(**values).task()).parameter_counts() == counts


@pytest.mark.parametrize("norm", ["batch", "instance"])
@pytest.mark.parametrize(("generator", "side"), [("unet", 128), ("resnet", 32)])
def test_networks_match_the_oracle_with_dropout_on(generator, side, norm):
    task = Pix2PixConfig(
        generator=generator, norm=norm, levels=7, residual_blocks=2, ngf=2, ndf=2
    ).task()
    weights, keys = random_variables(task), jax.random.split(jax.random.key(0), 2)
    x, target = np.random.default_rng(1).uniform(-1, 1, (2, 2, side, 2 * side, 3)).astype("f")

    def networks(weights):
        model = AbstractModel(task).build(weights)
        return model.generator(x, keys), model.discriminator(x, target)

    dropped = []

    def drop(x, layer):
        dropped.append(layer)
        return 2 * x * np.asarray(dropout(np.ones(x.shape), 0.5, keys, layer) > 0)

    oracle = oracles.Pix2Pix(weights, norm, drop)
    output = oracle.unet(x, levels=7) if generator == "unet" else oracle.resnet(x, blocks=2)
    assert_close(compiled(networks, weights), (output, oracle.patchgan(x, target, layers=3)))
    assert len(dropped) == 2


def test_the_discriminator_scores_30_by_30_patches():
    task, image = Pix2PixConfig().task(), jax.ShapeDtypeStruct((1, 256, 256, 3), np.float32)
    blueprint = AbstractModel(task)
    logits = jax.eval_shape(
        lambda weights, x: blueprint.build(weights).discriminator(x, x),
        blueprint.shapes,
        image,
    )
    assert logits.shape == (1, 30, 30, 1)


def test_dropout_depends_on_the_examples_key_and_the_layer_alone():
    keys, ones = jax.random.split(jax.random.key(0), 3), np.ones((3, 32, 32, 4), np.float32)
    masks = dropout(ones, 0.25, keys, layer=1)
    assert np.mean(masks == 0) == pytest.approx(0.25, abs=0.02)
    assert np.mean(masks) == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(dropout(ones[2:], 0.25, keys[2:], layer=1), masks[2:])
    assert (masks[0] != masks[1]).any()
    assert (masks != dropout(ones, 0.25, keys, layer=2)).any()


def test_initial_weights_follow_the_paper():
    task = Pix2PixConfig(**TINY_PIX2PIX | {"ngf": 64, "use_gan": False}).task()
    weights = compiled(lambda: variables_of(task.model(nnx.Rngs(0))))
    kernel, scale = weights["generator/down/1/conv/kernel"], weights["generator/down/1/norm/scale"]
    assert (kernel.mean(), kernel.std()) == pytest.approx((0, 0.02), abs=5e-4)
    assert (scale.mean(), scale.std()) == pytest.approx((1, 0.02), abs=6e-3)
    assert not any(value.any() for path, value in weights.items() if path.endswith("bias"))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image_size": 128}, "multiple of 256"),
        ({"image_size": 16, "levels": 3}, "too small for discriminator_layers"),
        ({"use_gan": False, "lambda_l1": 0}, "no loss"),
        ({"constant_epochs": 0, "decay_epochs": 0}, "both 0"),
    ],
)
def test_impossible_configs_name_their_keys(values, cause):
    with pytest.raises(InputError, match=cause):
        Pix2PixConfig(**values)
