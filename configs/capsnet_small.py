"""A CapsNet with 32 channels and 8 capsule types, for a laptop's CPU.

    python -m train --config=capsnet_small --data=mnist

Its 1,000 steps are about one epoch.
"""

from models.capsnet import CapsNetConfig

config = CapsNetConfig(
    conv_channels=32,
    primary_types=8,
    decoder_width=64,
    batch_size=64,
    learning_rate=2e-3,
    decay_rate=0.3,
    decay_steps=1000,
    train_steps=1000,
    sample_steps=200,
)
