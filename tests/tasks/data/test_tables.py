import csv
import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from marginbench.tasks._common.errors import InputError


def text(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def said(dataset):
    return "\n".join(dataset.notes)


def test_values(read, trees):
    dataset = read(text(trees))
    assert_array_equal(dataset.features[:, :2], trees[["length", "mass"]])
    assert_array_equal(dataset.features[:6, 2], [0, 1, 2, 0, 0, np.nan])
    assert dataset.categories == {2: ("red", "dark blue", "grün")}
    assert [dataset.class_names[code] for code in dataset.labels] == trees["class"].tolist()
    assert "missing cells: 2, in 'length', 'colour'" in dataset.notes


DIALECTS = {
    "semicolons and decimal commas": lambda f: text(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: text(f, decimal=","),
    "tabs": lambda f: text(f, sep="\t"),
    "bars": lambda f: text(f, sep="|"),
    "spaces": lambda f: text(f, sep=" ", na_rep="?"),
    "spaces and decimal commas": lambda f: text(f, sep=" ", na_rep="NA", decimal=","),
    "byte-order mark": lambda f: "\ufeff" + text(f),
    "Windows": lambda f: text(f, lineterminator="\r\n"),
    "carriage returns": lambda f: text(f, lineterminator="\r"),
    "empty rows": lambda f: "\n" + text(f).replace("\n", "\n \n,,,\n"),
    "title": lambda f: "Trees, 2024\n\n" + text(f),
    "padded title": lambda f: "Trees;;;\nBy;us;;\n;;;\n" + text(f, sep=";"),
    "title and no header": lambda f: "Trees\n" + text(f, header=False),
    "no header": lambda f: text(f, header=False),
    "quoted": lambda f: text(f, quoting=csv.QUOTE_ALL),
    "padded": lambda f: text(f).replace(",", " , "),
    "trailing separator": lambda f: text(f).replace("\n", ",\n"),
    "index": lambda f: text(f, index=True),
    "index from R": lambda f: text(f, index=True, index_label=False),
    "numbered header": lambda f: text(f.set_axis(range(4), axis=1)),
    "label first": lambda f: text(f[["class", "length", "mass", "colour"]]),
    "thousands commas": lambda f: text(f, float_format="{:,}".format),
    "thousands spaces": lambda f: text(f, float_format=lambda value: f"{value:,}".replace(",", "\u202f")),
    "typographic minus": lambda f: text(f).replace("-", "\u2212"),
    "one decomposed accent": lambda f: text(f).replace("élm", unicodedata.normalize("NFD", "élm"), 1),
    "one no-break space": lambda f: text(f).replace("red pine", "red\u00a0pine", 1),
    "other labels": lambda f: text(f.replace({"oak": "z", "red pine": "Na", "élm": "None"})),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_data(read, trees, dialect):
    assert read(DIALECTS[dialect](trees), "table.txt").digest == read(text(trees)).digest


@pytest.mark.parametrize("seed", range(20))
def test_random_tables_come_back_exactly(read, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rng.integers(6, 300), rng.integers(1, 6))) * 10.0 ** rng.integers(-8, 20)
    values[2:][rng.random(values[2:].shape) < 0.1] = np.nan
    frame = pd.DataFrame(values).add_prefix("v").assign(kind=np.resize(["a", "b"] if seed % 2 else [1, 2], len(values)))
    options = {"sep": str(rng.choice(list(",;\t "))), "decimal": str(rng.choice(list(".,"))), "header": seed % 3 > 0}
    assert_array_equal(read(text(frame, na_rep="NA", **options)).features, values)


def test_gzip_encoding_and_header_line(read, trees):
    digest = read(text(trees)).digest
    assert read(gzip.compress(text(trees).encode()), "table.csv.gz").digest == digest
    assert read(text(trees).encode("utf-16"), encoding="utf-16").digest == digest
    assert read("a,wide,title,row\n" + text(trees), header=2).digest == digest
    with pytest.raises(InputError, match=r"line 4: not utf-8 text.*set encoding"):
        read(text(trees).encode("cp1252"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,class\n1,2,x\n\n3,oops,y\n5,6,x\n", r"table.csv, line 4, column 'b': 'oops' is not a number"),
        ('a,b,class\n1,2,"x\nx"\n3,inf,y\n', "line 4, column 'b': 'inf' is not finite"),
        ("1,2,x\n3,4,y\n5,6,x\n7,8o,y\n", "line 4, column 2: '8o'"),
        ("a,b,class\n1,2,x\n3,y\n5,6,x\n", "line 3: 2 cells where the table has 3"),
        ("a,b,class\n1,2,x\n3,4,4,y\n5,6,x\n", "line 3: 4 cells where the table has 3"),
        ("1,x\n3,4,y\n5,6,x\n7,8,y\n", "line 1: 2 cells"),
        ('a,class\n1,x\n2,"y\n3,x\n', "line 3: .*quote"),
        ("a,class\n1,x\n2,\n3,y\n", "line 3, column 'class': '' leaves the row without a label"),
        ("a,b,class\n1,2,\n2,1,\n", "line 2, column 'class'"),
        ("a,class\np,x\na,class\nq,y\np,y\nq,x\n" + "p,x\n" * 9, "line 3: the header again"),
        ("oops,2,3,x\n4,5,6,y\n7,8,9,x\n", "line 1: cannot tell whether this is a header"),
        ("a;class\n1,234;x\n2,500;y\n", "line 2, column 'a': '1,234'.*set decimal"),
        ("a;class\n1.234;x\n2.500;y\n", "'1.234' may be.*set decimal"),
        ("a;class\n1,5;x\n2,25;y\n1.234;x\n", "line 4, column 'a': '1.234'"),
        ("a,class\n" + "".join(f"{at % 15}.5 cm,{at % 2}\n" for at in range(60)), "'0.5 cm' is not a number"),
        ("a,class\n1,x\n2,x\n", "every row has the class 'x'"),
        ("a,class\n", "no rows of data"),
        ("", "no rows of data"),
        ("a,class\n1,x\0\n", "NUL"),
    ],
)
def test_faults_are_placed(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("decimal", "expected"), [("comma", [1.234, 2.5]), ("point", [1234, 2500])])
def test_decimal_settles_an_ambiguous_number(read, decimal, expected):
    assert read("a;class\n1,234;x\n2,500;y\n", decimal=decimal).features[:, 0].tolist() == expected


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_numpy_savetxt(tmp_path, read, delimiter):
    np.savetxt(tmp_path / "test.txt", [[10, 0.5], [2, 1.5]], delimiter=delimiter, header=f"class{delimiter}a")
    dataset = read("a,class\n0.1,2\n0.2,10\n", test="test.txt")
    assert (dataset.labels.tolist(), dataset.features[2:, 0].tolist()) == ([0, 1, 1, 0], [0.5, 1.5])


def test_a_sparse_first_row_is_no_title(read):
    assert read("1,,,,,x\n" + "1,2,3,4,5,y\n6,7,8,9,0,x\n" * 2).features.shape == (5, 5)


@pytest.mark.parametrize(
    ("names", "keys", "expected"),
    [
        (["a", "Target", "b"], {}, "'Target', by its name"),
        (["a", "y", "b"], {}, "'y', by its name"),
        (["x", "y", "b"], {}, "'b', the last one"),
        (["a", "b", "class"], {"label": "a"}, "'a', as asked"),
        (["a", "b", "c"], {"label": 2}, "'b', as asked"),
        (["a", "b", "c"], {"label": -3}, "'a', as asked"),
        (["a", "b", "c"], {"drop": "c"}, "'b', the last one"),
    ],
)
def test_the_label_is_chosen_and_named(read, names, keys, expected):
    frame = pd.DataFrame(np.random.default_rng(0).integers(3, size=(30, 3)), columns=names)
    dataset = read(text(frame), **keys)
    assert f"the label is column {expected}" in dataset.notes
    assert [int(dataset.class_names[code]) for code in dataset.labels] == frame[expected.split("'")[1]].tolist()


def test_a_continuous_label_is_refused_unless_text_stands_out(read, trees):
    with pytest.raises(InputError, match=r"'mass' \(as asked\), is continuous"):
        read(text(trees), label="mass")
    with pytest.raises(InputError, match="looks continuous"):
        read(text(trees[["length", "mass"]].round()))
    assert read(text(trees[["class", "length", "mass"]], header=False)).class_names == ("oak", "red pine", "élm")


def test_labels_stay_text(read):
    content = "a,class\n" + "1,01\n2,1\n3,1.0\n4,=1+1\n5,NA\n6,oak\n7,Oak\n" * 2
    assert read(content, spelling="exact", missing=[]).class_names == ("01", "1", "=1+1", "NA", "oak", "Oak")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", np.random.default_rng(0).permutation(24)),
        ("sample_id", np.random.default_rng(0).permutation(24) * 37),
        ("protein", [f"P{at}_X" for at in range(24)]),
    ],
)
def test_ids_are_left_out_and_named(read, trees, name, values):
    digest = read(text(trees)).digest
    trees.insert(0, name, values)
    assert read(text(trees)).digest == digest
    assert f"column {name!r} looks like a row id" in said(read(text(trees)))
    assert read(text(trees), keep=[name]).feature_names[0] == name


