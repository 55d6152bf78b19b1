"""What the tests of captioning and translation share."""

import re

import numpy as np
import safetensors.numpy

import train
from tests.support import ROOT


def run_example(page, number):
    """The names that one of the page's two Python blocks defines."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert len(blocks) == 2
    names = {"__name__": __name__}
    exec(blocks[number], names)
    return names


def assert_rows_kept(donor, tuned, labels):
    """`labels` has the old and the new labels by path. `tuned` has trained at a rate of nothing."""
    old, new = (
        safetensors.numpy.load_file(train.export(run, tuned / f"{n}.safetensors", newest=True))
        for n, run in enumerate((donor, tuned))
    )
    assert old.keys() == new.keys() >= labels.keys()
    for path, values in new.items():
        before, after = labels.get(path, [range(len(values))] * 2)
        assert (len(old[path]), len(values)) == (len(before), len(after))
        shared = [label for label in after if label in before]
        np.testing.assert_allclose(
            values[[after.index(label) for label in shared]],
            old[path][[before.index(label) for label in shared]],
            atol=1e-12,
        )
        for row in (values[after.index(label)] for label in after if label not in before):
            assert values.ndim == 1 or (row.any() and not np.isclose(old[path], row).all(1).any())
