import re

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.svm import SVC

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.sampling import check_sized, sized
from marginbench.tasks._data.spec import parse_dataset
from marginbench.tasks._data.synthetic import synthetic


@pytest.mark.parametrize("name", catalog("datasets"))
def test_each_dataset_is_as_the_catalogue_says(load, name):
    dataset = load(name)
    stated = [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", catalog("datasets")[name]["about"])]
    assert [*dataset.features.shape, len(dataset.class_names)] == stated[:3]
    assert np.isfinite(dataset.features).all()
    assert dataset.name == name


def test_wine_is_scikit_learns(load):
    features, labels = load_wine(return_X_y=True)
    np.testing.assert_array_equal(load("wine").features, features)
    np.testing.assert_array_equal(load("wine").labels, labels)


@pytest.mark.parametrize("off", [None, False])
def test_vowels_speaker_is_a_group_and_never_a_feature(load, off):
    grouped, mixed = load("vowel"), load({"name": "mixed", "shipped": "vowel", "groups": off})
    assert np.bincount(grouped.groups).tolist() == [66] * 15
    assert mixed.groups is None
    assert mixed.feature_names == grouped.feature_names == tuple(f"f{at}" for at in range(10))


def test_rows_is_a_stratified_sample_that_keeps_every_class(load):
    whole, sample = load("ecoli"), load({"name": "ecoli", "rows": 84})
    assert sample.digest == load({"name": "ecoli", "rows": 84}).digest
    assert len(sample.labels) == 84
    for code, name in enumerate(whole.class_names):
        rows = sample.features[sample.labels == sample.class_names.index(name)]
        assert abs(len(rows) - (whole.labels == code).sum() / 4) <= 1
        assert set(map(tuple, rows)) <= set(map(tuple, whole.features[whole.labels == code]))
    assert load({"name": "ecoli", "rows": 1000}).digest == whole.digest


def test_synthetic_is_seeded_and_sized(load):
    dataset = load({"name": "mine", "synthetic": {"examples": 71, "classes": 7, "features": 40}})
    assert (dataset.name, dataset.features.shape, len(dataset.class_names)) == ("mine", (71, 40), 7)
    assert dataset.digest == synthetic(examples=71, classes=7, features=40, seed=0).digest
    assert dataset.digest != synthetic(examples=71, classes=7, features=40, seed=1).digest


@pytest.mark.parametrize(("examples", "classes"), [(100, 3), (1600, 3), (400, 2), (400, 8), (800, 24)])
def test_synthetic_is_about_as_hard_at_every_size(examples, classes):
    scores = []
    for seed in range(3):
        data = synthetic(examples=examples + 400, classes=classes, seed=seed)
        model = SVC().fit(data.features[:examples], data.labels[:examples])
        scores.append(model.score(data.features[examples:], data.labels[examples:]))
    assert 0.76 < np.mean(scores) < 0.92


@pytest.mark.parametrize("name", [None, "glass"])
@pytest.mark.parametrize(("examples", "classes"), [(6, 6), (40, 3), (145, 2), (200, 6)])
def test_sized_is_exact(load, name, examples, classes):
    draws = [sized(name and load(name), examples=examples, classes=classes, seed=seed) for seed in (0, 1)]
    for drawn in draws:
        assert drawn.n_test > 0
        assert len(drawn.labels) - drawn.n_test == examples
        assert set(drawn.labels[:examples]) == set(drawn.labels) == set(range(classes))
    assert draws[0].digest != draws[1].digest


@pytest.mark.parametrize(
    ("examples", "classes", "message"), [(146, 2, "at most 145"), (50, 7, "has 6"), (2, 3, "each")]
)
def test_impossible_sizes(load, examples, classes, message):
    with pytest.raises(InputError, match=message):
        check_sized(load("glass"), examples=examples, classes=classes)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("irs", "did you mean 'iris'.*allowed: iris, wine"),
        ({"name": "mine"}, "no path is given.*allowed: iris"),
        ("absent.csv", "there is no file .*absent.csv"),
        ({"path": "a.csv", "lable": "x"}, "did you mean 'label'.*allowed: name, path"),
        ({"name": "iris", "label": "x"}, "key for a shipped dataset 'label'"),
        ({"name": "iris", "rows": 0}, "rows must be at least 1"),
        ({"name": "iris", "rows": 1.5}, "rows must be a whole number"),
        ({"name": "iris", "groups": True}, "groups must be a column"),
        ({"synthetic": {"example": 5}}, "did you mean 'examples'"),
        ({"synthetic": {"classes": 1}}, "2 to 1,000 classes"),
        ({"synthetic": {"examples": 10**10}}, "limit"),
        ({"path": "a.csv", "format": "json"}, "allowed: text, excel"),
        ({"path": "a.csv", "encoding": "hex"}, "unknown encoding"),
        ({"path": "a.csv", "separator": "::"}, "one character"),
        ({"path": "a.csv", "drop": [1.5]}, "drop must be"),
        ({"path": 3}, "not a path"),
        ({"path": []}, "not a path"),
        ({"views": {"a": "a.csv", "b": ["x"]}}, "either every view"),
        ({}, "needs a path"),
        (7, "a name, a path or a mapping"),
    ],
)
def test_bad_entries(tmp_path, entry, message):
    (tmp_path / "a.csv").touch()
    with pytest.raises(InputError, match=message):
        parse_dataset(entry, folder=tmp_path)


def test_a_file_names_its_dataset(tmp_path):
    (tmp_path / "wine [red], v2.csv.gz").touch()
    assert parse_dataset("wine [red], v2.csv.gz", folder=tmp_path).name == "wine [red], v2"
