"""Datasets that a function returns."""

import hashlib
import io
import random
import sys
from types import ModuleType
from urllib.error import URLError

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.datasets import _openml
from sklearn.utils import Bunch

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.raw import RawFeatures
from marginbench.tasks._data.spec import parse_dataset

X = np.random.default_rng(0).normal(size=(24, 3))
Y = np.arange(24) % 3
OPENML = "sklearn.datasets.fetch_openml"


@pytest.fixture
def called(load, monkeypatch):
    """Load a dataset from a user's function."""
    monkeypatch.setitem(sys.modules, "own", module := ModuleType("own"))

    def called(function, **keys):
        module.make = function
        locate.cache_clear()
        return load({"name": "mine", "_target_": "own.make", **keys})

    yield called
    locate.cache_clear()


@pytest.fixture
def returning(called):
    return lambda result, **keys: called(lambda: result, **keys)


def noted(dataset, words):
    return any(words in note for note in dataset.notes)


@pytest.mark.parametrize("arguments", [{}, {"as_frame": True}, {"return_X_y": True}])
@pytest.mark.parametrize("name", ["iris", "wine", "digits"])
def test_a_loader_gives_the_shipped_datasets_digest(load, name, arguments):
    dataset, shipped = load({"_target_": f"sklearn.datasets.load_{name}", **arguments}), load(name)
    assert dataset.digest == shipped.digest
    assert (dataset.name, dataset.source) == (f"load_{name}", f"sklearn.datasets.load_{name}")
    if "return_X_y" not in arguments:
        assert (dataset.class_names, dataset.feature_names) == (shipped.class_names, shipped.feature_names)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("make_classification", {"weights": [0.8, 0.2]}),
        ("make_blobs", {"center_box": (-2, 2), "return_centers": True}),
        ("make_blobs", {"centers": [[0, 0], [3, 3]]}),
        ("make_moons", {"n_samples": (30, 10)}),
        ("make_circles", {"n_samples": (30, 10)}),
        ("make_hastie_10_2", {"n_samples": 40}),
    ],
)
def test_a_generators_rows_arrive_unchanged(load, name, arguments):
    features, labels, *rest = getattr(datasets, name)(random_state=3, **arguments)
    as_yaml = {key: list(value) if isinstance(value, tuple) else value for key, value in arguments.items()}
    dataset = load({"_target_": f"sklearn.datasets.{name}", "random_state": 3, **as_yaml})
    np.testing.assert_array_equal(dataset.features, features)
    np.testing.assert_array_equal(np.array(dataset.class_names, dtype=float)[dataset.labels], labels)
    assert noted(dataset, "only the first two are used") == bool(rest)


@pytest.mark.parametrize("seed", range(8))
def test_the_digest_depends_on_the_values_and_not_on_their_container(returning, seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(12, 40), rng.integers(1, 6))
    features = rng.normal(size=shape) * (rng.random(shape) < 0.7)
    features[rng.integers(shape[0]), 0] = np.nan
    labels = rng.permutation(np.arange(shape[0]) % rng.integers(2, 5))
    frame = pd.DataFrame(features).add_prefix("f")
    matrices = [
        features.tolist(),
        features.astype(object),
        np.ma.array(np.nan_to_num(features), mask=np.isnan(features)),
        frame,
        frame.astype("Float64"),
        frame.astype(pd.SparseDtype(float, 0)),
        frame.to_dict("records"),
        frame.to_dict("list"),
        frame.to_records(index=False),
        pa.table(frame),
        sparse.csr_matrix(features),
        sparse.coo_array(features),
    ]
    words = [f"kind {label}" for label in labels]
    vectors = [labels * 1.0, labels[:, None], words, pd.Categorical(words), pd.Series(labels, dtype="Int64")]
    vectors += [np.array(words, dtype="S"), pd.DataFrame({"kind": words})]
    expected = returning((features, labels))
    np.testing.assert_array_equal(expected.features, features)
    for matrix in matrices:
        target = vectors[rng.integers(len(vectors))]
        assert returning((matrix, target)).digest == expected.digest, (type(matrix), type(target))
    features[np.isfinite(features[:, 0]).argmax(), 0] += 1
    assert returning((features, labels)).digest != expected.digest


