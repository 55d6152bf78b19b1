"""neuraltalk2's captioner: VGG-16 and an LSTM of 512, on five captions an image.

    python -m train --config=captioning --data=coco --config.finetune_after=100000 \\
                    --config.max_length=16 --memory_limit=2816MiB

On COCO this is a GPU's work for days; the original reports CIDEr 0.7 frozen and 0.9 fine-tuned.
docs/results.md has the measured memory.
"""

from models.captioning import CaptioningConfig

config = CaptioningConfig()
