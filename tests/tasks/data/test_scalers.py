import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import RobustScaler, StandardScaler

from marginbench.tasks._data.preparation import Encoder, SparseEncoder
from marginbench.tasks._data.scalers import quartiles

SCALERS = ["robust", "range", "standard"]
pytestmark = pytest.mark.filterwarnings("error")


def scale(scaler, train, test=None, categorical=()):
    train = np.array(train, dtype=float).T
    test = train if test is None else np.array(test, dtype=float).T
    return Encoder.fit(train, list(categorical), scaler).transform(test).T


def curve(z):
    return z / np.sqrt(1 + (z / 3) ** 2)


@pytest.mark.parametrize("seed", range(5))
def test_they_agree_with_scikit_learn_on_the_cells_that_are_not_missing(seed):
    rng = np.random.default_rng(seed)
    raw = np.where(rng.random((30, 4)) < 0.3, np.nan, rng.lognormal(5, 2, (30, 4)))
    train, filled = raw[:20], np.where(np.isnan(raw), np.nanmedian(raw[:20], axis=0), raw)
    assert_allclose(quartiles(train), np.nanquantile(train, [0, 0.25, 0.5, 0.75, 1], axis=0))
    assert_allclose(scale("robust", train.T, raw.T).T, curve(RobustScaler().fit(train).transform(filled)), atol=1e-12)
    assert_allclose(scale("standard", train.T, raw.T).T, StandardScaler().fit(train).transform(filled), atol=1e-12)


@pytest.mark.parametrize("scaler", ["robust", "standard"])
@pytest.mark.parametrize("ones", range(1, 8))
def test_categories_and_columns_of_two_values_are_indicators_however_rare(scaler, ones):
    flag = (np.arange(8) < ones).astype(float)
    assert_array_equal(scale(scaler, [flag, flag], categorical=[1]), [flag, flag, 1 - flag])
    assert_allclose(scale(scaler, [7 + 5 * flag]), [flag])
    assert_array_equal(scale(scaler, [[*flag, np.nan]])[0, :-1], flag)


@pytest.mark.parametrize("scaler", SCALERS)
def test_a_column_that_is_constant_in_training_is_zero_everywhere(scaler):
    train, test = [[0.1] * 3, [np.nan] * 3, [1e308] * 3, [0] * 3], [[5, 0.1], [5, np.nan], [-1e308, 0], [1, 0]]
    assert_array_equal(scale(scaler, train, test, categorical=[3]), np.zeros((4, 2)))


@pytest.mark.parametrize("rounding", [0, 1e-16])
def test_robust_takes_half_the_range_where_the_quartiles_are_equal(rounding):
    column = np.array([0.3 - rounding] * 4 + [0.3] * 4 + [2.3, 8.3])
    assert_allclose(scale("robust", [column])[0], curve((column - 0.3) / 4), atol=1e-12)


def test_one_wild_cell_moves_no_other_under_robust():
    tame, wild = (scale("robust", [[*range(20), last]])[0] for last in (20, 1e300))
    assert_array_equal(tame[:-1], wild[:-1])
    assert wild[-1] == pytest.approx(3)


@pytest.mark.parametrize("scaler", SCALERS)
@pytest.mark.parametrize("unit", [1e-300, 1e-9, 1e9, 1e300])
def test_units_do_not_matter(scaler, unit):
    columns = np.random.default_rng(0).lognormal(size=(3, 25))
    assert_allclose(scale(scaler, (columns + 7) * unit), scale(scaler, columns), atol=1e-9)


@pytest.mark.parametrize("scaler", SCALERS)
@pytest.mark.parametrize("seed", range(10))
def test_any_finite_numbers_keep_their_order_and_have_finite_squares(scaler, seed):
    sizes = [0, 5e-324, 1e-310, 1e-200, 1, 3, 1e200, 1e308, np.finfo(float).max]
    values = np.unique([*sizes, *np.negative(sizes)])
    train = np.random.default_rng(seed).choice(values, (100, 2 + seed))
    found = scale(scaler, train, [values] * 100)
    assert np.isfinite(found**2).all() and (np.diff(found) >= -1e-15).all()
    assert scaler != "robust" or abs(found).max() <= 3 + 1e-15


@pytest.mark.parametrize("scaler", SCALERS)
@pytest.mark.parametrize("seed", range(10))
def test_sparse_rows_keep_their_zeros_and_differ_from_dense_ones_only_by_the_shift(scaler, seed, monkeypatch):
    monkeypatch.setattr("marginbench.tasks._data.scalers._BLOCK_CELLS", 100)
    rng, n_train = np.random.default_rng(seed), 10 + seed
    raw = rng.normal(1, 2, (30, 60)) * (rng.random((30, 60)) < np.linspace(0, 1, 60))
    raw[:, ::3], raw[:, -1] = np.sign(raw[:, ::3]).clip(*rng.choice([(0, 1), (-1, 0)])), raw[:, -1] + 1e9
    encoder = SparseEncoder.fit(sparse.csr_array(raw[:n_train]), scaler)
    found = encoder.transform(sparse.csr_array(raw)).toarray()
    assert_allclose(found + encoder.shift, scale(scaler, raw[:n_train].T, raw.T).T, atol=1e-6)
    assert not found[(raw == 0) & (raw[:n_train] == 0).any(axis=0)].any()
