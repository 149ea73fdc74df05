"""The check of a user's matrices, whose quick test in single precision must decide as the full one does."""

import numpy as np
import pytest

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._kernels.checks import checked_kernels


def with_least_eigenvalue(seed, share):
    """A kernel of random order, rank and size, whose least eigenvalue is that share of its Frobenius norm."""
    rng = np.random.default_rng(seed)
    order = rng.integers(3, 200)
    values = np.exp(-rng.choice([0.01, 0.3, 3]) * np.arange(order))
    values[-1] = share * np.linalg.norm(values[:-1])
    vectors = np.linalg.qr(rng.normal(size=(order, order)))[0]
    return 10.0 ** rng.choice([-200, -30, 0, 30, 100]) * (vectors * values) @ vectors.T


@pytest.mark.parametrize("seed", range(25))
def test_the_least_eigenvalue_decides_at_any_scale(seed):
    good, bad = with_least_eigenvalue(seed, -1.8e-6), with_least_eigenvalue(seed, -2.2e-6)
    np.testing.assert_allclose(checked_kernels(["good"], good[:, :, None])[0], good, atol=1e-14 * good.max())
    with pytest.raises(InputError, match="'bad' is not positive semidefinite"):
        checked_kernels(["good", "bad"], np.dstack([good, bad]))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "has NaN at"), (np.inf, "has inf at"), (0.5, "not symmetric")])
@pytest.mark.parametrize("place", [(1, 0), (3, 69), (69, 40)])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_one_wrong_entry_is_found_anywhere(layout, place, value, message):
    layers = np.array(np.dstack([np.eye(70)] * 2), order=layout)
    layers[(*place, 1)] = value
    with pytest.raises(InputError, match=rf"'second'.*{message}.*\[{place[0]}, {place[1]}\]"):
        checked_kernels(["first", "second"], layers)
