"""One suite for both networks."""

import itertools
import re

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from models._translation.programs import Programs, forced_decoding, pair_batch, pair_shapes
from models.transformer._attention import Memory, attend
from tests.models.translation import oracle
from tests.support import (
    TIGHT,
    assert_close,
    assert_same_step,
    compiled,
    random_variables,
    run_program,
    take_step,
)
from train import Program
from train.step._model import AbstractModel
from train.step._programs import Split
from train.task._config_files import load_config

TINY = {
    "transformer": {"layers": 2, "width": 8, "heads": 2, "feed_forward_width": 6},
    "rnnsearch": {"embedding_size": 5, "hidden_size": 6},
}
PAIRS = [([3, 4, 5, 1, 3], [4, 5]), ([5], [3, 3, 1, 5, 4]), ([4, 3], [5, 4, 3]), ([3, 3, 4], [1])]
both = pytest.mark.parametrize("name", TINY)


def tiny(name, **values):
    sizes = {"vocab_size": 6, "max_length": 7, "batch_size": 4, "label_smoothing": 0.1}
    config = load_config(name, TINY[name] | sizes | values)
    return config, config.task(), random_variables(config.task())


@pytest.mark.parametrize(
    ("name", "count"), [("rnnsearch", 84_349_101), ("transformer", 85_064_704)]
)
def test_parameter_counts(name, count):
    assert sum(AbstractModel(load_config(name).task()).parameter_counts().values()) == count


@both
def test_uncached_losses_and_cached_decoding_match_the_oracle_under_padding(name):
    config, task, weights = tiny(name)

    def both_ways(model, batch, context):
        losses = model.losses(batch["source"], batch["target"], context.sites, None, 0.1)
        return losses, *forced_decoding(model, batch, context)

    program = Program("both", both_ways, pair_shapes(4, 7))
    found = run_program(task, program, weights, pair_batch(PAIRS, 4, 7))
    for (source, target), losses, cached, attention in zip(PAIRS, *found, strict=True):
        log_p, shares = getattr(oracle, name)(weights, config, source, target)
        chosen, end = log_p[range(len(log_p)), [*target, 0]], len(target) + 1
        assert_close(losses[:end], -0.9 * chosen - 0.1 * log_p.mean(1), 1e-5)
        assert_close(cached[:end], chosen, 1e-5)
        assert_close(attention[:end, : len(source) + 1], shares, 1e-5)


@both
def test_neither_levers_nor_more_padding_change_the_step_with_dropout_on(name):
    _, task, _ = tiny(name, dropout=0.2)
    unplanned = take_step(task, pair_batch(PAIRS, 4, 5))
    assert_same_step(take_step(task, pair_batch(PAIRS, 4, 8), recipe=TIGHT), unplanned)
    tokens = sum(len(target) + 1 for _, target in PAIRS) if name == "rnnsearch" else 1
    assert unplanned[1]["loss"] == pytest.approx(tokens * unplanned[1]["token_loss"])


@both
def test_a_wide_beam_over_the_cache_finds_the_oracles_best_translations(name):
    limits = {"beam_size": 40, "min_length_ratio": 0.5, "max_length_ratio": 0.5}
    config, task, weights = tiny(name, allow_unknown=False, n_best=5, **limits)
    weights = jax.tree.map(lambda w: 3 * w, weights)
    source = pair_batch(PAIRS, 4, 5)["source"]
    found = run_program(task, Programs(config).translator(5), weights, source, Split(pieces=2))
    for (words, _), tokens, counts, found_scores in zip(PAIRS, *found, strict=True):
        lengths = range(max(1, len(words) // 2), len(words) // 2 + 2)
        scores = {}
        for target in (t for n in lengths for t in itertools.product([3, 4, 5], repeat=n)):
            log_p, _ = getattr(oracle, name)(weights, config, words, target)
            scores[target] = log_p[range(len(log_p)), [*target, 0]].mean()
        best = sorted(scores, key=scores.get, reverse=True)[:5]
        assert [tuple(ids[:n]) for ids, n in zip(tokens, counts, strict=True)][: len(best)] == best
        assert found_scores[: len(best)] == pytest.approx([scores[t] for t in best], abs=1e-4)


@both
def test_exactly_the_axes_that_follow_the_vocabularies_are_labelled(name):
    splits = {"train": [("a b c d e f g h", "u v w x y z uu vv ww xx")]}
    vocabulary = tiny(name, vocab_size=99, max_length=10)[0].task().given_data(splits).vocabulary
    task = tiny(name, source_vocab_size=11, target_vocab_size=13)[1].with_vocabulary(vocabulary)
    sides = {11: task.tokenizers[0].tokens, 13: task.tokenizers[1].tokens}
    assert task.labelled_axes() == {
        path: {axis: [0, 1, 2, *sides[size]]}
        for path, array in AbstractModel(task).shapes.items()
        for axis, size in enumerate(array.shape)
        if size in sides
    }


def test_the_transformers_rate_is_the_originals():
    optimizer, ones = load_config("transformer").task().group().optimizer, np.ones(1, "f")
    for step in (1000, 64_000, 200_000):
        state = optax.tree.set(optimizer.init(ones), count=np.int32(step - 1), mu=ones, nu=ones)
        rate = 512**-0.5 * min(step**-0.5, step * 64_000**-1.5)
        assert optimizer.update(ones, state)[0] == pytest.approx(-rate, rel=1e-4)


def test_rnnsearch_clips_the_whole_gradient_before_adadelta():
    group, gradient = load_config("rnnsearch").task().group(), np.float32([3000, 0.004])
    clipped = np.float64(gradient) / 3000
    assert group.clip_norm == 1
    updates, _ = group.optimizer.update(clipped, group.optimizer.init(clipped), 0 * clipped)
    np.testing.assert_allclose(updates, -1e-3 * clipped / np.sqrt(0.05 * clipped**2 + 1e-6), 1e-5)


def test_fused_attention_is_given_the_same_masks(monkeypatch):
    """XLA's own implementation stands in for cuDNN's."""
    fused, asked = jax.nn.dot_product_attention, []

    def stand_in(*args, implementation, **masks):
        asked.append(implementation)
        return fused(*args, **masks)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 5, 2, 8), np.float32)
    results = [
        jax.jit(lambda f=f: attend(q, Memory(k, v, np.int32([5, 2]), causal=True), fused=f))()
        for f in (True, False)
    ]
    assert asked == ["cudnn"]
    assert_close(*results, 0.02)


def test_recurrent_matrices_start_orthogonal_without_a_batched_factoring():
    """A batched one deadlocks on several CPU devices."""

    def gates():
        return tiny_task.model(nnx.Rngs(0)).gru.to_gates[...]

    tiny_task = tiny("rnnsearch")[1]
    for square in np.hsplit(compiled(gates), 2):
        np.testing.assert_allclose(square.T @ square, np.eye(6), atol=1e-5)
    assert set(re.findall(r"(f32\[[\d,]+\]) = qr\[", str(jax.make_jaxpr(gates)()))) == {"f32[6,6]"}
