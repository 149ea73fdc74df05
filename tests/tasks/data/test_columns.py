"""What becomes of rows without labels, missing markers, likely ids, dates and columns that hold only rounding."""

import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.raw import RawFeatures

ROWS = 30


def table(**columns):
    """These columns, then one of noise and the label."""
    noise = np.random.default_rng(0).normal(size=ROWS).round(3)
    return pd.DataFrame({**columns, "a": noise, "class": np.resize(["ash", "elm", "oak"], ROWS)})


def text(frame):
    return frame.to_csv(index=False)


def said(dataset):
    return "\n".join(dataset.notes)


@pytest.mark.parametrize("file", ["t.csv", "t.parquet"])
def test_unlabelled_rows_are_left_out_by_a_key(tmp_path, read, file):
    frame = table(zone=["far", *np.resize(["p", "q"], ROWS - 1)])
    frame.loc[[0, 7], "class"] = None
    content = frame.to_parquet() if file.endswith("parquet") else text(frame)
    with pytest.raises(InputError, match=r"set unlabelled: drop .*\(2 of 30\)"):
        read(content, file)
    dataset = read(content, file, unlabelled="drop")
    assert dataset.digest == read(text(frame.dropna()), "edited.csv").digest
    assert dataset.sampled_from.tolist() == frame.dropna().index.tolist()
    assert re.search("left out: 2, the first on (line 2|row 1); 28 labelled rows", said(dataset))
    tested = read(content, file, unlabelled="drop", test=file, copies="apart")
    assert (tested.n_test, tested.sampled_from[28]) == (28, 31)


def test_unlabelled_rows_of_sparse_files_and_views(tmp_path, read, load):
    for content in ("1 1:1\nnan 1:2\n2 1:3\n", "1 1:1\n2 1:3\nnan 1:2\n"):
        assert read(content, "t.libsvm", unlabelled="drop", sparse=True).features.toarray().tolist() == [[1], [3]]
    for name, labels in {"p": ["x", "", "x", "y"], "q": ["x", "", "x", "y"], "r": ["", "x", "x", "y"]}.items():
        (tmp_path / f"{name}.csv").write_text(text(pd.DataFrame({name: [0.5, 1.5, 2.5, 3.5], "class": labels})))
    assert load({"views": ["p.csv", "q.csv"], "unlabelled": "drop"}).features[1].tolist() == [2.5, 2.5]
    with pytest.raises(InputError, match="lack the labels of different rows"):
        load({"views": ["p.csv", "r.csv"], "unlabelled": "drop"})


def test_a_test_file_without_a_shared_class_is_refused_with_a_remedy_that_works(tmp_path, read):
    frame, latin = table(), {"ash": "fraxinus", "elm": "ulmus", "oak": "quercus"}
    (tmp_path / "clean.csv").write_text(text(frame[::-1]))
    (tmp_path / "latin.csv").write_text(text(frame[::-1].replace(latin)))
    with pytest.raises(InputError, match=r"shares no class.*test_labels"):
        read(text(frame), test="latin.csv")
    renamed = read(text(frame), test="latin.csv", test_labels={new: old for old, new in latin.items()})
    assert renamed.digest == read(text(frame), test="clean.csv").digest
    with pytest.raises(InputError, match="test_labels names 'fir'"):
        read(text(frame), test="latin.csv", test_labels={"fir": "ash"})
    with pytest.raises(InputError, match="test_labels gives 'CLASS'"):
        read(text(frame), test="latin.csv", test_labels={"fraxinus": "ash", "ulmus": "CLASS"})


def test_missing_markers_can_be_set(read):
    content = "n,m,zone,class\n0,0,NA,x\nNA,1,EU,y\n-9.0,2,,x\n2,-,-,y\n"
    dataset = read(content, missing=["-", -9])
    assert_array_equal(dataset.features, [[0, 0, 0], [np.nan, 1, 1], [np.nan, 2, np.nan], [2, np.nan, np.nan]])
    dataset = read(content, missing={"m": [0, "-"], "zone": "NA"}, keep="n")
    assert_array_equal(dataset.features, [[0, np.nan, np.nan], [np.nan, 1, 0], [-9, 2, np.nan], [2, np.nan, 1]])
    assert read("zone,class\nNA,x\n,y\n", missing=[]).categories == {0: ("NA",)}
    assert read("a,class\n1,0\n2,NA\n3,1\n4,-9\n", missing=-9, unlabelled="drop").class_names == ("0", "1")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"missing": [None]}, "quotes around null"),
        ({"missing": {"b": 0}}, "missing: .* has no column 'b'"),
        ({"unlabelled": True}, "refuse, drop"),
        ({"test_labels": {"a": "b"}}, "no test is given"),
        ({"dates": {"a": "dd/mm/yyyy"}}, "no spelling such as"),
        ({"dates": {"a": "%Q"}}, "no spelling such as"),
        ({"dates": ["a"]}, "line 2, column 'a': .* is no date in the spelling ISO8601"),
    ],
)
def test_bad_keys_are_named(read, keys, message):
    with pytest.raises(InputError, match=message):
        read(text(table()), **keys)


