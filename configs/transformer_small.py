"""A Transformer that learns on a laptop's CPU: two layers a side, 128 wide, on word pieces.

    python -m train --config=transformer_small --data=multi30k

docs/results.md has its time and score.
"""

from models.transformer import TransformerConfig

config = TransformerConfig(
    tokenizer="sentencepiece",
    vocab_size=3000,
    max_length=48,
    layers=2,
    width=128,
    heads=4,
    feed_forward_width=256,
    dropout=0.0,
    label_smoothing=0.1,
    batch_size=64,
    learning_rate=3e-3,
    warmup_steps=300,
    epochs=4,
    decay_epochs=2,
    sample_steps=300,
    beam_size=4,
)