def test_a_frame_is_read_as_its_file_is(returning, load, trees, tmp_path):
    trees["tall"] = pd.array([True, False, None] * 8, dtype="boolean")
    trees["rings"] = pd.array([7, None, 9, 12] * 6, dtype="Int64")
    trees["plot"] = pd.Categorical(["1", "2"] * 12)
    trees.to_parquet(tmp_path / "trees.parquet")
    features = trees.drop(columns="class")
    dataset, file = returning((features, trees["class"])), load("trees.parquet")
    assert (dataset.digest, dataset.feature_names) == (file.digest, file.feature_names)
    assert [dataset.feature_names[at] for at in dataset.categories] == ["colour", "tall", "plot"]
    np.testing.assert_array_equal(RawFeatures.of(dataset).read(features).features, dataset.features)


def test_a_vector_is_one_feature(returning):
    dataset = returning((pd.Series(X[:, 0], name="depth"), Y == 0))
    assert (dataset.feature_names, dataset.class_names) == (("depth",), ("True", "False"))


def test_a_feature_with_a_labels_name_stays_a_feature(returning):
    frame = pd.DataFrame(X, columns=["target", "class", "target.1"])
    for labels in (Y, pd.Series(Y, name="class")):
        dataset = returning((frame, labels))
        assert (dataset.digest, dataset.feature_names) == (returning((X, Y)).digest, tuple(frame))


def test_whatever_is_left_out_is_named(returning):
    frame = pd.DataFrame({"id": range(24), "": np.nan, "void": None, "depth": X[:, 0]})
    dataset = returning((frame, Y))
    assert dataset.feature_names == ("depth",)
    assert noted(dataset, "'id' looks like a row id")
    assert noted(dataset, "empty columns are left out: 'Unnamed: 1', 'void'")
    assert returning((frame, Y), keep=["id"]).feature_names == ("id", "depth")


def test_doubtful_names_and_indexes_are_noted(returning):
    assert noted(returning(Bunch(data=X, target=Y, feature_names=["a"])), "1 names for 3 columns")
    assert noted(returning((pd.DataFrame(X), pd.Series(Y)[::-1])), "paired by position")


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [
        (2 - Y, ["a", "b", "c"], ("c", "b", "a")),
        (Y + 1, ["a", "b", "c"], ("1", "2", "3")),
        (Y - 1, ["a", "b", "c"], ("-1", "0", "1")),
        (Y, ["Cover_Type"], ("0", "1", "2")),
        (Y, "abc", ("0", "1", "2")),
        (Y, ["a", "a", "b"], ("0", "1", "2")),
        (Y, ["a", "?", "b"], ("0", "1", "2")),
        (Y.astype(str), ["a", "b", "c"], ("0", "1", "2")),
    ],
)
def test_target_names_are_used_only_where_they_name_the_classes(returning, labels, names, expected):
    assert returning({"data": X, "target": labels, "target_names": names}).class_names == expected


def test_columns_are_chosen_by_name_or_position_in_x(returning):
    features = np.column_stack([X, np.arange(24) % 2])
    dataset = returning((features, Y), drop=[1], categorical=[-1], views={"last": ["x3", -1]}, rows=12)
    assert dataset.feature_names == ("x2", "x3", "x4")
    assert (list(dataset.categories), dataset.views, len(dataset.labels)) == ([2], {"last": (1, 2)}, 12)


