from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import KFold, StratifiedKFold

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.folds import Split, check_split, inner_rows, split_rows
from marginbench.tasks._data.streams import stream


def held_out(dataset, split, seed=0, repeat=0):
    return [test.tolist() for _, test in split_rows(dataset, split, seed=seed, repeat=repeat)]


@pytest.mark.parametrize("seed", range(10))
def test_folds_partition_the_rows_and_are_stratified(dataset_of, seed):
    rng = np.random.default_rng(seed)
    dataset = dataset_of(rng.choice(4, rng.integers(40, 90), p=[0.5, 0.3, 0.17, 0.03]))
    pairs = split_rows(dataset, Split(folds=int(rng.integers(2, 11))), seed=seed, repeat=0)
    everything = list(range(len(dataset.labels)))
    assert sorted(row for _, test in pairs for row in test) == everything
    assert all(sorted([*train, *test]) == everything for train, test in pairs)
    assert np.ptp([np.bincount(dataset.labels[test], minlength=4) for _, test in pairs], axis=0).max() <= 1


@pytest.mark.parametrize("split", [Split(folds=4), Split(holdout=0.3)])
@pytest.mark.parametrize("grouped", [False, True])
def test_folds_follow_seed_and_repeat_but_not_features(dataset_of, split, grouped):
    rng = np.random.default_rng(0)
    dataset = dataset_of(rng.integers(3, size=200), groups=rng.integers(12, size=200) if grouped else None)
    first = held_out(dataset, split)
    assert first == held_out(replace(dataset, features=-dataset.features), split)
    assert sorted(first) != sorted(held_out(dataset, split, seed=1))
    assert sorted(first) != sorted(held_out(dataset, split, repeat=1))


@pytest.mark.parametrize("split", [Split(folds=9), Split(folds=3), Split(holdout=0.25)])
@pytest.mark.parametrize("seed", range(4))
def test_a_group_is_never_on_both_sides(dataset_of, split, seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(9), rng.integers(1, 20, 9))
    dataset = dataset_of(rng.integers(3, size=len(groups)), groups=groups)
    for train, test in split_rows(dataset, split, seed=seed, repeat=0):
        inner = inner_rows(dataset, train, 2, seed=seed, repeat=0)
        assert sorted(row for _, rows in inner for row in rows) == train.tolist()
        for fitted, scored in [(train, test), *inner]:
            assert len(scored) and not set(groups[fitted]) & set(groups[scored])


def test_groups_of_one_class_are_spread_evenly(dataset_of):
    groups = np.repeat(np.arange(30), 4)
    dataset = dataset_of(groups % 3, groups=groups)
    assert [np.bincount(dataset.labels[test]).tolist() for test in held_out(dataset, Split(folds=5))] == [[8] * 3] * 5


def test_holdout_is_stratified_and_trains_on_a_class_of_one(dataset_of):
    dataset = dataset_of(np.repeat([0, 1, 2], [60, 39, 1]))
    [test] = held_out(dataset, Split(holdout=0.2))
    assert np.bincount(dataset.labels[test]).tolist() == [12, 8]


def test_a_fixed_test_set_replaces_the_folds(dataset_of):
    dataset = dataset_of([0, 1, 0, 1, 1, 2], n_test=2)
    assert held_out(dataset, Split()) == [[4, 5]]
    assert "'c2' (1)" in check_split(dataset, Split())[1]


@pytest.mark.filterwarnings("error")
def test_small_classes_run_and_are_named(dataset_of):
    dataset = dataset_of(np.repeat([0, 1, 2, 3], [50, 50, 2, 1]))
    [note] = check_split(dataset, Split(folds=5))
    assert "5 folds: 'c2' (2), 'c3' (1);" in note
    assert len(held_out(dataset, Split(folds=5))) == 5


@pytest.mark.filterwarnings("error")
def test_leave_one_out(dataset_of):
    assert sorted(held_out(dataset_of([0, 1] * 4), Split(folds=8))) == [[row] for row in range(8)]


@pytest.mark.parametrize(
    ("labels", "groups", "split", "message"),
    [
        ([0, 1] * 3, None, Split(folds=7), "7 folds from 6 rows"),
        ([0, 1] * 3, np.array([0, 0, 0, 1, 1, 1]), Split(folds=3), "3 folds from 2 groups"),
        ([0] * 9 + [1], None, Split(folds=3), "single class"),
        ([0, 1] * 3, None, Split(holdout=0.99), "nothing to train on"),
    ],
)
def test_impossible_splits(dataset_of, labels, groups, split, message):
    with pytest.raises(InputError, match=message):
        check_split(dataset_of(labels, groups=groups), split)


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:The number of unique classes")
@pytest.mark.parametrize("seed", range(40))
def test_folds_are_those_of_scikit_learn(dataset_of, seed):
    rng = np.random.default_rng(seed)
    labels, folds = rng.integers(rng.integers(2, 12), size=rng.integers(12, 60)), int(rng.integers(2, 13))
    labels = np.unique(labels, return_inverse=True)[1]
    kind = StratifiedKFold if np.bincount(labels).max() >= folds else KFold
    splitter = kind(folds, shuffle=True, random_state=int(stream("folds", seed, 0).integers(2**32)))
    found = split_rows(dataset_of(labels), Split(folds=folds), seed=seed, repeat=0)
    assert [test.tolist() for _, test in found] == [test.tolist() for _, test in splitter.split(labels, labels)]
