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


@pytest.mark.parametrize("axes", [(1, 2, 0), (2, 1, 0)])
def test_trusted_kernels_are_not_copied_and_need_only_be_finite(axes):
    matrices = np.stack([np.eye(5), -np.eye(5)])
    layers, names = matrices.transpose(axes), ["first", "second"]
    assert np.shares_memory(checked_kernels(names, layers, trusted=True), matrices)
    np.testing.assert_array_equal(checked_kernels(names, layers.copy(), trusted=True), matrices)
    layers[3, 1, 1] = np.nan
    with pytest.raises(InputError, match=r"'second' has NaN at \[3, 1\]"):
        checked_kernels(names, layers, trusted=True)


def test_a_copy_is_exactly_symmetric_and_the_original_is_left_alone():
    given = np.eye(300) + 1e-9 * np.random.default_rng(0).uniform(size=(300, 300))
    before = given.copy()
    np.testing.assert_array_equal(checked_kernels(["kernel"], given[:, :, None])[0], (given + given.T) / 2)
    np.testing.assert_array_equal(given, before)
