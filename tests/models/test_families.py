"""Every family on several devices, and in bfloat16, against its own plain steps."""

import functools

import pytest

from snugfit._search._recipe import UNPLANNED, Tier
from tests.models.capsnet.test_network import TINY as CAPSNET
from tests.models.captioning.test_network import TINY as CAPTIONING
from tests.models.translation.test_networks import TINY as TRANSLATION
from tests.support import TINY_PIX2PIX, trajectory
from train.task._config_files import load_config

TEXT = {"vocab_size": 7, "max_length": 5, "batch_size": 5, "length_buckets": 1, "dropout": 0.1}
TINY = {
    "capsnet": CAPSNET,
    "captioning": CAPTIONING | {"finetune_after": 0, "batch_size": 5},
    "pix2pix": TINY_PIX2PIX,
    "rnnsearch": TRANSLATION["rnnsearch"] | TEXT,
    "transformer": TRANSLATION["transformer"] | TEXT | {"layers": 1},
}
families = pytest.mark.parametrize("name", TINY)


@functools.cache
def plain(name):
    return trajectory(load_config(name, TINY[name]))[0]


@pytest.mark.parametrize(
    ("name", "devices", "spread"),
    [
        ("capsnet", 3, 3),
        ("captioning", 4, 1),
        ("pix2pix", 4, 1),
        ("rnnsearch", 3, 2),
        ("transformer", 4, 3),
    ],
)
def test_more_devices_give_the_same_losses(name, devices, spread):
    """No batch here divides by the devices, and pix2pix's one image is split into bands."""
    recipe = UNPLANNED.at(Tier(spread))
    found, _ = trajectory(load_config(name, TINY[name]), devices, recipe)
    assert found == [pytest.approx(metrics, rel=1e-4) for metrics in plain(name)]


@families
def test_bfloat16_stays_near_float32(name):
    opt_ins = {"bfloat16_compute": True, "bfloat16_optimizer": True}
    found, _ = trajectory(load_config(name, TINY[name] | opt_ins))
    assert found != plain(name)
    for key, tolerance in {"loss": 0.02, "grad_norm": 0.15}.items():
        assert [m[key] for m in found] == pytest.approx([m[key] for m in plain(name)], tolerance)
