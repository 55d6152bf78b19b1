import itertools

import jax
import numpy as np
import pytest

from models.captioning._programs import Programs as CaptionPrograms
from tests.models.captioning import oracle
from tests.support import TIGHT, assert_same_step, random_variables, run_program, take_step
from train.step._model import AbstractModel
from train.step._programs import Programs
from train.task._config_files import load_config

TINY = {
    "encoder_width": 1,
    "image_size": 32,
    "embedding_size": 6,
    "hidden_size": 5,
    "vocab_size": 3,
    "max_length": 3,
    "batch_size": 3,
    "captions_per_image": 2,
}
CAPTIONS = np.array([[[1, 2, 3], [2, 0, 0]], [[3, 3, 0], [0, 0, 0]], [[1, 0, 0], [2, 1, 0]]], "i")
FEATURES = np.random.default_rng(0).normal(0, 3, (3, 64)).astype(np.float32)


def test_the_default_has_the_originals_parameters_and_no_state_for_a_frozen_encoder():
    computations = Programs(load_config("captioning", {"finetune_after": 5}).task())
    counts = computations.model.parameter_counts()
    assert (sum(counts.values()), counts["language"]) == (148_266_656, 11_908_448)
    frozen, tuned = (computations.state_shapes(s).optimizers for s in computations.stages)
    assert (list(frozen), sorted(tuned)) == (["language"], ["encoder", "language"])


def test_the_loss_matches_the_oracle():
    task = load_config("captioning", TINY | {"dropout": 0}).task()
    _, metrics = take_step(task, {"features": FEATURES, "captions": CAPTIONS})
    weights = random_variables(task)
    real = [
        (features, [word for word in caption if word])
        for features, captions in zip(FEATURES, CAPTIONS.tolist(), strict=True)
        for caption in captions
        if any(caption)
    ]
    total = sum(oracle.log_probability(weights, *pair) for pair in real)
    assert metrics["loss"] == pytest.approx(-total / sum(len(w) + 1 for _, w in real), rel=1e-5)


def test_levers_change_nothing_with_dropout_on():
    task = load_config("captioning", TINY | {"finetune_after": 0, "encoder_width": 2}).task()
    image = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    batch = {"image": image, "captions": CAPTIONS}
    unplanned = take_step(task, batch)
    assert np.abs(unplanned[0].optimizers["encoder"]["encoder/groups/0/0/kernel"]).max() > 0
    assert_same_step(take_step(task, batch, recipe=TIGHT), unplanned)


def captions(values, salts=(1, 2, 3), banned=-1):
    config = load_config("captioning", TINY | values)
    weights = jax.tree.map(lambda w: 6 * w, random_variables(config.task()))
    weights["language/output_bias"][0] -= 3
    cues = {"features": FEATURES, "salt": np.uint32(salts), "banned": np.full(3, banned, "i")}
    found = run_program(config.task(), CaptionPrograms(config).for_prediction()[1], weights, cues)
    return weights, [
        [(tokens[:n].tolist(), score) for tokens, n, score in zip(*ranked, strict=True)]
        for ranked in zip(*found, strict=True)
    ]


def test_a_wide_beam_finds_the_oracles_best_captions_without_the_banned_word():
    weights, found = captions({"n_best": 15}, banned=2)
    everything = [list(w) for n in range(4) for w in itertools.product([1, 3], repeat=n)]
    for features, ranked in zip(FEATURES, found, strict=True):
        scores = [oracle.log_probability(weights, features, words) for words in everything]
        assert ranked == [
            (everything[n], pytest.approx(scores[n], abs=1e-3)) for n in np.argsort(scores)[::-1]
        ]
    assert any(ranked[0][0] for ranked in found)


def test_sampling_is_greedy_when_cold_and_follows_the_salt_when_hot():
    def words(salts=(1, 2, 3), **values):
        return [caption for ((caption, _),) in captions(values, salts)[1]]

    assert words(decoding="sample", temperature=1e-4) == words(decoding="greedy")
    first, second, third = words((1, 1, 5), decoding="sample", temperature=1e6)
    assert first == second != third


def test_both_rates_halve_by_the_runs_step_and_only_decay_clips_the_encoder():
    def groups(**values):
        values |= {"finetune_after": 7, "decay_start": 10, "decay_steps": 20}
        return load_config("captioning", TINY | values).task().stages()[1].phases[0].groups

    def first_moment(group):
        weights = {"w": np.zeros(1, "f")}
        _, state = group.optimizer.update(
            {"w": np.ones(1, "f")}, group.optimizer.init(weights), weights
        )
        return float(state[-1][0].mu["w"][0])

    for group in groups():
        assert [group.step_schedule(np.float32(step)) for step in (0, 10, 50)] == [1, 1, 0.25]
    assert list(map(first_moment, groups())) == pytest.approx([0.02, 0.2])
    assert first_moment(groups(encoder_weight_decay=0.1)[1]) == pytest.approx(0.02)


def test_a_resnets_statistics_are_not_parameters_and_leave_examples_independent():
    task = load_config("captioning", {"encoder": "resnet18", "finetune_after": 0}).task()
    assert AbstractModel(task).parameter_counts()["encoder"] == 11_176_512
    assert not any(c.ties_examples for c in Programs(task).training() if c.trains)