@pytest.mark.parametrize(
    ("keys", "groups"),
    [
        ({}, 6),
        ({"groups": True}, 6),
        ({"groups": "site"}, 4),
        ({"groups": "ward"}, 2),
        ({"groups": -1}, 2),
        ({"groups": False}, None),
    ],
)
def test_groups_are_a_column_or_an_entry(returning, keys, groups):
    rows = np.arange(24)
    frame = pd.DataFrame({"depth": X[:, 0], "ward": rows // 12})
    dataset = returning(Bunch(data=frame, target=Y, groups=rows // 4, site=list("abcd") * 6), **keys)
    assert (None if dataset.groups is None else len(set(dataset.groups))) == groups
    assert dataset.feature_names == (("depth",) if groups == 2 else ("depth", "ward"))


def test_many_classes_are_told_from_a_quantity(load, returning):
    diabetes = {"_target_": "sklearn.datasets.load_diabetes"}
    with pytest.raises(InputError, match=r"y looks continuous.*set categorical: \[target\]"):
        load(diabetes)
    assert len(load({**diabetes, "categorical": ["target"]}).class_names) == 214
    assert len(returning((np.tile(X, (5, 1)), np.arange(120.0) % 40)).class_names) == 40


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "the function returned None"),
        (pd.DataFrame(X), "returned one DataFrame"),
        ({"X": X, "y": Y}, "keys of the function's result are 'X', 'y'"),
        (Bunch(data=X, target=None), "y must be an array.*it is None"),
        ((X, Y[1:]), "X has 24 rows, and y has 23"),
        (Bunch(data=X, target=Y, groups=[1, 2]), "X has 24 rows, and groups has 2"),
        (([], []), "X has no rows"),
        ((X, X[:, 0]), "y is continuous.*regression"),
        ((X, np.eye(3)[Y]), "multilabel"),
        ((X, sparse.csr_array(np.eye(3)[Y])), "multilabel"),
        ((X, [[0], [0, 1]] * 12), "holds lists"),
        ((X, [None, *Y[1:]]), "row 1.*without a label"),
        ((X, [7] * 24), "every row has the class '7'; a sweep needs two"),
        ((X, Y, Y), "could be groups or more rows"),
        ((X, Y, X[:6], Y[:6]), "could be groups or more rows"),
        ((X.reshape(24, 3, 1), Y), "flatten"),
        (([[1.5], [1, 2]] * 12, Y), "holds lists"),
        ((X * 1j, Y), "complex"),
        ((X * np.inf, Y), "row 1, column 'x1'.*not finite"),
        (([f"document {at}" for at in range(24)], Y), "no feature is left"),
        (({"a": [1], "b": [1, 2]}, Y), "cannot read what own.make returned"),
        ((sparse.coo_array((10**6, 10**5)), Y), "X has 100,000,000,000 cells, and the limit"),
    ],
)
def test_a_bad_result_is_refused(returning, result, message):
    with pytest.raises(InputError, match=f"^dataset 'mine'.*{message}"):
        returning(result)


@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (lambda: 1 / 0, {}, r"raised ZeroDivisionError \(test_functions.py, line \d+\): division by zero"),
        (lambda: sys.exit(3), {}, "raised SystemExit.*: 3"),
        (X, {}, "is not a function"),
        (None, {"_target_": "own.absent"}, "cannot import"),
        (None, {"_target_": None}, "_target_ must be a function's dotted name"),
        (datasets.make_blobs, {"n_sample": 5}, "unknown argument.*did you mean 'n_samples'"),
        (datasets.make_blobs, {"n_samples": -5}, "'n_samples' parameter"),
        (lambda: (X, Y), {"size": 5}, "unexpected keyword argument 'size'"),
        (lambda size: None, {}, "needs the argument 'size'$"),
        (lambda name: None, {}, "needs the argument 'name'.*write arguments: {name: ...}"),
        (None, {"arguments": [1]}, "arguments must be a mapping"),
        (None, {"views": {"a": "a.csv"}}, "views are lists of its columns"),
        (lambda: (X, Y), {"groups": True}, "has no column 'groups'"),
    ],
)
def test_a_bad_call_is_refused(called, function, keys, message):
    with pytest.raises(InputError, match=f"^dataset 'mine'.*{message}"):
        called(function, **keys)


def test_our_keys_reach_the_function_only_under_arguments(called):
    calls = []

    def make(rows=None, **others):
        calls.append({"rows": rows, **others})
        return X, Y

    inline = {"path": "absent.csv", "label": None, "options": {"depth": [1, 2]}}
    assert noted(called(make, rows=12, **inline), "rows is a key of the dataset, and is not passed")
    assert not noted(called(make, rows=12, arguments={"rows": "all", "name": "other"}), "not passed")
    assert calls == [{"rows": None, **inline}, {"rows": "all", "name": "other"}]


def test_unseeded_draws_repeat_and_leave_the_callers_generators_alone(called):
    def make(fail=False):
        features, labels = datasets.make_classification()
        return features + random.random() / (not fail), labels

    digests = set()
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)
        digests.add(called(make).digest)
        with pytest.raises(InputError, match="ZeroDivisionError"):
            called(make, fail=True)
        assert (random.random(), np.random.rand()) == (random.Random(seed).random(), np.random.RandomState(seed).rand())
    assert len(digests) == 1


