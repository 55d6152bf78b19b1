"""Which sizes of image the networks take. Those of a user's own are found by tracing them."""

import contextlib
import math

import jax
import jax.numpy as jnp
from flax import nnx

from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._objective import call_generator
from models.pix2pix._pictures import Size
from train import InputError

_SIZE_STEP = 64
"""Sides are padded to a multiple of about this, so that similar images share a program."""
_USUAL_MULTIPLES = [odd * 2**power for odd in (1, 3, 5, 7) for power in range(11)]
_SHAPE_ERRORS = (TypeError, ValueError, AssertionError)
"""What JAX raises where arrays do not fit together, and what a network's own checks do."""


def check_networks(config: Pix2PixKeys) -> None:
    """Refuses an `image_size` that a user's own networks do not take."""
    side = config.image_size
    if not _takes(config, (side, side)):
        larger = sorted({side + -side % multiple for multiple in _USUAL_MULTIPLES} - {side})
        if other := next((n for n in larger if _takes(config, (n, n))), None):
            raise InputError(
                f"The generator does not give an image of image_size={side} back at that size. "
                f"Change image_size: it takes {other}."
            )
        # A fault that does not depend on the size is raised here, with the user's frames.
        raise InputError(
            f"The generator turns {(1, side, side, config.channels[0])} into "
            f"{_output_shape(config, (side, side))}. It must return "
            f"{(1, side, side, config.channels[1])}, with the channels of `config.channels`."
        )

    def logits() -> jax.Array:
        images = (jnp.zeros((1, side, side, channels)) for channels in config.channels)
        return config.network(nnx.Rngs(0)).discriminator(*images)

    if config.use_gan and not jax.eval_shape(logits).size:
        raise InputError(
            f"image_size={side} is too small for the discriminator, which gives no logit. Raise "
            "it, or lower discriminator_layers."
        )


def padded_sizes(config: Pix2PixKeys, sizes: set[Size]) -> dict[Size, Size]:
    """For each size, the one that the generator is given. No size depends on the others."""
    side = config.image_size
    if sizes == {(side, side)}:
        return {(side, side): (side, side)}
    multiple = _traced_multiple(config) if config.overrides("network") else config.size_multiple
    step = multiple * math.ceil(_SIZE_STEP / multiple)

    def padded(length: int) -> int:
        return length if length == side else length + -length % step

    found = {(height, width): (padded(height), padded(width)) for height, width in sizes}
    for height, width in sorted(set(found.values())) if config.overrides("network") else ():
        if not _takes(config, (height, width)):
            raise InputError(
                f"The generator does not take an image of {width}x{height}. With "
                f"predict_size=trained and preprocess=resize_and_crop it is given {side}x{side}."
            )
    return found


def _traced_multiple(config: Pix2PixKeys) -> int:
    """The least step from `image_size` to another size that the generator takes."""
    side = config.image_size
    steps = (step for step in range(1, side) if side % step == 0)
    return next((step for step in steps if _takes(config, (side + step, side + step))), side)


def _takes(config: Pix2PixKeys, size: Size) -> bool:
    with contextlib.suppress(*_SHAPE_ERRORS):
        return _output_shape(config, size) == (1, *size, config.channels[1])
    return False


def _output_shape(config: Pix2PixKeys, size: Size) -> tuple[int, ...]:
    def output() -> jax.Array:
        images = jnp.zeros((1, *size, config.channels[0]))
        return call_generator(config.network(nnx.Rngs(0)), images, jax.random.key(0)[None])

    return tuple(jax.eval_shape(output).shape)
