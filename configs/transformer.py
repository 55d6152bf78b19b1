"""The paper's base Transformer: six layers a side, 512 wide, with 40,000 words a side.

    python -m train --config=transformer --data=wmt14 --memory_limit=1536MiB

At this size it is a GPU's work for days; the paper reports BLEU 38.1 on WMT14 English to French.
docs/results.md has the measured memory.
"""

from models.transformer import TransformerConfig

config = TransformerConfig()
