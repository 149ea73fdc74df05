"""Quotes, and what files say of their own columns: Orange's lines, units, ARFF's attributes, kernels and alignments."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._kernels.binding import bind
from marginbench.tasks._kernels.spec import parse_kernels

DITTO = 'a,note,class\n0.5,wet,x\n1.5,",x\n2.5,dry,y\n3.5,",y\n4.5,wet,y\n'


def said(dataset):
    return "\n".join(dataset.notes)


def roles(dataset):
    return {use.name: str(use.role) for use in dataset.columns}


def arff(attributes, rows, more=""):
    header = "".join(f"@attribute {attribute}\n" for attribute in attributes)
    return f"@relation r\n{header}{more}@data\n" + "".join(f"{row}\n" for row in rows)


@pytest.mark.parametrize("separator", ",; ")
def test_two_stray_quotes_are_refused_with_their_lines(read, separator):
    content = DITTO.replace(",", separator)
    with pytest.raises(InputError, match=r"lines 3 to 5: .*set quotes to false"):
        read(content)
    assert read(content, quotes=False).features[:, 0].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5]
    assert read(content, quotes=True).features[:, 0].tolist() == [0.5, 1.5, 4.5]


def test_a_cell_of_two_lines_is_read_though_both_have_a_rows_separators(read):
    dataset = read('a,note,class\n0.5,"one, two\nthree, four",x\n1.5,wet,y\n2.5,wet,y\n')
    assert dataset.categories[1] == ("one, two\nthree, four", "wet")


def test_an_address_is_read_among_columns_of_text(read):
    assert len(read('name,address,class\nBo,"Elm St, 3\nSalem, OR",x\nAl,far,y\n').labels) == 2


@pytest.mark.parametrize("rows", ['A5,",x\n17,",y\n', 'A5,"up,x\n3,dry,y\n17,down",y\n', '1,"up,x\n2,down",y,\n'])
def test_stray_quotes_are_refused_whatever_else_the_rows_hold(read, rows):
    with pytest.raises(InputError, match="lines 3 to"):
        read("code,note,class\n1,wet,x\n" + rows + "2,wet,y\n" * 3)


def test_a_long_cell_is_read(read):
    limit, long = csv.field_size_limit(), "w" * 200_000
    assert read(f"a,note,class\n0.5,{long},x\n1.5,wet,y\n").categories[1] == (long, "wet")
    assert csv.field_size_limit() == limit


def test_doubled_tabs_are_refused_with_the_separator_that_reads_them(read):
    with pytest.raises(InputError, match=r"line 2: 4 cells .*separator: whitespace"):
        read("0.5\t1.5\t1\n2.5\t\t3.5\t2\n4.5\t5.5\t2\n")


ORANGE = [
    ["name", "kind", "legs", "mass", "zone", "seen", "w", "skip", "other"],
    ["s", "d", "d", "c", "NA EU", "t", "c", "c", "d"],
    ["", "class", "", "", "", "", "weight", "i unit=kg", ""],
    *[["Bo", "ab"[at % 2], at % 3, at / 4, ["NA", "EU", "?"][at % 3], 1990, 1, 2, "pq"[at // 3]] for at in range(6)],
]


@pytest.mark.parametrize("file", ["t.tab", "t.csv", "t.xlsx"])
def test_oranges_roles_are_obeyed(read, file):
    frame, buffer = pd.DataFrame(ORANGE), io.BytesIO()
    if file.endswith("xlsx"):
        frame.to_excel(buffer, header=False, index=False)
    else:
        frame.to_csv(buffer, header=False, index=False, sep="\t" if file.endswith("tab") else ",")
    dataset = read(buffer.getvalue(), file)
    assert (dataset.feature_names, dataset.class_names) == (("legs", "mass", "zone", "other"), ("a", "b"))
    assert dataset.categories == {0: ("0", "1", "2"), 2: ("NA", "EU"), 3: ("p", "q")}
    other = read(buffer.getvalue(), file, label="other", keep=["skip"])
    assert other.feature_names == ("legs", "mass", "zone", "skip")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("a\tb\tk\nc\td\td\n\n", {"a": "feature", "b": "category", "k": "label"}),
        ("a\tb\tk\nc\td\td\n", {"a": "feature", "b": "category", "k": "label"}),
        ("a\tb\tk\n\t\t\nm\tc\n", {"a": "left out", "b": "label", "k": "category"}),
        ("mC#a\tcD#b\tk\n", {"mC#a": "left out", "cD#b": "label", "k": "category"}),
        ("C#a\tS#b\tk\n", {"C#a": "feature", "S#b": "feature", "k": "label"}),
    ],
)
def test_oranges_header_may_be_partial(read, header, expected):
    dataset = read(header + "0.5\t1\tx\n1.5\t2\ty\n" * 3, "t.tab")
    assert (roles(dataset), len(dataset.labels)) == (expected, 6)


@pytest.mark.parametrize(
    "lines",
    [
        "d,d,d\n,,class",
        "d,d,d\n",
        "Discrete,one,D\n,,class",
        "float,d,d\n,,class",
        "c d,c d,x y\n,,",
        "\nd,d,d\n,,\n,,class",
    ],
)
def test_oranges_lines_never_become_classes(read, lines):
    assert read(f"p,q,kind\n{lines}\n" + "c,d,x\nd,c,y\n" * 3).class_names == ("x", "y")


def test_rows_of_oranges_letters_are_data_if_they_recur(read):
    assert len(read("cap,odour,class\n" + "c,d,s\nc,m,w\n" * 4).labels) == 8


def test_units_are_skipped_and_a_damaged_first_row_is_not(read):
    rows = "0.5,1.5,x\n2.5,3.5,y\n" * 3
    dataset = read("h,m,class\ncm,kg,\nmean,max,-\n" + rows)
    assert dataset.digest == read("h,m,class\n" + rows).digest
    assert "skipped as units: lines 2, 3" in dataset.notes
    assert all(read(f"h,m,class\n{units}\n" + rows).digest == dataset.digest for units in ("m,m,", "s,t,"))
    for first in ("cm,kg,x", "<LOD,<LOD,rare", "cm,1,"):
        with pytest.raises(InputError, match="line 2, column"):
            read(f"h,m,class\n{first}\n" + rows)
    assert read("h,m,class\nNone,Na,+\n" + rows).class_names == ("+", "x", "y")


@pytest.mark.parametrize(
    ("attributes", "more", "expected"),
    [
        (["a real", "outcome {0,1}", "kind {0,1}"], "", "'kind', the last one"),
        (["a real", "class {0,1}", "kind {0,1}"], "", "'class', by its name"),
        (["a real", "kind {0,1}", "class real"], "", "'class', by its name"),
        (["a real", "kind {0,1}", "b {0,1}"], "@output Kind\n", "'kind', as the file marks it"),
        (["a real", "kind {0,1}", "b {0,1}"], "@inputs a, b\n", "'kind', as the file marks it"),
    ],
)
def test_an_arff_label_is_chosen_and_named(read, attributes, more, expected):
    content = arff(attributes, [f"{at}.5,{at % 2},{at // 3}" for at in range(6)], more)
    assert f"the label is column {expected}" in read(content, "t.arff").notes


def test_an_arff_label_may_come_first(read):
    rows = [f"{at % 2},{at // 3},{at}.5" for at in range(6)]
    notes = read(arff(["kind {0,1}", "n integer", "a real"], rows), "t.arff").notes
    assert "the label is column 'kind', the only nominal one" in notes
    notes = read(arff(["species {0,1}", "sex {0,1}"], [row[:3] for row in rows]), "t.arff").notes
    assert "the label is column 'species', by its name" in notes


def test_keel_leaves_out_what_is_no_input_and_has_its_own_missing_mark(read):
    attributes = ["a real [0, 9]", "b integer[0,9]", "c {p, q}", "k {x, y}"]
    dataset = read(arff(attributes, ["<null>, 1, <null>, x", "0.5, 2, p, y"], "@inputs a, c\n@outputs k\n"), "t.dat")
    assert_array_equal(dataset.features, [[np.nan, np.nan], [0.5, 0]])
    partly = arff(attributes, ["1, 1, p, x", "1, 1, p, unlabeled", "2, 1, p, y"])
    assert read(partly, "t.dat", missing="unlabeled", unlabelled="drop").class_names == ("x", "y")
    with pytest.raises(InputError, match="line 6: no @attribute above declares 'z'"):
        read(arff(attributes, [], "@outputs z\n"), "t.dat")


def test_a_declared_value_is_never_missing(tmp_path, read):
    attributes = ["mark {'?' NA it's}", "class {1,NA,'?'}"]
    dataset = read(arff(attributes, ["'?',NA", "?,'?'", "NA,1,", "it's\t1", "{1 NA}"]), "t.arff")
    assert (dataset.categories[0], dataset.class_names) == (("?", "NA", "it's"), ("NA", "?", "1"))
    assert_array_equal(dataset.features[:, 0], [0, np.nan, 1, 2, 0])
    frame = pd.DataFrame({"zone": pd.Categorical(["NA", None, "EU"]), "class": [1, 2, 1]})
    assert_array_equal(read(frame.to_parquet(), "t.parquet").features[:, 0], [0, np.nan, 1])
    (tmp_path / "test.csv").write_text("zone,class\nNA,1\n?,2\n")
    assert_array_equal(read(frame.to_parquet(), "t.parquet", test="test.csv").features[3:, 0], [0, np.nan])
    with pytest.raises(InputError, match="line 5: the row ends in a weight"):
        read(arff(attributes, ["NA,1,{2}"]), "t.arff")


def libsvm_kernel(matrix, rows, decimals=12):
    values = (" ".join(f"{at + 1}:{value:.{decimals}f}" for at, value in enumerate(matrix[row])) for row in rows)
    return "".join(f"{row % 2} 0:{row + 1} {line}\n" for row, line in zip(rows, values, strict=True))


@pytest.mark.parametrize(("rows", "decimals"), [(range(12), 12), ([7, 2, 11, 4, 0], 12), (range(12), 3)])
def test_a_precomputed_libsvm_file_is_a_kernel(tmp_path, read, rows, decimals):
    points = np.random.default_rng(0).normal(size=(12, 2))
    dataset = read(libsvm_kernel(points @ points.T, rows, decimals), "k.libsvm")
    assert dataset.features.shape == (len(rows), 0)
    (matrix,) = bind(parse_kernels("k.libsvm", folder=tmp_path), dataset)[1].values()
    assert_allclose(matrix, points[rows] @ points[rows].T, atol=4 * 10.0**-decimals)
    with pytest.raises(InputError, match=r"kernels: \[\{path: '.*k.libsvm'\}\]"):
        bind(parse_kernels("rbf"), dataset)
    with pytest.raises(InputError, match="lacks the values among the test rows"):
        read(libsvm_kernel(points @ points.T, rows), "k.libsvm", test="k.libsvm")


def test_other_libsvm_files_are_no_kernels(tmp_path, read):
    content = libsvm_kernel(np.random.default_rng(0).normal(size=(4, 9)), range(4))
    with pytest.raises(InputError, match="kernel's test file"):
        read(content, "k.libsvm")
    wide = read(content, "k.libsvm", drop=["0"])
    assert wide.features.shape == (4, 9)
    with pytest.raises(InputError, match="holds no precomputed kernel"):
        bind(parse_kernels("k.libsvm", folder=tmp_path), wide)
    indefinite = read(libsvm_kernel(np.diag([1.25, 1.25, -0.25]), range(3)), "k.libsvm")
    with pytest.raises(InputError, match="not positive semidefinite"):
        bind(parse_kernels("k.libsvm", folder=tmp_path), indefinite)


def test_gaps_are_no_residues(tmp_path, load):
    for name, text in {"a.fa": ">1\n--MK-\nV..L*--\n", "b.fa": ">2\nAAC\n", "b_test.fa": ">3\nAC\n"}.items():
        (tmp_path / name).write_text(text)
    dataset = load({"path": ["a.fa", "b.fa"], "test": "b_test.fa", "test_labels": {"b_test": "b"}})
    assert (dataset.sequences, dataset.labels.tolist()) == (("MKVL", "AAC", "AC"), [0, 1, 1])
    assert "are left out: 7" in said(dataset)
    with pytest.raises(InputError, match="shares no class"):
        load({"path": ["a.fa", "b.fa"], "test": "b_test.fa"})
