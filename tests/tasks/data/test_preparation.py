import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.preparation import prepare, with_moved_labels
from marginbench.tasks._data.raw import RawFeatures


def prepared(dataset, train, test, **changes):
    settings = {"feature_scaling": "fold", "noise": 0.0, "noise_on": "both", "seed": 0, "repeat": 0} | changes
    return prepare(dataset, np.array(train), np.array(test), **settings)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("scaling", "fitted"), [("fold", 20), ("global", 30)])
def test_agrees_with_scikit_learn(dataset_of, seed, scaling, fitted):
    rng = np.random.default_rng(seed)
    raw = np.where(rng.random((30, 4)) < 0.2, np.nan, rng.normal(5, 3, (30, 4)))
    fold = prepared(dataset_of([0, 1] * 15, raw), range(20), range(20, 30), feature_scaling=scaling)
    reference = make_pipeline(SimpleImputer(strategy="median"), MinMaxScaler((-1, 1))).fit(raw[:fitted])
    assert_allclose(np.vstack([fold.train.features, fold.test.features]), reference.transform(raw), atol=1e-12)


def test_constant_empty_and_huge_columns(dataset_of):
    raw = [[7, np.nan, -1e308], [7, np.nan, 1e308], [9, 4, 0]]
    fold = prepared(dataset_of([0, 1, 0], raw), [0, 1], [2])
    assert fold.train.features.tolist() == [[0, 0, -1], [0, 0, 1]]
    assert fold.test.features.tolist() == [[0, 0, 0]]


def test_categories_missing_and_unseen(dataset_of):
    dataset = dataset_of([0, 1, 0, 1], [[0, 5], [1, 6], [np.nan, 7], [2, 8]], categories={0: ("a", "b", "c")})
    fold = prepared(dataset, [0, 1, 2], [3], feature_scaling="none")
    assert fold.train.features.tolist() == [[1, 0, 0, 5], [0, 1, 0, 6], [0, 0, 1, 7]]
    assert fold.test.features.tolist() == [[0, 0, 0, 8]]
    assert fold.test.origins.tolist() == [0, 0, 0, 1]


def test_changed_test_rows_change_nothing_fitted(read, trees):
    before = read(trees.to_csv(index=False))
    trees.loc[:1, ["length", "mass", "colour"]] = [[1e6, np.nan, "grün"], [np.nan, -5, "mauve"]]
    after = read(trees.to_csv(index=False))
    one, other = (prepared(dataset, range(2, 24), [0, 1], noise=0.3) for dataset in (before, after))
    assert_array_equal(one.train.features, other.train.features)
    assert not np.allclose(one.test.features, other.test.features)


@pytest.mark.parametrize(("where", "train", "test"), [("both", 0.3, 0.3), ("train", 0.3, 0), ("test", 0, 0.3)])
def test_noise_has_its_length_and_place(dataset_of, where, train, test):
    dataset = dataset_of([0, 1] * 10)
    clean = prepared(dataset, range(15), range(15, 20))
    noisy = prepared(dataset, range(15), range(15, 20), noise=0.3, noise_on=where)
    assert_allclose(np.linalg.norm(noisy.train.features - clean.train.features, axis=1), train)
    assert_allclose(np.linalg.norm(noisy.test.features - clean.test.features, axis=1), test)
    assert_array_equal(noisy.clean_train.features, clean.train.features)


def test_noise_is_uniform_and_belongs_to_the_row(dataset_of):
    def moves(rows, train, **changes):
        dataset = dataset_of(np.arange(rows) % 2, np.zeros((rows, 3)))
        return prepared(dataset, train, [0], noise=1.0, **changes).train.features

    every = moves(2000, range(2000))
    # On a sphere in three dimensions each coordinate is uniform.
    assert kstest(every[:, 0], "uniform", args=(-1, 2)).pvalue > 0.001
    assert_array_equal(moves(50, [7, 30]), every[[7, 30]])
    assert not np.allclose(moves(50, [7, 30], repeat=1), every[[7, 30]])
    assert not np.allclose(moves(50, [7, 30], seed=1), every[[7, 30]])


