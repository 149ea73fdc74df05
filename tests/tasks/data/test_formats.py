import gzip
import zipfile
from contextlib import suppress
from io import BytesIO

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import arff
from sklearn.datasets import dump_svmlight_file

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits

ARFF = """% remark
@RELATION r
@attribute 'leaf size' REAL
@attribute shade { none, 'dark, 50%'}
@attribute class {'red pine', "o'ak"}
@data
"""


def saved(write, *arguments, **options):
    buffer = BytesIO()
    write(buffer, *arguments, **options)
    return buffer.getvalue()


@pytest.fixture
def files():
    """One table in every format."""
    features, labels = np.random.default_rng(0).normal(size=(12, 3)).round(6), np.arange(12) % 3
    features[features < -0.6] = 0
    frame = pd.DataFrame(features, columns=list("abc")).assign(kind=labels)
    declared = "".join(f"@attribute {name} numeric\n" for name in "abc") + "@attribute kind {0,1,2}\n"
    return {
        "t.csv": frame.to_csv(index=False).encode(),
        "t.csv.gz": gzip.compress(frame.to_csv().encode(), mtime=0),
        "t.xlsx": saved(frame.to_excel, index=False),
        "t.parquet": saved(frame.set_axis(np.arange(12) ** 2).to_parquet),
        "t.npz": saved(np.savez, y=labels.astype(str), X=features, feature_names=list("abc")),
        "unnamed.npz": saved(np.savez_compressed, features, labels),
        "columns.npz": saved(np.savez, **frame),
        "t.arff": f"@relation t\n{declared}@data\n{frame.to_csv(index=False, header=False)}".encode(),
        "from_one.txt": saved(lambda to: dump_svmlight_file(features, labels, to, zero_based=False)),
        "from_zero.svm": saved(lambda to: dump_svmlight_file(features, labels, to, comment="remark")),
    }


def test_every_format_gives_the_same_data(read, files):
    digests = {name: read(content, name).digest for name, content in files.items()}
    assert digests == dict.fromkeys(files, digests["t.csv"])


def test_damaged_files_raise_only_input_errors(read, files):
    rng = np.random.default_rng(0)
    for name, content in files.items():
        with pytest.raises(InputError, match=name):
            read(b"", name)
        for _ in range(25):
            start = rng.integers(len(content))
            patch = bytes(rng.choice(list(b"\n\",;:{}' 1a\xff"), rng.integers(3)).tolist())
            with suppress(InputError):
                dataset = read(content[:start] + patch + content[start + rng.choice([1, 9, 9999]) :], name)
                assert len(dataset.features) == len(dataset.labels) and not np.isinf(dataset.features).any()


def test_typed_formats_keep_categories_and_gaps(read, trees):
    trees.insert(0, "old", [True, False] * 12)
    digest = read(trees.to_csv(index=False)).digest
    assert read(saved(trees.to_excel, index=False, startrow=2, startcol=3), "t.xlsx").digest == digest
    for frame in (trees, trees.convert_dtypes(), trees.astype({"colour": "category"})):
        assert read(saved(frame.to_parquet), "t.parquet").digest == digest
    nested = saved(trees.assign(rings=[[1, 2]] * 24).to_parquet)
    assert read(nested, "t.parquet", drop=["rings"]).digest == digest
    with pytest.raises(InputError, match="'rings' holds lists"):
        read(nested, "t.parquet")


def test_excel_sheets_and_numbers_typed_as_text(read):
    book = openpyxl.Workbook()
    book.active.append(["Some remarks"])
    sheet = book.create_sheet("data")
    for row in (["a", "class"], ["0,5", "x"], [1.234, "y"], ["1.234,5", "x"]):
        sheet.append(row)
    for keys in ({}, {"sheet": "data"}, {"sheet": 2}):
        assert read(saved(book.save), "t.xlsx", **keys).features[:, 0].tolist() == [0.5, 1.234, 1234.5]
    with pytest.raises(InputError, match=r"no sheet 3.*'Sheet', 'data'"):
        read(saved(book.save), "t.xlsx", sheet=3)
    sheet["A3"] = "#DIV/0!"
    assert_array_equal(read(saved(book.save), "t.xlsx").features[:, 0], [0.5, np.nan, 1234.5])
    sheet["A3"] = "oops"
    with pytest.raises(InputError, match="sheet 'data', line 3, column 'a': 'oops'"):
        read(saved(book.save), "t.xlsx")


