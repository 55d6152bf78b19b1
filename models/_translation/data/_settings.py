"""Everything but the text that decides what a corpus holds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Settings:
    source_lang: str
    target_lang: str
    tokenizer: Literal["words", "spaces", "sentencepiece"]
    vocab_size: int
    """For each side, with the special ids."""
    max_length: int
    """Tokens on either side of a training pair, without the special ids."""
    lowercase: bool
    zero_digits: bool
    validation_pairs: int
    """How many to hold out of a source that has no validation split."""
