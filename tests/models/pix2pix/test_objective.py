import functools

import numpy as np
import pytest

from models.pix2pix import Pix2PixConfig
from tests import oracles
from tests.support import TIGHT, TINY_PIX2PIX, assert_same_step, random_variables, take_step
from train.step._programs import Programs, Split

CASES = {
    "unet, batch norm": {"norm": "batch", "image_size": 64, "levels": 6},
    "unet, instance norm": {"norm": "instance", "image_size": 64, "levels": 6},
    "resnet, instance norm": {"norm": "instance", "generator": "resnet", "residual_blocks": 1},
}


def task_and_batch(**values):
    config = Pix2PixConfig(**TINY_PIX2PIX | {"batch_size": 3} | values)
    rng = np.random.default_rng(2)
    (shapes,) = config.task().batch_shapes()
    return config.task(), {n: rng.uniform(-1, 1, s.shape).astype("f") for n, s in shapes.items()}


@functools.cache
def unplanned(case):
    return take_step(*task_and_batch(**CASES[case]))


@pytest.mark.parametrize(
    ("case", "tight", "microbatch_size"),
    [
        ("unet, batch norm", True, None),
        ("unet, instance norm", False, 2),
        ("resnet, instance norm", True, None),
    ],
)
def test_levers_keep_the_loss_and_gradients(case, tight, microbatch_size):
    task, batch = task_and_batch(**CASES[case])
    (step,) = (computation for computation in Programs(task).training() if computation.trains)
    assert step.ties_examples == (task.config.norm == "batch")
    split, recipe = Split(microbatch_size=microbatch_size), TIGHT if tight else None
    assert_same_step(take_step(task, batch, split, recipe=recipe), unplanned(case))


def test_dropout_is_on_in_those_steps():
    task, batch = task_and_batch(**CASES["unet, batch norm"])
    assert take_step(task, batch, step=4)[1]["l1"] != unplanned("unet, batch norm")[1]["l1"]


@pytest.mark.parametrize("gan_mode", ["vanilla", "lsgan"])
def test_a_step_updates_d_and_then_g_as_the_oracle_does(gan_mode):
    task, batch = task_and_batch(gan_mode=gan_mode, lambda_l1=2.0)
    state, metrics = take_step(task, batch, rate=0.1)
    before = {path: np.float64(value) for path, value in random_variables(task).items()}
    x, target = batch["input"], batch["target"]

    def adversarial(logits, label):
        if gan_mode == "lsgan":
            return np.mean((logits - label) ** 2)
        p = 1 / (1 + np.exp(-logits))
        return np.mean(-label * np.log(p) - (1 - label) * np.log(1 - p))

    def d_loss(weights):
        net = oracles.Pix2Pix(weights, "batch")
        fake, real = net.patchgan(x, net.unet(x, 3), 1), net.patchgan(x, target, 1)
        return (adversarial(fake, 0) + adversarial(real, 1)) / 2

    def g_loss(weights):
        net = oracles.Pix2Pix(weights, "batch")
        output = net.unet(x, 3)
        return adversarial(net.patchgan(x, output, 1), 1) + 2 * np.abs(output - target).mean()

    d_gradients = state.optimizers["discriminator"]
    between = before | {path: before[path] - 0.1 * np.float64(g) for path, g in d_gradients.items()}
    assert metrics["loss"] == pytest.approx(d_loss(before) + g_loss(between), rel=1e-5)
    assert metrics["loss"] != pytest.approx(d_loss(before) + g_loss(before), rel=1e-3)

    rng = np.random.default_rng(3)
    for network, loss, weights in (
        ("discriminator", d_loss, before),
        ("generator", g_loss, between),
    ):
        for path, gradient in state.optimizers[network].items():
            nudge = 1e-7 * rng.standard_normal(gradient.shape)
            up, down = (loss(weights | {path: weights[path] + sign * nudge}) for sign in (1, -1))
            scale = 1e-7 * float(np.linalg.norm(gradient))
            assert np.vdot(gradient, nudge) == pytest.approx((up - down) / 2, abs=1e-3 * scale), (
                path
            )


@pytest.mark.parametrize(
    ("epochs_done", "factor"),
    [(0, 1), (99.99, 1), (100, 100 / 101), (150.5, 50 / 101), (199.5, 1 / 101), (250, 0)],
)
def test_the_rate_holds_for_100_epochs_and_then_falls_linearly(epochs_done, factor):
    (stage,) = Pix2PixConfig().task().stages()
    factors = [
        group.epoch_schedule(epochs_done) for phase in stage.phases for group in phase.groups
    ]
    assert factors == pytest.approx([factor, factor], abs=1e-6)