def test_arff_quotes_gaps_and_sparse_rows(read):
    rows = "1.5, 'dark, 50%', 'red pine' % remark\n?,?,'o\\'ak'\n{0 3, 2 \"o'ak\"}\n{}\n"
    dataset = read(ARFF + rows, "t.arff")
    assert_array_equal(dataset.features, [[1.5, 0], [np.nan, np.nan], [3, 1], [0, 1]])
    assert dataset.categories == {1: ("dark, 50%", "none")}
    assert (dataset.class_names, dataset.labels.tolist()) == (("red pine", "o'ak"), [0, 1, 1, 0])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.arff", ARFF + "1,none\n", "line 7: 2 cells where 3"),
        ("t.arff", ARFF + "1,pale,'red pine'\n", "line 7, column 'shade': 'pale' is not one of"),
        ("t.arff", ARFF + "big,none,'red pine'\n", "line 7, column 'leaf size': 'big' is not a number"),
        ("t.arff", ARFF + "{3 1}\n", "line 7: '3 1' is not an index"),
        ("t.arff", "@attribute bag relational\n", "line 1: the type 'relational'"),
        ("t.svm", "1 1:2\n\n2 1:3\n1 1:x\n2 1:1\n", "line 4: could not convert"),
        ("t.svm", "1 1:2\n2 2000000000:1\n", "line 2: index 2,000,000,000 is past the limit"),
        ("t.svm", "1 1:2\n2 99999999999999999999:1\n", "line 2: an index is past the limit"),
        ("t.npz", saved(np.savez, X=np.ones((2, 2)), y=np.array(["a", 1], dtype=object)), "pickles are never loaded"),
        ("t.npz", saved(np.savez, X=np.ones((3, 2)), y=[0, 1]), r"found X \(3, 2\), y \(2,\)"),
        ("t.npz", saved(np.savez, a=np.ones((2, 2)), b=np.ones((2, 2)), y=[0, 1]), "which of 'a', 'b'"),
        ("t.npz", saved(np.savez, X=[[1, np.inf], [1, 2]], y=[0, 1]), "row 1, column 'X2': 'inf' is not finite"),
        ("t.fasta", ">a\nMK\n", "a FASTA file is one class"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_faults_are_placed(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_a_libsvm_test_file_may_be_narrower(tmp_path, read):
    (tmp_path / "test.svm").write_text("+1 2:7\n")
    dataset = read("1 1:1 3:2\n-1 2:4\n", "train.svm", test="test.svm")
    assert (dataset.features.tolist(), dataset.labels.tolist()) == ([[1, 0, 2], [0, 4, 0], [0, 7, 0]], [0, 1, 0])


def test_an_npz_header_is_judged_before_its_data(read):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as archive, archive.open("X.npy", "w") as member:
            np.lib.format.write_array_header_1_0(
                member, {"descr": "<f8", "fortran_order": False, "shape": (10**6,) * 2}
            )

    with pytest.raises(InputError, match="array 'X', holds more than 1,000 MB"):
        read(saved(write), "t.npz")


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 200), ("MAX_ROWS", 11), ("MAX_CELLS", 30)])
def test_every_format_keeps_to_the_limits(read, files, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    for name, content in files.items():
        with pytest.raises(InputError, match="limit"):
            read(content, name, sparse=False)


def test_packed_files_are_measured_unpacked(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    for name, content in {
        "t.csv.gz": gzip.compress(b"1,a\n" * 100_000),
        "t.npz": saved(np.savez_compressed, y=np.zeros(100_000)),
    }.items():
        assert len(content) < limits.MAX_BYTES
        with pytest.raises(InputError, match="unpacked"):
            read(content, name)


def test_fasta(tmp_path, load):
    (tmp_path / "sites").mkdir()
    (tmp_path / "sites" / "golgi.fa").write_bytes(b">one nuclear\r\nmkv\r\nLLA*\r\n\r\n>two\r\nAAC")
    (tmp_path / "sites" / "nuclear.fasta.gz").write_bytes(gzip.compress(b">three\nMMX\n"))
    for path in ("sites", "sites/*", ["sites/golgi.fa", "sites/nuclear.fasta.gz"]):
        dataset = load({"path": path})
        assert (dataset.name, dataset.sequences) == ("sites", ("MKVLLA", "AAC", "MMX"))
        assert (dataset.class_names, dataset.labels.tolist()) == (("golgi", "nuclear"), [0, 0, 1])
    tested = load({"path": "sites", "test": "sites/golgi.fa", "copies": "apart"})
    assert (tested.n_test, tested.labels.tolist()) == (2, [0, 0, 1, 0, 0])
    for content, message in {
        ">a\nMK3\n": "line 2, column 3",
        ">a\n>b\nM\n": "line 1: no seq",
        "MK\n": "header",
    }.items():
        (tmp_path / "sites" / "golgi.fa").write_text(content)
        with pytest.raises(InputError, match=message):
            load("sites")


@pytest.mark.parametrize(
    ("path", "shape", "classes", "missing"),
    [
        ("formats/glass.data", (214, 9), 6, 0),
        ("formats/ecoli.data", (336, 7), 8, 0),
        ("formats/iris.arff", (150, 4), 3, 0),
        ("formats/glass.arff", (214, 9), 6, 0),
        ("formats/soybean.arff", (683, 35), 19, 2337),
        ("formats/vote.arff", (435, 16), 2, 392),
        ("formats/glass.scale", (214, 9), 6, 0),
        ("formats/wine.scale", (178, 13), 3, 0),
        ("formats/svmguide2.txt", (391, 20), 3, 0),
        ("multiloc", (5959, 0), 11, 0),
    ],
)
def test_real_files(external, load, path, shape, classes, missing):
    dataset = load(str(external / path))
    assert (dataset.features.shape, len(dataset.class_names)) == (shape, classes)
    assert np.isnan(dataset.features).sum() == missing


def test_real_files_agree_with_other_sources(external, load):
    for name in ("glass", "ecoli"):
        assert load(str(external / "formats" / f"{name}.data")).digest == load(name).digest
    reference = pd.DataFrame(arff.loadarff(external / "formats" / "iris.arff")[0])
    assert_array_equal(load(str(external / "formats" / "iris.arff")).features, reference.iloc[:, :4])


@pytest.mark.slow
def test_real_views(external, load):
    widths = {name: len(columns) for name, columns in load({"views": str(external / "mfeat")}).views.items()}
    assert widths == {"fac": 216, "fou": 76, "kar": 64, "mor": 6, "pix": 240, "zer": 47}