def test_specs_are_equal_if_they_make_the_same_call(tmp_path):
    def spec(**keys):
        return parse_dataset({"name": "a", "_target_": "own.make", **keys}, folder=tmp_path)

    assert len({spec(a=[1, {"b": 2}], c=np.nan), spec(arguments={"c": float("nan"), "a": [1, {"b": 2}]})}) == 1
    different = [spec(), spec(_target_="own.other"), *(spec(a=value) for value in (1, 1.0, True, "1", [1], None))]
    assert len(set(different)) == len(different)


def test_a_function_cannot_change_its_specs_arguments(called):
    sizes = [24]
    assert len(called(lambda sizes: (X[: sizes.pop()], Y), sizes=sizes).labels) == 24
    assert sizes == [24]


@pytest.fixture
def openml(monkeypatch):
    """Stand in for OpenML's server below ``fetch_openml``, and list the names that are looked up."""
    columns = {"amount": "numeric", "purpose": "{car,tv}", "rate": "{low,high}", "class": "{good,bad}"}
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in columns.items())
    rows = "1.5,car,low,good\n?,tv,high,bad\n2.5,?,high,good\n0.5,car,low,bad\n"
    content = f"@relation credit\n{header}@data\n{rows}".encode()
    about = {"status": "active", "format": "ARFF", "description": "", "url": "https://openml.invalid/credit.arff"}
    about["md5_checksum"] = hashlib.md5(content).hexdigest()
    features = [
        {"name": name, "index": at, "data_type": "numeric" if kind == "numeric" else "nominal"}
        | {"is_target": str(name == "class").lower(), "is_ignore": "false", "is_row_identifier": "false"}
        | {"number_of_missing_values": 0}
        for at, (name, kind) in enumerate(columns.items())
    ]
    names = []
    for function, stand_in in {
        "urlopen": lambda *_, **__: pytest.fail("the network must not be used"),
        "_get_data_info_by_name": lambda name, *_, **__: names.append(name) or {"did": 31},
        "_get_data_description_by_id": lambda *_: dict(about),
        "_get_data_features": lambda *_: features,
        "_get_data_qualities": lambda *_: [{"name": "NumberOfInstances", "value": "4"}],
        "_open_openml_url": lambda *_, **__: io.BytesIO(content),
    }.items():
        monkeypatch.setattr(_openml, function, stand_in)
    return names


@pytest.mark.parametrize("parser", ["pandas", "liac-arff"])
@pytest.mark.parametrize("as_frame", [True, False])
def test_openml_data_keeps_its_names_and_categories(load, openml, as_frame, parser):
    form = {"as_frame": as_frame, "parser": parser}
    dataset = load({"name": "credit-g", "_target_": OPENML, "version": 1, "cache": False, **form})
    assert (dataset.feature_names, dataset.class_names) == (("amount", "purpose", "rate"), ("good", "bad"))
    assert (list(dataset.categories), dataset.source) == ([1, 2], OPENML)
    np.testing.assert_array_equal(dataset.features, [[1.5, 0, 0], [np.nan, 1, 1], [2.5, np.nan, 1], [0.5, 0, 0]])


@pytest.mark.parametrize(
    ("keys", "name", "looked_up"),
    [
        ({"name": "credit-g"}, "credit-g", ["credit-g"]),
        ({"name": "loans", "arguments": {"name": "credit-g"}}, "loans", ["credit-g"]),
        ({"arguments": {"name": "credit-g"}}, "credit-g", ["credit-g"]),
        ({"name": "loans", "data_id": 31}, "loans", []),
        ({"data_id": 31}, "openml-31", []),
    ],
)
def test_openml_gets_the_entrys_name_unless_told_which_dataset(load, openml, keys, name, looked_up):
    dataset = load({"_target_": OPENML, "cache": False, **keys})
    assert (dataset.name, openml) == (name, looked_up)
    assert not noted(dataset, "not passed")


def test_a_failed_download_is_explained(load, openml, monkeypatch):
    def unreachable(*_, **__):
        raise URLError("no route")

    monkeypatch.setattr(_openml, "_get_data_info_by_name", unreachable)
    with pytest.raises(InputError, match=r"dataset 'credit-g'.*could not download its data.*no route"):
        load({"name": "credit-g", "_target_": OPENML, "cache": False})
