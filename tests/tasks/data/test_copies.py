"""Which identical rows are copies, and how copies are split."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.copies import with_copies
from marginbench.tasks._data.folds import Split, check_split, inner_rows, split_rows
from marginbench.tasks._data.sampling import sized, take_rows
from marginbench.tasks._data.spec import DatasetSpec


def tie(dataset, copies=None):
    return with_copies(dataset, DatasetSpec(name="test", copies=copies))


@pytest.fixture
def categorical(dataset_of):
    """Independent rows, each of whose cells follows the class with the chance ``dependence``."""

    def categorical(rows, columns, levels, dependence, seed):
        rng = np.random.default_rng(seed)
        labels, cells = rng.integers(3, size=rows), rng.integers(levels, size=(rows, columns))
        return dataset_of(labels, np.where(rng.random(cells.shape) < dependence, labels[:, None] % levels, cells))

    return categorical


@pytest.mark.parametrize("split", [Split(folds=5), Split(holdout=0.25)])
@pytest.mark.parametrize("form", ["dense", "missing", "sparse", "sequences", "grouped"])
@pytest.mark.parametrize("seed", range(3))
def test_copies_are_never_on_both_sides_whatever_their_labels(dataset_of, split, form, seed):
    rng = np.random.default_rng(seed)
    originals, origin = rng.normal(size=(80, 20)).clip(0), rng.integers(80, size=120)
    if form == "missing":
        originals[rng.random(originals.shape) < 0.2] = np.nan
    dataset = dataset_of(rng.integers(3, size=120), originals[origin], groups=np.arange(120) // 2 * (form == "grouped"))
    if form == "grouped":
        origin = np.append(np.arange(110), origin[:10])
        dataset = replace(dataset, features=rng.normal(size=(110, 4))[origin])
    else:
        dataset = replace(dataset, groups=None)
    if form == "sparse":
        dataset = replace(dataset, features=sparse.csr_array(dataset.features))
    if form == "sequences":
        words = ["".join(rng.choice(list("ACGT"), rng.integers(20, 40))) for _ in originals]
        dataset = replace(dataset, features=np.empty((120, 0)), sequences=tuple(words[row] for row in origin))
    tied = tie(dataset)
    assert tied.digest == dataset.digest and tie(dataset, "apart").tied is None
    for train, test in split_rows(tied, split, seed=seed, repeat=0):
        for fitted, scored in [(train, test), *inner_rows(tied, train, 3, seed=seed, repeat=0)]:
            assert len(scored) and not set(origin[fitted]) & set(origin[scored])
            assert form != "grouped" or not set(fitted // 2) & set(scored // 2)


@pytest.mark.parametrize("seed", range(5))
def test_folds_with_copies_are_stratified_and_even(dataset_of, seed):
    rng = np.random.default_rng(seed)
    distinct = dataset_of(np.repeat([0, 1, 2], [150, 90, 60]))
    tied = tie(take_rows(distinct, np.append(np.arange(300), rng.integers(300, size=100))))
    folds = [[test for _, test in split_rows(tied, Split(folds=7), seed=seed, repeat=repeat)] for repeat in (0, 1)]
    assert np.ptp([np.bincount(tied.labels[test]) for test in folds[0]], axis=0).max() <= 1
    assert np.ptp(list(map(len, folds[0]))) <= 1
    assert sorted(map(list, folds[0])) != sorted(map(list, folds[1]))
    [(_, held)] = split_rows(tied, Split(holdout=0.2), seed=seed, repeat=0)
    assert np.bincount(distinct.labels[np.unique(tied.tied[held])]).tolist() == [30, 18, 12]


@pytest.mark.parametrize("shape", [(200, 1, 30), (60, 2, 3), (300, 2, 20), (300, 6, 3), (500, 12, 2), (1000, 5, 6)])
@pytest.mark.parametrize("dependence", [0, 0.5, 0.8])
def test_repeats_of_chance_are_no_copies(categorical, shape, dependence):
    for seed in range(3):
        dataset = categorical(*shape, dependence, seed)
        assert tie(dataset).tied is None and tie(replace(dataset, n_test=20)).n_test == 20
        assert tie(dataset, "together").tied is not None
        if shape[1] > 1:
            indicators = np.eye(shape[2])[dataset.features.astype(int)].reshape(shape[0], -1)
            assert tie(replace(dataset, features=indicators)).tied is None


@pytest.mark.parametrize("shape", [(300, 6, 3), (500, 12, 2), (1000, 5, 6)])
def test_copies_are_found_among_repeats_of_chance_in_any_order(categorical, shape):
    rng, dataset = np.random.default_rng(0), categorical(*shape, 0, 0)
    rare, others = np.flatnonzero(dataset.labels == 0)[:20], np.flatnonzero(dataset.labels)
    for rows in (np.tile(np.arange(shape[0]), 2), np.append(others, rng.choice(rare, len(others) // 2))):
        for order in (rows, rng.permutation(rows)):
            assert tie(take_rows(dataset, order)).tied is not None


def test_rows_that_are_each_copied_many_times_are_copies(dataset_of):
    assert tie(take_rows(dataset_of([0, 1] * 15), np.arange(900) % 30)).tied.max() == 29


def test_real_tables(load, external):
    assert [load(name).tied is not None for name in ("iris", "yeast", "segment")] == [False, True, True]
    for name in ("vote", "soybean"):
        dataset = load(str(external / "formats" / f"{name}.arff"))
        assert dataset.tied is None and "as chance explains" in dataset.notes[-1]
        assert tie(take_rows(dataset, np.tile(np.arange(len(dataset.labels)), 2))).tied is not None


def test_blank_rows_copies_within_groups_and_sizes_change_no_split(dataset_of):
    dataset = dataset_of([0, 1] * 30)
    assert tie(replace(dataset, features=dataset.features * (np.arange(60) > 20)[:, None])).tied is None
    blanks = np.where(np.arange(60)[:, None] > 20, dataset.features, np.nan)
    assert tie(replace(dataset, features=blanks)).tied is None
    doubled = take_rows(dataset, np.arange(120) // 2)
    assert tie(replace(doubled, groups=np.arange(120) // 4)).tied is None
    assert sized(tie(doubled), examples=30, classes=2, seed=0).tied is None


def test_messages_count_copies_once(dataset_of):
    tied = tie(take_rows(dataset_of([0] * 20 + [1] * 3), np.append(np.arange(20), np.tile([20, 21, 22], 7))))
    assert "5 folds: 'c1' (3)" in check_split(tied, Split(folds=5))[0]
    with pytest.raises(InputError, match=r"30 folds from 23 distinct rows.*copies: apart"):
        check_split(tied, Split(folds=30))


def test_training_rows_in_the_test_file_are_a_doubt(tmp_path, read, answers, trees):
    (tmp_path / "test.csv").write_text(trees[15:].to_csv(index=False), encoding="utf-8")
    training = pd.concat([trees[:18], trees[17:18]]).to_csv(index=False)
    assert answers(read, training, test="test.csv", match="3 of the 9 test rows")["copies"] == "together"
    without = read(trees[:15].to_csv(index=False), test="test.csv")
    assert read(training, test="test.csv", copies="together").digest == without.digest
    assert len(read(training, test="test.csv", copies="apart").labels) == 28
    with pytest.raises(InputError, match="too few are left"):
        read(trees[15:].to_csv(index=False), test="test.csv", copies="together")


def test_a_coincidence_in_a_small_rounded_table_is_no_copy(dataset_of):
    rng, recurring = np.random.default_rng(0), 0
    for _ in range(60):
        labels = rng.integers(3, size=60)
        features = np.column_stack([rng.normal(size=60).round(2), labels + (rng.random(60) < 0.1)])
        recurring += len(np.unique(features, axis=0)) < 60
        assert tie(dataset_of(labels, features, n_test=20)).tied is None
    assert recurring > 30
