"""pix2pix at the paper's size: a 256 px U-Net against a 70 px PatchGAN.

    python -m train --config=pix2pix --data=facades --config.direction=BtoA --memory_limit=1000MiB

The paper's 200 epochs of 400 facades are 80,000 steps: more than a day on two CPU cores.
docs/results.md has the measured memory and score, and docs/speed.md the speed.
"""

from models.pix2pix import Pix2PixConfig

config = Pix2PixConfig()
