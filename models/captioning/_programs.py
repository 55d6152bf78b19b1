"""The programs without gradients: encode images, write captions, and score given ones."""

import functools
import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from models._batching import padded
from models._text.n_best import beams_and_results, distinct
from models.beam_search import Hypotheses, beam_search
from models.captioning._examples import crop
from models.captioning._keys import CaptioningKeys
from models.captioning._network import END, Captioner
from models.captioning._words import Words
from train import Context, Program, Run

_BATCH = 8


class Caption(NamedTuple):
    text: str
    log_probability: float


class Programs:
    """Each method takes up to `size` items, and gives each a result of its own."""

    def __init__(self, config: CaptioningKeys) -> None:
        self._config, self.size = config, min(config.batch_size, _BATCH)

    def for_prediction(self) -> list[Program]:
        side = self._config.image_size
        cues = {
            "features": self._shape(np.float32, self._config.feature_size),
            "salt": self._shape(np.uint32),
            "banned": self._shape(np.int32),
        }
        return [
            Program("encode", _encode, self._shape(np.uint8, side, side, 3)),
            Program("caption", functools.partial(_caption, self._config), cues),
        ]

    def for_evaluation(self) -> list[Program]:
        config = self._config
        given = {
            "features": self._shape(np.float32, config.feature_size),
            "captions": self._shape(np.int32, config.captions_per_image, config.caption_words),
        }
        return [*self.for_prediction(), Program("score", _score, given)]

    def encode(self, run: Run, images: Iterable[np.ndarray]) -> np.ndarray:
        crops = [crop(self._config, pixels) for pixels in images]
        return run("encode", padded(crops, self.size))[: len(crops)]

    def caption(
        self, run: Run, features: np.ndarray, names: Sequence[str], words: Words
    ) -> list[list[Caption]]:
        """Each image's best captions, in falling order. Its name seeds its sampling."""

        def ranked(tokens: np.ndarray, lengths: np.ndarray, scores: np.ndarray) -> list[Caption]:
            found = (
                Caption(words.decode(ids[:n]), float(score))
                for rank, (ids, n, score) in enumerate(zip(tokens, lengths, scores, strict=True))
                if not rank or math.isfinite(score)
            )
            return distinct(found, lambda caption: caption.text, self._config.n_best)

        banned = np.int32(-1 if self._config.allow_unknown else words.unknown or -1)
        cues = [
            {"features": row, "salt": np.uint32(zlib.crc32(ascii(name).encode())), "banned": banned}
            for row, name in zip(features, names, strict=True)
        ]
        return list(map(ranked, *run("caption", padded(cues, self.size))))[: len(names)]

    def score(
        self, run: Run, features: np.ndarray, captions: Sequence[list[list[str]]], words: Words
    ) -> tuple[float, int]:
        """The summed loss of each image's first captions, and the number of their tokens."""
        shape = (self._config.captions_per_image, self._config.caption_words)
        given = [
            {"features": row, "captions": words.encode(own, shape)}
            for row, own in zip(features, captions, strict=True)
        ]
        losses, counts = run("score", padded(given, self.size))
        return float(losses.sum()), int(counts.sum())

    def _shape(self, dtype: Any, *shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.size, *shape), dtype)


def _encode(model: Captioner, pixels: Any, context: Context) -> jax.Array:
    return model.features(pixels)


def _score(model: Captioner, batch: Any, context: Context) -> Any:
    return model.language.loss(model.see(batch["features"]), batch["captions"], context.sites)


def _caption(config: CaptioningKeys, model: Captioner, cues: Any, context: Context) -> Hypotheses:
    ids = jnp.arange(config.vocab_size + 1)
    keys = jax.vmap(jax.random.fold_in)(context.keys, cues["salt"])
    width = config.beam_size if config.decoding == "beam" else 1
    beams, results = beams_and_results(width, config.n_best)

    def step(memory: Any, tokens: jax.Array, position: jax.Array) -> tuple[jax.Array, Any]:
        scores, memory = model.language.next_word(memory, tokens)
        scores = jnp.where(ids == cues["banned"][:, None, None], -jnp.inf, scores)
        if config.decoding == "sample":
            # A beam of one that is offered only the drawn word, or at the very end only END.
            now = jax.vmap(lambda key: jax.random.fold_in(key, position))(keys)
            drawn = jax.vmap(jax.random.categorical)(now, scores / config.temperature)
            drawn = jnp.where(position < config.caption_words, drawn, END)
            scores = jnp.where(ids == drawn[..., None], scores, -jnp.inf)
        return scores, memory

    return beam_search(
        step,
        model.see(cues["features"]),
        start=END,
        end=END,
        beam_size=beams,
        n_best=results,
        max_length=config.caption_words,
    )
