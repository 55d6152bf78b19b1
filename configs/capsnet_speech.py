"""A CapsNet for spoken words: 36 mel bands by 60 frames, and 9,020 input capsules of 4.

    python -m train --config=capsnet_speech --data=fsdd --memory_limit=224MiB

The 41 classes give way to those of the data. docs/results.md has its memory and score.
"""

from models.capsnet import CapsNetConfig

config = CapsNetConfig(
    image_size=(36, 60),
    channels=1,
    num_classes=41,
    conv_channels=50,
    primary_types=41,
    primary_width=4,
    class_width=4,
    use_decoder=False,
    shift=0,
    sample="tones",
    sample_steps=10,
    standardize=True,
    learning_rate=1.5e-4,
    train_steps=105,
)
