"""RNNsearch-50: GRUs of 1,000 with attention, and 30,000 words a side.

    python -m train --config=rnnsearch --data=wmt14 --memory_limit=1536MiB

At this size it is a GPU's work for days; the paper reports BLEU 26.75 on WMT14 English to French.
docs/results.md has the measured memory.
"""

from models.rnnsearch import RNNsearchConfig

config = RNNsearchConfig()
