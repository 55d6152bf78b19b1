import jax
import numpy as np
import pytest
from models._dense import dense, products, thin, weighted_sum

from tests.support import assert_close, compiled


@pytest.mark.parametrize(
    ("function", "formula", "shapes"),
    [
        (dense, "abm,mn->abn", [(3, 5, 7), (7, 2)]),
        (thin, "abm,mn->abn", [(3, 5, 7), (7, 2)]),
        (weighted_sum, "abm,m->ab", [(3, 5, 7), (7,)]),
        (products, "md,nd->mn", [(3, 20), (30, 20)]),
    ],
)
def test_values_and_gradients_match_einsum(function, formula, shapes):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape) for shape in shapes)
    y = np.einsum(formula, x, w)
    slopes = rng.standard_normal(y.shape)
    of_x, of_w, of_y = formula.replace("->", ",").split(",")

    def both(x, w, slopes):
        y, pull_back = jax.vjp(function, x, w)
        return y, *pull_back(slopes)

    dx = np.einsum(f"{of_y},{of_w}->{of_x}", slopes, w)
    dw = np.einsum(f"{of_y},{of_x}->{of_w}", slopes, x)
    assert_close(compiled(both, *(a.astype("f") for a in (x, w, slopes))), (y, dx, dw), 1e-5)
