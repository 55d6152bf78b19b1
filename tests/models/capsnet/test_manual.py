"""The examples of the pages on CapsNet and on trained models."""

import re

import jax
import numpy as np
from flax import nnx

import train
from tests.support import ROOT


def run_example(page):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    exec(source, names := {"__name__": __name__})
    return names


def test_a_model_is_trained_loaded_scored_and_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_example("weights.md")
    inputs = names["images"][:2]
    results = train.load("pets.safetensors").predict(inputs)
    assert results == names["model"].predict(inputs)
    assert results[0]["scores"].keys() == {"cat", "dog"}


def test_a_term_is_added_to_the_loss():
    task = run_example("capsnet.md")["config"].task()

    def totals(batch):
        context = train.Context(train.Sites(), jax.random.split(jax.random.key(0), 128))
        terms = task.stages()[0].phases[0].loss(task.model(nnx.Rngs(0)), batch, context)
        return {name: term.total for name, term in terms.items()}

    found = jax.eval_shape(totals, task.batch_shapes()[0])
    scalar = jax.ShapeDtypeStruct((), np.float32)
    assert found == dict.fromkeys(("margin", "reconstruction", "length"), scalar)
