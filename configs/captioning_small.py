"""A captioner that learns on a laptop's CPU: a frozen ResNet-18, whose features are cached.

    python -m train --config=captioning_small --data=flickr8k --config.max_length=16

On 1,600 images it takes about twelve minutes of one core. docs/results.md has its scores.
"""

from models.captioning import CaptioningConfig

config = CaptioningConfig(
    encoder="resnet18",
    train_projection=True,
    standardize_features=True,
    augment=False,
    crop_fraction=1.0,
    embedding_size=256,
    hidden_size=256,
    word_count_threshold=3,
    batch_size=32,
    learning_rate=3e-3,
    decay_start=300,
    decay_steps=150,
    train_steps=600,
    sample_steps=100,
    eval_every=200,
    beam_size=3,
)
