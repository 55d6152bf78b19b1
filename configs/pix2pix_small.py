"""A 128 px pix2pix that learns on a laptop's CPU.

    python -m train --config=pix2pix_small --data=facades --config.direction=BtoA

On facades it takes about ten minutes on two cores. docs/results.md has its scores.
"""

from models.pix2pix import Pix2PixConfig

config = Pix2PixConfig(
    image_size=128,
    levels=6,
    ngf=24,
    ndf=24,
    learning_rate=4e-4,
    constant_epochs=4,
    decay_epochs=4,
    sample_steps=400,
    eval_every=400,
    score_size=256,
)
