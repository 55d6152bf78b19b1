"""Which weights a new run takes from others, on a model of tables with a row for each word."""

import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import train
from tests.support import planning_for
from tests.tasks.line import LineConfig, LineTask
from train.runtime._arrays import on_device
from train.step._model import AbstractModel
from train.training._start import _refuse_over_limit
from train.weights._transfer import describe, transfer
from train.weights._weight_files import Description, WeightFile
from train.workdir._fingerprint import TrainedOn


class Tables(nnx.Module):
    def __init__(self, words, config):
        self.rows = nnx.Param(np.zeros((words, config.width), "f"))
        self.pairs = nnx.Param(np.zeros((words, 2, words), "f"))
        self.body = nnx.Param(np.zeros(config.width, "f"))
        self.head = nnx.Param(np.zeros(config.outputs, "f"))


@dataclasses.dataclass(frozen=True)
class TablesTask(LineTask):
    words: str = ""

    def with_vocabulary(self, vocabulary):
        return dataclasses.replace(self, words=vocabulary["words"])

    def model(self, rngs):
        return Tables(len(self.words), self.config)

    def labelled_axes(self):
        return {"rows": {0: self.words}, "pairs": {0: self.words, -1: self.words}}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TablesConfig(LineConfig):
    width: int = 2
    outputs: int = 1

    def task(self):
        return TablesTask(self)


def values(words):
    """Each value tells the words that it belongs to."""
    codes = np.array(list(map(ord, words)), "f")
    pairs = (1000 * codes[:, None, None] + codes).repeat(2, axis=1)
    rows = codes[:, None].repeat(2, axis=1)
    return {"rows": rows, "pairs": pairs, "body": np.ones(2, "f"), "head": np.ones(1, "f")}


def started(folder, theirs, ours, *, allow_changes=False, **keys):
    """The first weights, where new ones are -1, and what the run prints."""
    description = Description(
        None, 1, {"width": 2}, [], {"words": theirs}, 3, [], None, TrainedOn()
    )
    save_file(values(theirs), file := folder / "x.safetensors", description.as_metadata())
    config = TablesConfig(**keys)
    task = config.task().with_vocabulary({"words": ours})
    shapes = AbstractModel(task).shapes
    kept = transfer(WeightFile(file), config, task, shapes, allow_changes=allow_changes)
    new = {path: jax.device_put(np.full(s.shape, -1, "f")) for path, s in shapes.items()}
    found = kept.into(new, on_device(shapes, jax.devices()[0]))
    return jax.device_get(found), describe(shapes, kept.whole, kept.parts)


WORDS = st.lists(st.sampled_from("abcdef"), min_size=1, unique=True).map("".join)


@given(WORDS, WORDS)
def test_shared_words_keep_their_values_and_the_others_are_new(tmp_path_factory, theirs, ours):
    expected, new = values(ours), [word not in theirs for word in ours]
    expected["rows"][new] = expected["pairs"][new] = expected["pairs"][..., new] = -1
    np.testing.assert_equal(started(tmp_path_factory.mktemp("w"), theirs, ours)[0], expected)


def test_every_array_is_listed(tmp_path):
    assert started(tmp_path, "ab", "ab")[1] == ["Keeping all 4 arrays of --init_from."]
    assert started(tmp_path, "ab", "cd")[1][1:] == ["  Kept: body, head", "  New: pairs, rows"]
    assert "rows (2 of 3 along axis 0)" in started(tmp_path, "ab", "bca")[1][2]


def test_other_shapes_need_allow_changes_and_another_model_is_refused(tmp_path):
    with pytest.raises(train.InputError, match=r"(?s)head should have.*keep the 3 arrays that fit"):
        started(tmp_path, "ab", "bc", outputs=5)
    found, lines = started(tmp_path, "ab", "bc", outputs=5, allow_changes=True)
    assert (found["head"].tolist(), found["rows"][:, 0].tolist()) == ([-1] * 5, [98, -1])
    assert lines[-1] == "  New: head"
    with pytest.raises(train.InputError, match="is of another model"):
        started(tmp_path, "ab", "bc", outputs=5, width=3, allow_changes=True)


def test_a_donors_array_that_the_limit_cannot_hold_is_refused():
    planning = planning_for(TablesConfig(), "200MiB", vocabulary={"words": "ab"})
    _refuse_over_limit(planning, 2**20)
    with pytest.raises(train.InputError, match="Raise --memory_limit for the first step"):
        _refuse_over_limit(planning, 200 * 2**20)
