"""The programs without gradients: translate, score given pairs, and show the attention."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from models._batching import groups, padded
from models._text.n_best import beams_and_results
from models._text.tokenizers import BOS, EOS, UNK
from models._translation.config import TranslationConfig
from models.beam_search import Hypotheses, beam_search
from models.translator import Translator, sentence_losses, with_end
from train import Context, Program, Run

_BATCH = 16
_CALLER_BYTES = 8 * 2**20
"""An evaluation of 1,000 sentences adds about this much to the peak of translating them."""
_WINDOW_ITEMS, _WINDOW_SIZE = 1024, 2**16
_PLOTTED_TOKENS = 64

T = TypeVar("T")
Ids = Sequence[int]
Pair = tuple[Ids, Ids]


class Found(NamedTuple):
    """One result of the search. `score` is `log_probability` after the length penalty."""

    ids: np.ndarray
    score: float
    log_probability: float


def windows(items: Iterable[T], size: Callable[[T], int], results: int = 1) -> Iterator[list[T]]:
    """As many items as may be in memory, and sorted into batches, at a time.

    `size` counts an item's tokens or characters, and each item gives so many `results`.
    """
    window, total = list[T](), 0
    for item in items:
        window.append(item)
        total += size(item)
        if results * len(window) >= _WINDOW_ITEMS or results * total >= _WINDOW_SIZE:
            yield window
            window, total = [], 0
    if window:
        yield window


def fitting(length: int, buckets: Sequence[int]) -> int:
    return next(bucket for bucket in buckets if bucket >= length)


def longer_side(pair: Pair) -> int:
    return max(map(len, pair))


def pair_batch(pairs: Sequence[Pair], size: int, length: int) -> dict[str, np.ndarray]:
    return padded([{"source": _row(s, length), "target": _row(t, length)} for s, t in pairs], size)


def pair_shapes(size: int, length: int) -> dict[str, jax.ShapeDtypeStruct]:
    return dict.fromkeys(("source", "target"), jax.ShapeDtypeStruct((size, length), np.int32))


class Programs:
    """Each program, beside the method that runs it on any number of sentences."""

    def __init__(self, config: TranslationConfig) -> None:
        self._config, self._size = config, min(config.batch_size, _BATCH)
        self.aligned_length = min(config.max_length, _PLOTTED_TOKENS)

    def translator(self, length: int) -> Program:
        source = jax.ShapeDtypeStruct((self._size, length), np.int32)
        function = functools.partial(_translate, self._config)
        return Program(f"translate {length}", function, source, _CALLER_BYTES)

    def translate(self, run: Run, sources: Sequence[Ids]) -> list[list[Found]]:
        """Each source has from 1 to `max_length` tokens. Its best result comes first."""

        def ranked(tokens: np.ndarray, lengths: np.ndarray, scores: np.ndarray) -> list[Found]:
            rows = zip(tokens, lengths.tolist(), scores.tolist(), strict=True)
            return [
                Found(ids[:n].copy(), score, score * (n + 1) ** self._config.length_penalty)
                for rank, (ids, n, score) in enumerate(rows)
                if not rank or math.isfinite(score)
            ]

        def call(sources: list[Ids], length: int) -> list[list[Found]]:
            batch = padded([_row(source, length) for source in sources], self._size)
            return list(map(ranked, *run(self.translator(length).name, batch)))

        return self._by_bucket(call, sources, len, self._config.buckets)

    def scorer(self, length: int) -> Program:
        return Program(f"score {length}", _score, pair_shapes(self._size, length))

    def score(self, run: Run, pairs: Sequence[Pair], buckets: Sequence[int]) -> list[float]:
        """The log-probability of each target and its EOS."""

        def call(pairs: list[Pair], length: int) -> list[float]:
            return run(self.scorer(length).name, pair_batch(pairs, self._size, length)).tolist()

        return self._by_bucket(call, pairs, longer_side, buckets)

    def aligner(self) -> Program:
        return Program("align", forced_decoding, pair_shapes(1, self.aligned_length))

    def attention(self, run: Run, pair: Pair) -> np.ndarray:
        """(target, source), each side with its EOS."""
        _, weights = run("align", pair_batch([pair], 1, self.aligned_length))
        return weights[0, : len(pair[1]) + 1, : len(pair[0]) + 1]

    def _by_bucket(
        self,
        call: Callable[[list[Any], int], list[Any]],
        items: Sequence[Any],
        length: Callable[[Any], int],
        buckets: Sequence[int],
    ) -> list[Any]:
        """Runs each item in its own bucket, so that its result never depends on the others."""
        order = sorted(range(len(items)), key=lambda i: length(items[i]))
        results: dict[int, Any] = {}
        for bucket in buckets:
            inside = (i for i in order if fitting(length(items[i]), buckets) == bucket)
            for group in groups(inside, self._size):
                results.update(zip(group, call([items[i] for i in group], bucket), strict=False))
        return [results[i] for i in range(len(items))]


def _row(ids: Ids, length: int) -> np.ndarray:
    row = np.full(length, EOS, np.int32)
    row[: len(ids)] = ids
    return row


def _translate(
    config: TranslationConfig, model: Translator, source: jax.Array, context: Context
) -> Hypotheses:
    banned = jnp.isin(
        jnp.arange(config.vocab_sizes[1]), jnp.array([BOS, BOS if config.allow_unknown else UNK])
    )
    max_length = math.ceil(config.max_length_ratio * (source.shape[1] + 1))
    beams, results = beams_and_results(config.beam_size, config.n_best)

    def search(source: jax.Array) -> Hypotheses:
        decoder, words = model.decoder(source, max_length), (source != EOS).sum(1)

        def step(*args: Any) -> tuple[jax.Array, Any]:
            found = decoder.step(*args)
            return jnp.where(banned[None, None], -jnp.inf, found.log_probabilities), found.state

        return beam_search(
            step,
            decoder.state,
            start=BOS,
            end=EOS,
            beam_size=beams,
            n_best=results,
            max_length=max_length,
            length_penalty=config.length_penalty,
            shortest=jnp.maximum(1, jnp.int32(config.min_length_ratio * words)),
            # The rows that only fill the batch end at once.
            longest=jnp.int32(jnp.ceil(config.max_length_ratio * (words + 1))) * (words > 0),
        )

    # No pass enters the search's `while`. In pieces, the Transformer's needs 175 MiB less.
    return context.sites.map("sentences", search, source)


def _score(model: Translator, batch: Any, context: Context) -> jax.Array:
    return -sentence_losses(model, batch, context.sites)[0]


def forced_decoding(model: Translator, batch: Any, context: Context) -> tuple[jax.Array, jax.Array]:
    """Takes the decoder through a given target: each token's log-probability and attention."""
    target, _ = with_end(batch["target"])
    decoder = model.decoder(batch["source"], target.shape[1] - 1)

    def step(carry: Any, item: Any) -> tuple[Any, Any]:
        (state, last), (position, tokens) = carry, item
        found = decoder.step(state, last[:, None], position)
        chosen = found.log_probabilities[jnp.arange(len(tokens)), 0, tokens]
        return (found.state, tokens), (chosen, found.attention[:, 0])

    first = jax.tree.map(lambda x: x[:, None], decoder.state), jnp.full(len(target), BOS, jnp.int32)
    _, (chosen, attention) = jax.lax.scan(step, first, (jnp.arange(target.shape[1]), target.T))
    return chosen.T, attention.swapaxes(0, 1)
