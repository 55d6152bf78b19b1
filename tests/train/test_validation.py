"""`val_loss` of a full Task, with terms, a shared pass and batches of two shapes."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import train
from train.step._programs import Programs, Split
from train.step._step import Clock

LENGTHS = [1, 2, 4, 3, 1, 2, 1]
WORDS = [np.arange(1.0, length + 1, dtype=np.float32) + at for at, length in enumerate(LENGTHS)]


class Scale(nnx.Module):
    def __init__(self, rngs):
        self.scale, self.drop = nnx.Param(jax.numpy.ones(())), nnx.Dropout(0.5, rngs=rngs)


def loss(model, words, context):
    draws = jax.vmap(jax.random.uniform)(context.keys)
    return {
        "size": train.Term((context.shared**2).sum(), (words > 0).sum()),
        "decay": train.Term(model.scale[...], weight=0.1),
        "draw": train.Term(draws.sum(), len(draws), weight=0),
    }


def collate(examples):
    length = 2 if max(map(len, examples)) <= 2 else 4
    return np.stack([np.pad(words, (0, length - len(words))) for words in examples])


class Words(train.Task):
    def __init__(self, size):
        self.size = size

    def model(self, rngs):
        return Scale(rngs)

    def batch_shapes(self):
        return [jax.ShapeDtypeStruct((self.size, length), np.float32) for length in (2, 4)]

    def stages(self):
        phases = [train.Phase(loss, [train.Group("all", nnx.Param, optax.sgd(1))])]
        return [train.Stage("train", phases, lambda m, words, _: m.drop(m.scale[...] * words))]

    def data(self, source, *, skip_bad):
        return train.Data(train=WORDS, validation=WORDS, steps=1, collate=collate)


def scores(size, split, **changes):
    task = Words(size)
    programs = Programs(task)
    variables = programs.initialise(Clock.at(0)) | {"scale": np.float32(3)}
    built = {p.name: programs.inference(p).build(split) for p in task.evaluation_programs()}

    def run(name, batch):
        return jax.device_get(built[name](variables, batch, Clock.at(0)))

    return task.evaluate(train.Data(**vars(task.data(None, skip_bad=False)) | changes), run, None)


def test_every_word_and_every_example_counts_once_at_any_batch_size_and_split():
    size = np.mean(np.square(3 * np.concatenate(WORDS), dtype=np.float64))
    small, large = scores(2, Split()), scores(9, Split(pieces=4))
    assert (small.best_metric, small.lower_is_better) == ("val_loss", True)
    assert small.metrics == pytest.approx(large.metrics, rel=1e-6)
    expected = {"val_loss": size + 0.3, "val_size": size, "val_decay": 3}
    assert {name: small.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-6)


def test_examples_are_augmented_only_to_reach_the_batches_shape_and_draw_their_own_keys():
    changes = {"collate": None, "augment": lambda words, rng: 2 * words[:2]}
    first = scores(2, Split(), validation=[np.ones(2)], **changes).metrics
    both = scores(2, Split(), validation=[np.ones(2), np.ones(3)], **changes).metrics
    assert (first["val_size"], both["val_size"]) == (9, (9 + 36) / 2)
    assert first["val_draw"] != both["val_draw"]