def test_groups_views_and_categorical(read, trees):
    content = text(trees.assign(plot=list("uvvw") * 6, doors=["2", "4", "5more"] * 8))
    dataset = read(content, groups="plot", categorical=["doors"], views={"size": ["length", "mass"], "rest": [-1, 3]})
    assert dataset.groups.tolist() == [0, 1, 1, 2] * 6
    assert dataset.views == {"size": (0, 1), "rest": (3, 2)}
    assert dataset.categories[3] == ("2", "4", "5more")
    with pytest.raises(InputError, match=r"drop: .* no column 'hight'; its columns are 'length', 'mass'"):
        read(content, drop=["hight"])


@pytest.mark.parametrize("content", ["class\nred pine\noak tree\nred pine\n", "7\n3\n7\n"])
def test_labels_alone(read, content):
    dataset = read(content)
    assert (dataset.features.shape, dataset.labels.tolist()) == ((3, 0), [0, 1, 0])


def test_a_test_file_is_matched_by_name(tmp_path, read, trees):
    whole = read(text(trees))
    (tmp_path / "test.csv").write_text(text(trees.iloc[20:, ::-1], sep=";", decimal=","), encoding="utf-8")
    dataset = read(text(trees[:20]), test="test.csv")
    assert dataset.n_test == 4
    assert_array_equal(dataset.features, whole.features)
    assert_array_equal(dataset.labels, whole.labels)
    sample = read(text(trees[:20]), test="test.csv", rows=9)
    assert (len(sample.labels), sample.n_test) == (13, 4)
    assert_array_equal(sample.features[-4:, :2], whole.features[-4:, :2])
    assert [sample.categories[2][int(code)] for code in sample.features[-4:, 2]] == trees["colour"][20:].tolist()
    with pytest.raises(InputError, match=r"test\.csv lacks columns .*'girth'"):
        read(text(trees.assign(girth=1.5)), test="test.csv")