def test_a_model_reads_new_rows_as_its_dataset_did(read):
    frame = table(day=np.resize(["02/01/1970", "01/02/1970"], ROWS), zone=np.resize(["NA", "-"], ROWS), n=[-9, 1] * 15)
    dataset = read(text(frame), missing=["-", -9], dates={"day": "%d/%m/%Y"})
    assert_array_equal(dataset.features[:2, :3], [[1, 0, np.nan], [31, np.nan, 1]])
    raw = RawFeatures.from_description(RawFeatures.of(dataset).description())
    for rows in (frame, frame.assign(day=pd.to_datetime(frame["day"], dayfirst=True))):
        assert_array_equal(pickle.loads(pickle.dumps(raw)).read(rows).features, dataset.features)


def test_numbers_that_were_issued_class_by_class(read):
    rng = np.random.default_rng(0)
    numbers = rng.permutation(900)[:ROWS] + 1000 * (np.arange(ROWS) % 3)
    for name in ("case_number", "Sample No.", "recordNum"):
        assert read(text(table(**{name: numbers}))).digest == read(text(table())).digest
    for name in ("mass", "Leaf area"):
        assert read(text(table(**{name: numbers}))).feature_names == (name, "a")
    assert read(text(table(q=rng.permutation(numbers)))).feature_names == ("q", "a")


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%d%b%Y", "%Y%m%d"),
        *("%Y-%m", "%b-%y", "%Y-%m-%dT%H:%M:%S+01:00", "%a, %d %b %Y %I:%M %p", "%Y年%m月%d日", "%d. März %Y"),
        *("%d%b%Y:10:00:00", "%d/%b/%Y:13:55:36 -0700", "%d/%m/%Y 18.00.00", "%Y:%m:%d 10:00:00", "%Y_%m_%d", "%d-%b"),
    ],
)
def test_dates_are_named_and_left_out(read, spelling):
    days = np.resize(pd.date_range("2024-03-10", periods=5, freq="17D").strftime(spelling), ROWS)
    frame = table(day=["", *["?" if days[0].isdigit() else "unknown"] * 6, *days[7:]])
    for content in (text(frame), text(frame[["a", "class", "day"]].rename(columns={"class": "kind"}))):
        dataset = read(content)
        assert (dataset.digest, "'day' holds dates" in said(dataset)) == (read(text(table())).digest, True)
    assert len(read(text(frame), categorical="day").categories[0]) == len(set(frame["day"]) - {"", "?"})


def test_typed_dates_are_left_out_or_used_as_days(read):
    frame = table(day=pd.Timestamp("1970-01-02") + pd.to_timedelta(np.arange(ROWS) % 4 * 12, unit="h"))
    frame.to_excel(workbook := io.BytesIO(), index=False)
    for content, file in ((frame.to_parquet(), "t.parquet"), (workbook.getvalue(), "t.xlsx")):
        assert read(content, file).feature_names == ("a",)
        assert read(content, file, dates=["day"]).features[:4, 0].tolist() == [1, 1.5, 2, 2.5]


@pytest.mark.parametrize(
    "values",
    [
        ["10-19", "5-9", "0-4"],
        ["may", "sat", "march"],
        ["1.2.3", "1.2.4", "v2"],
        ["A1", "T2", "M0"],
        ["0-2", "5-Mar", "8-Jun"],
        ["MARCH1", "SEPT2", "OCT4"],
        ["1st", "2nd", "3rd"],
        ["1990-1999", "2000-2009"],
        ["10am", "2pm"],
        [20240310, 20249999],
    ],
    ids=str,
)
def test_other_values_are_no_dates(read, values):
    assert read(text(table(q=np.resize(values, ROWS)))).feature_names == ("q", "a")


SHARES = np.random.default_rng(0).dirichlet(np.ones(7), ROWS)


@pytest.mark.parametrize(
    ("values", "exact"),
    [
        (SHARES.sum(axis=1), 1.0),
        ((SHARES * -250).sum(axis=1), -250.0),
        (SHARES.sum(axis=1) - 1, 0.0),
        (np.array([float(f"{value:.15g}") for value in SHARES.sum(axis=1) - 1]), 0.0),
        (SHARES.astype(np.float32).sum(axis=1).astype(float), 1.0),
        (SHARES.astype(np.float32).sum(axis=1).astype(str).astype(float), 1.0),
        (np.append(SHARES.sum(axis=1)[1:], 5), [1.0] * (ROWS - 1) + [5]),
    ],
)
def test_a_column_that_is_constant_but_for_rounding_is_made_constant(read, values, exact):
    dataset = read(text(table(total=values)))
    assert dataset.digest == read(text(table(total=exact))).digest
    assert "constant but for rounding, and made constant: 'total'" in said(dataset)
    assert_array_equal(read(text(table(total=values)), keep="total").features[:, 0], values)
    lines = "".join(f"{at % 2} 1:{value!r} 2:0.5\n" for at, value in enumerate(values.tolist()))
    assert_array_equal(read(lines, "t.libsvm", sparse=True).features.toarray()[:, 0], dataset.features[:, 0])


@pytest.mark.parametrize("values", [SHARES[:, 0] * 1e-19, 1e9 + SHARES[:, 0], 1e15 + np.arange(ROWS) % 4])
def test_small_real_differences_stay(read, values):
    assert_array_equal(read(text(table(q=values))).features[:, 0], values)
