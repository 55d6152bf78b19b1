"""An RNNsearch that learns on a laptop's CPU: GRUs of 128, on word pieces, with Adam.

    python -m train --config=rnnsearch_small --data=multi30k

docs/results.md has its time and score.
"""

from models.rnnsearch import RNNsearchConfig

config = RNNsearchConfig(
    tokenizer="sentencepiece",
    vocab_size=3000,
    max_length=48,
    embedding_size=128,
    hidden_size=128,
    init="fan_in",
    optimizer="adam",
    batch_size=64,
    learning_rate=4e-3,
    epochs=4,
    decay_epochs=2,
    sample_steps=200,
    beam_size=4,
    max_length_ratio=2.0,
)
