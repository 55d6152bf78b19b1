"""CapsNet as the paper has it for MNIST, with the reconstruction decoder.

    python -m train --config=capsnet --data=mnist --memory_limit=224MiB --steps=430

That is one epoch of the original's 640. docs/results.md has its memory and score.
"""

from models.capsnet import CapsNetConfig

config = CapsNetConfig()