def test_views_from_files(tmp_path, read, load, trees):
    (tmp_path / "views").mkdir()
    for name, columns in {"a": ["length", "mass"], "b": ["colour"]}.items():
        trees[[*columns, "class"]].to_csv(tmp_path / "views" / f"{name}.csv", index=False)
    for views in ("views", "views/*.csv", {"a": "views/a.csv", "b": "views/b.csv"}):
        dataset = load({"views": views})
        assert (dataset.views, dataset.digest) == ({"a": (0, 1), "b": (2,)}, read(text(trees)).digest)
    with pytest.raises(InputError, match="use views"):
        load("views")
    trees[::-1].to_csv(tmp_path / "views" / "c.csv", index=False)
    with pytest.raises(InputError, match=r"c\.csv, line 2: the label is 'élm', and in .* it is 'oak'"):
        load({"views": "views"})


def test_an_index_or_an_id_is_left_out_however_it_was_handled(read, trees):
    resampled = trees.sample(60, replace=True, random_state=0)
    saved_twice = pd.read_csv(io.StringIO(text(trees.sample(20, random_state=0), index=True)))
    for content in (
        text(resampled, index=True),
        text(pd.concat([trees, trees]), index=True),
        text(saved_twice, index=True),
        text(trees.assign(id=[None, *range(100, 330, 10)])),
    ):
        assert read(content).feature_names == ("length", "mass", "colour")


def test_na_among_numbered_classes_is_a_missing_label(read):
    with pytest.raises(InputError, match="line 4, column 'class': 'NA' leaves the row without a label"):
        read("a,class\n1.5,1\n2.5,2\n3.5,NA\n")


def test_a_thousand_is_not_the_class_one(read):
    assert read("a\tclass\n1.5\t1\n2.5\t1,000\n3.5\t1\n4.5\tmore\n").class_names == ("1", "1,000", "more")