def test_sequences_follow_their_rows_and_take_no_noise(dataset_of):
    dataset = dataset_of([0, 1, 0], np.empty((3, 0)), sequences=("A", "B", "C"))
    fold = prepared(dataset, [0, 2], [1])
    assert (fold.train.sequences, fold.test.sequences, fold.train.features.shape) == (("A", "C"), ("B",), (2, 0))
    with pytest.raises(InputError, match="no features for noise"):
        prepared(dataset, [0, 2], [1], noise=0.1)


def test_a_worker_imports_no_pandas_for_it():
    modules = ", ".join(f"marginbench.tasks._data.{name}" for name in ("folds", "preparation", "sampling"))
    code = f"import sys, {modules}; print({{'pandas', 'sklearn'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_raw_rows_get_the_datasets_coding(read, trees):
    dataset = read(trees.to_csv(index=False))
    raw = pickle.loads(pickle.dumps(RawFeatures.of(dataset)))
    array = trees.drop(columns="class").to_numpy()
    for rows in (trees, trees.iloc[:, ::-1], trees.convert_dtypes(), array, array.tolist()):
        assert_array_equal(raw.read(rows).features, dataset.features)
    assert raw.read(trees[:0]).features.shape == (0, 3)
    encoder = prepared(dataset, range(24), [0], feature_scaling="none").encoder
    assert encoder.transform(raw.read([[1, 2, "mauve"]]).features).tolist() == [[1, 2, 0, 0, 0, 0]]


def test_raw_numeric_categories_match_in_any_type(read):
    raw = RawFeatures.of(read("doors,class\n4,a\n2,b\n", categorical="doors"))
    assert_array_equal(raw.read(np.array([[2.0], [4.0], [np.nan]])).features, [[1], [0], [np.nan]])


def test_bad_raw_rows(read, trees):
    raw = RawFeatures.of(read(trees.to_csv(index=False)))
    for rows, message in [
        (trees.drop(columns="mass"), "lacks the columns 'mass'"),
        (np.zeros((2, 5)), r"3 features, received shape \(2, 5\)"),
        ([[1, "heavy", "red"]], "row 1, column 'mass': 'heavy' is not a number"),
    ]:
        with pytest.raises(InputError, match=message):
            raw.read(rows)


def test_gaussian_noise_has_the_spheres_mean_squared_length(dataset_of):
    dataset = dataset_of([0, 1] * 1000, np.zeros((2000, 5)))
    moves = {
        kind: prepared(dataset, range(1999), [1999], feature_scaling="none", noise=0.3, noise_kind=kind).train.features
        for kind in ("sphere", "gaussian")
    }
    assert_allclose(np.linalg.norm(moves["sphere"], axis=1), 0.3)
    assert kstest(moves["gaussian"].ravel() / (0.3 / np.sqrt(5)), "norm").pvalue > 0.01


@pytest.mark.parametrize("seed", range(5))
def test_label_noise_moves_its_share_of_the_training_labels_evenly_to_other_classes(dataset_of, seed):
    dataset, train = dataset_of([0, 1, 2, 3] * 500 + [4], np.zeros((2001, 1))), np.arange(1600)
    few, many = (with_moved_labels(dataset, train, share, seed=seed, repeat=0).labels for share in (0.1, 0.5))
    moved = many != dataset.labels
    assert ((few != dataset.labels).sum(), moved[train].sum(), moved.sum()) == (160, 800, 800)
    assert (few == many)[few != dataset.labels].all()
    assert 4 not in many[train]
    assert_allclose(np.bincount((many - dataset.labels)[moved] % 4)[1:], 800 / 3, rtol=0.2)
    assert (with_moved_labels(dataset, train, 0.5, seed=seed, repeat=1).labels != many).any()
