"""Captioned images as the engine's `Data`, with a vocabulary that fits them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from models._sample_keys import ignored_keys
from models.captioning._coverage import (
    coverage_note,
    length_notes,
    too_long,
    unfit_inherited,
    unfit_new,
)
from models.captioning._evaluation import evaluation_bytes
from models.captioning._examples import Examples, crop_bytes
from models.captioning._keys import MOST_WORDS, CaptioningKeys
from models.captioning._sample import WORDS, SyntheticShapes
from models.captioning._split import GivenSplit, Split
from models.captioning._tokenize import tokenize
from models.captioning._words import Counts, Words, fitting_words
from train import Data
from train.data import Fingerprint, open_captions


@dataclass(frozen=True)
class Reader:
    config: CaptioningKeys
    words: Words | None
    """Those of the run, if it has begun."""
    donor: Words | None
    """Those of the weights that a new run starts from."""

    def files(self, source: str, *, skip_bad: bool) -> Data:
        found = open_captions(source, self.config, tokenize, skip_bad=skip_bad)
        splits = {"train": found.train, "validation": found.validation, "test": found.test}
        if found.unsplit is not None:
            splits["unsplit"] = found.unsplit
        data = self._data(splits, found.words, found.reader_bytes)
        notes = [*found.notes, *data.notes]
        return dataclasses.replace(data, notes=notes, fingerprint=found.fingerprint)

    def given(self, given: Mapping[str, Any]) -> Data:
        names = ("train", "validation", "test")
        splits = {name: GivenSplit(given.get(name, []), name) for name in names}
        data = self._data(splits, None, max(split.reader_bytes for split in splits.values()))
        examples, fingerprint = Examples(self.config, splits["train"], Words([])), Fingerprint()
        for index in range(len(examples)):
            fingerprint.add(examples.digest(index))
        return dataclasses.replace(data, fingerprint=str(fingerprint))

    def sample(self) -> Data:
        note = (
            "No --data was given: this is a brief run on a built-in synthetic sample, and "
            "the encoder starts from random weights."
        )
        config, reader, earlier = self.config, self, self.words or self.donor
        if (earlier.kind if earlier else config.tokenizer) in ("auto", "words"):
            padded = dataclasses.replace(config, max_length=config.caption_words)
            reader = dataclasses.replace(self, config=padded)
        splits = {
            "train": SyntheticShapes(range(96)),
            "validation": SyntheticShapes(range(96, 112)),
        }
        data = reader._data(splits, WORDS, 0)
        keys = ["image_folder", "image_column", "caption_column", "validation_images"]
        keys += ["encoder_weights"] * ((config.encoder_weights or "").lower() != "random")
        ignored = None if earlier else ignored_keys(config, keys)
        return dataclasses.replace(
            data,
            steps=config.sample_steps,
            notes=[note],
            fingerprint="synthetic",
            unfit_to_train=ignored or data.unfit_to_train,
        )

    def _data(
        self, splits: Mapping[str, Split], listed: Sequence[str] | None, reader_bytes: int
    ) -> Data:
        """`splits` are named as the fields of `Data`. `eval` may score any of them."""
        config, train, given = self.config, splits["train"], self.config.max_length
        if words := self.words:
            counts = Counts.of(train, words.speller)
        else:
            words, counts = fitting_words(config, train, listed, self.donor)
        tokens = {"training": counts.tokens} | {
            name: Counts.of(splits[name], words.speller).tokens
            for name in ("validation", "test")
            if name in splits
        }
        if self.words:
            unfit = unfit_inherited(config, words, counts.tokens, listed)
        else:
            unfit = unfit_new(words, tokens, splits)
        length = given or min(max(counts.lengths, default=config.caption_words), MOST_WORDS)
        config = dataclasses.replace(config, max_length=length)
        examples = {name: Examples(config, split, words) for name, split in splits.items()}
        reader_bytes += crop_bytes(config) + max(map(evaluation_bytes, examples.values()))
        return Data(
            train=examples["train"],
            validation=examples["validation"],
            test=examples.get("test", ()),
            unsplit=examples.get("unsplit"),
            steps=config.train_steps,
            augment=lambda example, rng: example(rng),
            reader_bytes=reader_bytes,
            notes=[
                coverage_note(words, tokens, is_new=self.words is None),
                *length_notes(given, counts.lengths, words.noun),
            ],
            config_values={"vocab_size": len(words.words), "max_length": length},
            vocabulary=words.to_json(),
            unfit_to_train=unfit or too_long(given, counts.lengths, words.noun),
        )
