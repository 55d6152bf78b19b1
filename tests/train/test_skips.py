"""Steps that are not finite, against a loop in NumPy that leaves their batches out."""

import contextlib
import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from orbax.checkpoint import v1 as ocp

import train
from tests.support import TIGHT, forcing, read_lines
from train.data._pipeline import batches

GOOD, BAD_LOSS, BAD_GRADIENT = 0, 1, 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class FaultyConfig(train.Config):
    batch_size: int = 1
    learning_rate: float = 0.01
    checkpoint_every: int = 5
    eval_every: int = 0
    fault: int = BAD_LOSS
    faulty: int = 2
    """How many of the 7 examples have it."""
    clip_norm: float | None = None

    def task(self):
        return FaultyTask(self)


class Layers(nnx.Module):
    def __init__(self):
        self.shifts = nnx.Param(jnp.ones((2, 3)))
        self.seen = nnx.BatchStat(jnp.zeros(()))


def loss(model, batch, context):
    model.seen[...] += batch["x"].sum()
    y, _ = context.sites.scan("layers", lambda y, w: (y + w, None), batch["x"], model.shifts[...])
    # The root of 0 is finite, and its slope is not.
    root = jnp.sqrt(0 * y.sum() + (batch["fault"] != BAD_GRADIENT)).sum()
    size = (y * y).sum() * jnp.where(batch["fault"] == BAD_LOSS, jnp.nan, 1).sum()
    return {"size": train.Term(size), "root": train.Term(root)}


@dataclasses.dataclass(frozen=True)
class FaultyTask(train.Task):
    config: FaultyConfig

    def model(self, rngs):
        return Layers()

    def batch_shapes(self):
        return [{"x": jax.ShapeDtypeStruct((1, 3), "f"), "fault": jax.ShapeDtypeStruct((1,), "i")}]

    def stages(self):
        optimizer = optax.sgd(self.config.learning_rate, momentum=0.5)
        group = train.Group(
            "all", ..., optimizer, clip_norm=self.config.clip_norm, elementwise=True
        )
        return [train.Stage("train", [train.Phase(loss, [group])])]

    def data(self, source, *, skip_bad):
        faults = [self.config.fault] * self.config.faulty + [GOOD] * (7 - self.config.faulty)
        examples = [{"x": np.full(3, i, "f"), "fault": np.int32(f)} for i, f in enumerate(faults)]
        return train.Data(train=examples, steps=16)


def without_the_bad_batches(config):
    shifts, momentum, seen, skipped = np.ones((2, 3)), 0, 0, []
    stream = batches(config.task().data(None, skip_bad=False), 1, config.seed, 0)
    for step, batch in enumerate(itertools.islice(stream, 16), start=1):
        if batch["fault"] != GOOD:
            skipped.append(step)
            continue
        momentum = 0.5 * momentum + 2 * (batch["x"] + shifts.sum(0))
        shifts, seen = shifts - config.learning_rate * momentum, seen + batch["x"].sum()
    return shifts, seen, skipped


@pytest.mark.parametrize(
    ("values", "tight", "named", "goes_back"),
    [
        ({"fault": BAD_LOSS}, False, "size", False),
        ({"fault": BAD_GRADIENT, "clip_norm": 1e6}, False, "grad_norm", False),
        ({"fault": BAD_GRADIENT}, False, "grad_norm", True),
        ({"fault": BAD_LOSS, "checkpoint_every": 0}, True, "size", False),
    ],
)
def test_a_bad_step_is_skipped_and_counted(tmp_path, capsys, values, tight, named, goes_back):
    config = FaultyConfig(**values)
    with forcing(TIGHT) if tight else contextlib.nullcontext():
        summary = train.fit(config, workdir=tmp_path)
    shifts, seen, skipped = without_the_bad_batches(config)

    found = ocp.load_checkpointables(tmp_path / "checkpoints/16")["variables"]
    np.testing.assert_allclose(found["shifts"], shifts, rtol=1e-5)
    assert found["seen"] == seen
    assert summary["skipped_steps"] == len(skipped) >= 4
    rows = read_lines(tmp_path / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(1, 17))
    assert [row["step"] for row in rows if named in row.get("not_finite", ())] == skipped
    assert ("Going back" in capsys.readouterr().out) == goes_back


@pytest.mark.parametrize(
    ("steps", "stop"), [(30, "Step 10, like the 9"), (2, "Step 2, like the 1")]
)
def test_a_run_of_bad_steps_stops_with_the_name_of_the_term(tmp_path, steps, stop):
    with pytest.raises(train.DivergedError, match=f"{stop} before it, .* size") as caught:
        train.fit(FaultyConfig(faulty=7), workdir=tmp_path, steps=steps)
    assert "root" not in str(caught.value)
    assert not (tmp_path / "summary.json").exists()
