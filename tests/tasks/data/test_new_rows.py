"""New rows, in a file or in Python, become the features that the same rows had in training."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from marginbench import InputError
from marginbench.tasks._data.examples import dense_rows
from marginbench.tasks._data.file_layout import FileLayout
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.new_rows import read_new_rows
from marginbench.tasks._data.raw import RawFeatures
from marginbench.tasks._data.spec import parse_dataset

FEATURES = ["length", "mass", "colour"]


class Trained:
    """What a model keeps of a dataset."""

    def __init__(self, folder, **entry):
        self.folder, spec = folder, parse_dataset(entry, folder=folder)
        dataset = load_dataset(spec)
        self.features, self.raw = dense_rows(dataset.features), RawFeatures.of(dataset)
        stored = json.dumps(FileLayout.of(dataset, spec).description(), sort_keys=True)
        self.layout = FileLayout.from_description(json.loads(stored), self.raw.names)

    def files(self, *names, **keys):
        return read_new_rows([self.folder / name for name in names], self.raw, self.layout, keys)

    def text(self, content, file="new.csv", **keys):
        (self.folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.files(file, **keys)


@pytest.fixture
def train(tmp_path):
    def train(content, file="train.csv", **keys):
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        return Trained(tmp_path, path=file, **keys)

    return train


@pytest.fixture
def plants(trees):
    return trees.assign(id=[f"{row:04}" for row in range(len(trees))])[["id", *FEATURES, "class"]]


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ","), ("\t", ".")])
def test_any_rows_in_any_order_of_columns_and_any_dialect(train, plants, sep, decimal):
    model, rng = train(plants.to_csv(index=False, sep=sep, decimal=decimal)), np.random.default_rng(0)
    for count, dialect in product((1, 2, 9), ({}, {"sep": ";", "decimal": ","}, {"sep": "\t"})):
        rows = rng.permutation(len(plants))[:count]
        new = plants.iloc[rows, rng.permutation(4 + rng.integers(2))].assign(remark="seen twice")
        read = model.text(new.rename(columns=str.upper).to_csv(index=False, **dialect))
        assert_array_equal(read.rows.features, model.features[rows])
        assert read.ids == {"ID": plants["id"][rows].tolist()}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("columns", [["id", *FEATURES, "class"], ["id", *FEATURES], FEATURES])
def test_without_a_header_columns_go_by_position_and_no_row_is_lost(train, plants, header, columns):
    model = train(plants.to_csv(index=False, header=header), drop=[1])
    keys = {"header": False} if header else {}
    for start, count in product((0, 3, 5), (1, 2, 12)):
        read = model.text(plants[columns][start : start + count].to_csv(index=False, header=False), **keys)
        assert_array_equal(read.rows.features, model.features[start : start + count])


def test_a_header_that_the_training_file_lacked_is_no_row(train, plants):
    model = train(plants.to_csv(index=False, header=False), drop=[1])
    for new in (plants, plants.set_axis(range(5), axis=1)):
        assert_array_equal(model.text(new.to_csv(index=False)).rows.features, model.features)


def test_a_header_of_other_names_is_never_taken_for_a_row(train, plants):
    numbered = plants.set_axis(["id", "400", "410", "420", "class"], axis=1)
    words = pd.DataFrame({"a": ["x", "y"] * 6, "b": ["u", "v", "w"] * 4, "class": ["p", "p", "q", "q"] * 3})
    for frame, names in [(numbered, ["id", "400", "410", "430", "class"]), (words, ["c", "d", "kind"])]:
        model = train(frame.to_csv(index=False), header=True, copies="apart")
        assert_array_equal(model.text(frame.to_csv(index=False)).rows.features, model.features)
        bare = model.text(frame[:3].to_csv(index=False, header=False), header=False)
        assert_array_equal(bare.rows.features, model.features[:3])
        with pytest.raises(InputError, match="lacks the columns"):
            model.text(frame.set_axis(names, axis=1).to_csv(index=False))


def test_a_header_alone_is_no_row(train, plants):
    with pytest.raises(InputError, match="has no rows of data"):
        train(plants.to_csv(index=False)).text(plants[:0].to_csv(index=False))


def test_a_row_of_missing_cells_is_a_row(train, plants):
    for header in ("length,mass,colour\n", ""):
        model = train(plants.to_csv(index=False, header=bool(header)), drop=[1])
        read = model.text(f"{header}NA,,\n1,,\n,,\n1,2,red\n")
        assert np.isnan(read.rows.features).sum(axis=1).tolist() == [3, 2, 3, 0]


def test_other_formats(train, plants, tmp_path):
    model = train(plants.to_csv(index=False, sep=";", decimal=","), format="text", separator=";", decimal="comma")
    new = plants.drop(columns="class")
    new.to_excel(tmp_path / "new.xlsx", index=False)
    new.to_parquet(tmp_path / "new.parquet")
    new.to_csv(tmp_path / "new.csv.gz", index=False)
    for file in ("new.xlsx", "new.parquet", "new.csv.gz"):
        assert_array_equal(model.files(file).rows.features, model.features)
        assert model.files(file).ids == {"id": plants["id"].tolist()}
    np.savez(tmp_path / "train.npz", X=(X := np.random.default_rng(0).random((12, 2))), y=[0, 1] * 6)
    np.savez(tmp_path / "new.npz", X=X[:1])
    assert_array_equal(Trained(tmp_path, path="train.npz").files("new.npz").rows.features, X[:1])


def test_the_training_files_keys_apply_where_they_fit(train, plants):
    frame = plants.assign(day=["02/01/1970", "01/02/1970", "05/01/1970", "-"] * 6)
    text = frame.to_csv(index=False, sep="!", decimal=",")
    keys = {"separator": "!", "encoding": "cp1252", "header": 2, "missing": ["-"], "dates": {"day": "%d/%m/%Y"}}
    model = train(f"Trees!of!the!north!wood!1970\n{text}".encode("cp1252"), **keys)
    for content in (text.encode("cp1252"), frame.to_csv(index=False)):
        assert_array_equal(model.text(content).rows.features, model.features)
    assert model.text("length!mass!colour!day\n1!1.064!red!-\n").rows.features[0, 1] == 1064
    with pytest.raises(InputError, match=r"line 2, column 'mass': 'heavy' is not a number; .* under missing$"):
        model.text(other := "length,mass,colour,day\n1,heavy,NA,1970.03.01\n")
    read = model.text(other, missing=("heavy",), dates={"DAY": "%Y.%d.%m"})
    assert_array_equal(read.rows.features, [[1, np.nan, 3, 2]])


@pytest.mark.parametrize("keys", [{}, {"sparse": True}, {"categorical": [1]}])
def test_libsvm_rows_may_lack_indices_or_have_others(train, keys):
    lines = [f"{row % 2} 1:{row % 3} 2:{row / 7} 4:{row * 0.3}" for row in range(12)]
    model = train("\n".join(lines), "train.libsvm", **keys)
    assert_array_equal(dense_rows(model.text("\n".join(lines), "new.libsvm").rows.features), model.features)
    for line, notes in (("0 2:0.5", 0), ("0 2:0.5 9:1", 1)):
        read = model.text(line, "new.libsvm")
        assert (dense_rows(read.rows.features)[0, 1], len(read.notes)) == (0.5, notes)
        assert sparse.issparse(read.rows.features) == ("categorical" not in keys)
    with pytest.raises(InputError, match="line 2: a value is not finite"):
        model.text("0 1:1\n0 2:inf", "new.libsvm")


def test_views_come_as_a_file_for_each_or_as_one_table(plants, tmp_path):
    views = {"size": ["id", "length", "mass", "class"], "look": ["class", "colour", "id"]}
    (tmp_path / "new").mkdir()
    for view, columns in views.items():
        plants[columns].to_csv(tmp_path / f"{view}.csv", index=False)
        plants[columns].drop(columns="class").to_csv(tmp_path / f"new/{view}.csv", index=False)
    model, files = Trained(tmp_path, views={view: f"{view}.csv" for view in views}), ("new/look.csv", "new/size.csv")
    for read in (model.files(*files), model.text(plants.to_csv(index=False))):
        assert_array_equal(read.rows.features, model.features)
        assert read.ids == {"id": plants["id"].tolist()}
    plants[views["look"]][::-1].to_csv(tmp_path / files[0], index=False)
    with pytest.raises(InputError, match="set join to id"):
        model.files(*files)
    assert_array_equal(model.files(*files, join="id").rows.features, model.features)
    with pytest.raises(InputError, match="no file is named after the view 'size'"):
        model.files(files[0])


def test_named_rows_in_python(train, plants):
    model = train(plants.to_csv(index=False))
    records = plants.to_dict("records")
    del records[3]["length"]
    for rows in (plants.rename(columns=str.title), plants.to_dict("list"), records, plants.to_records()):
        assert_array_equal(model.raw.read(rows).features, model.features)
    for row in (records[0], plants.iloc[0]):
        assert_array_equal(model.raw.read(row).features, model.features[:1])
    with pytest.raises(InputError, match="lacks the columns 'length', 'mass', 'colour'"):
        model.raw.read([{"height": 1}])
    with pytest.raises(InputError, match="make no table"):
        model.raw.read({"length": [1], "mass": [1, 2]})


def test_one_column_never_stands_for_two_features():
    with pytest.raises(InputError, match="lacks the columns 't'"):
        RawFeatures(names=("t", "T"), categories={}).read({"T": [1]})


@pytest.mark.parametrize(("exact", "codes"), [(False, [0, 0, 1, np.nan, 2]), (True, [0, 2, 1, np.nan, 3])])
def test_another_spelling_is_the_known_category(exact, codes):
    raw = RawFeatures(names=("home",), categories={0: ("own", "Na")}, exact_spelling=exact)
    read = raw.read({"home": ["own", "Own", "Na", "NA", "boat"]})
    assert_array_equal(read.features[:, 0], codes)
    (remark,) = read.unseen({0: [0]}, raw.names)
    assert remark.endswith("'Own' (1 row), " * exact + "'Na' (1 row), a missing cell (1 row), 'boat' (1 row)")


def test_a_row_of_words_is_skipped_as_units_only_if_the_training_file_had_them(train, plants):
    names, rows = plants[["length", "mass", "class"]].to_csv(index=False).split("\n", 1)
    new = "length,mass\nunknown,unknown\n1,2\n3,4\n"
    assert len(train(f"{names}\ncm,kg,\n{rows}").text(new).rows.features) == 2
    with pytest.raises(InputError, match=r"line 2, .*'unknown' is not a number"):
        train(f"{names}\n{rows}").text(new)


def test_the_training_files_decimal_mark_applies_only_with_its_separator(train, plants):
    model = train(plants.to_csv(index=False, sep=";", decimal=","))
    assert model.text("length;mass;colour\n1,234;1.064;red\n").rows.features[0, :2].tolist() == [1.234, 1064]
    assert model.text("length,mass,colour\n2.159,6.789,red\n").rows.features[0, :2].tolist() == [2.159, 6.789]
    with pytest.raises(InputError, match="set decimal"):
        train(plants.to_csv(index=False)).text("length;mass;colour\n1;1.080;red\n2;847;red\n")


def test_a_sheet_of_few_new_rows_is_not_passed_over(train, plants, tmp_path):
    with pd.ExcelWriter(tmp_path / "new.xlsx") as book:
        plants[:3].to_excel(book, sheet_name="new", index=False)
        plants.to_excel(book, sheet_name="old", index=False)
    with pytest.raises(InputError, match="set sheet"):
        train(plants.to_csv(index=False)).files("new.xlsx")
