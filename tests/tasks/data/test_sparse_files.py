"""LIBSVM files whose features stay sparse."""

import numpy as np
import pytest
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.preparation import prepare

TEXT = "1 1:0.5 4:2\n2 2:-1 3:0\n# a comment\n1\n2 1:3 4:1\n1 2:1\n2 1:3 4:1\n"


@pytest.mark.parametrize("text", [TEXT, TEXT.replace("1 1:", "1 0:"), TEXT.replace("\n", "\r\n")])
@pytest.mark.parametrize("keys", [{}, {"rows": 4}, {"test": "test.svm"}])
def test_it_holds_what_the_dense_dataset_does(read, tmp_path, text, keys):
    (tmp_path / "test.svm").write_text("2 2:7 9:1\n1 0:4\n")
    ours, dense = read(text, "a.svm", sparse=True, **keys), read(text, "a.svm", **keys)
    assert sparse.issparse(ours.features) and not sparse.issparse(dense.features)
    np.testing.assert_array_equal(ours.features.toarray(), dense.features)
    np.testing.assert_array_equal(ours.labels, dense.labels)
    assert (ours.feature_names, ours.class_names, ours.n_test) == (dense.feature_names, dense.class_names, dense.n_test)
    assert [note for note in ours.notes if "repeat an" in note] == [note for note in dense.notes if "repeat an" in note]


@pytest.mark.parametrize(
    ("cells", "test_rows", "stays"), [(30, 0, False), (29, 0, True), (30, 2, True), (30, 20, True)]
)
def test_a_file_too_large_to_be_dense_stays_sparse(read, tmp_path, monkeypatch, cells, test_rows, stays):
    monkeypatch.setattr(limits, "MAX_CELLS", cells)
    (tmp_path / "test.svm").write_text("2 2:7\n" * test_rows)
    assert sparse.issparse(read(TEXT, "a.svm", test="test.svm" if test_rows else None).features) == stays
    if stays:
        with pytest.raises(InputError, match="cells, and the limit"):
            read(TEXT, "a.svm", test="test.svm" if test_rows else None, sparse=False)


def test_the_digest_follows_the_values(read):
    texts = (TEXT, TEXT.replace(" 3:0", ""), TEXT.replace("0.5", "0.6"), TEXT.replace("1 2:1", "1 3:1"))
    same, without_zero, *others = (read(text, "a.svm", sparse=True).digest for text in texts)
    assert same == without_zero and len({same, *others}) == 3


@pytest.mark.parametrize("scaling", ["fold", "global", "none"])
def test_scaling_differs_from_the_dense_only_by_its_shift(read, scaling):
    settings = {"feature_scaling": scaling, "noise": 0, "noise_on": "both", "seed": 0, "repeat": 0}
    ours, dense = (
        prepare(read(TEXT, "a.svm", sparse=s), np.arange(3), np.arange(3, 6), **settings) for s in (True, False)
    )
    for part, expected in ((ours.train, dense.train), (ours.test, dense.test)):
        np.testing.assert_allclose(
            part.features.toarray() + (0 if part.shift is None else part.shift), expected.features
        )


@pytest.mark.parametrize(
    ("text", "file", "keys", "message"),
    [
        (TEXT, "a.svm", {"drop": ["2"]}, "drop needs dense columns"),
        (TEXT, "a.svm", {"label": "2"}, "label needs dense columns"),
        (TEXT, "a.svm", {"groups": "2"}, "groups needs dense columns"),
        (TEXT, "a.svm", {"views": {"v": ["1"]}}, "views needs dense columns"),
        (TEXT.replace("4:1", "4:nan"), "a.svm", {}, "line 5, index 4: the value is nan"),
        ("a,class\n1,x\n2,y\n", "a.csv", {}, "sparse is only for LIBSVM files"),
        (TEXT, "a.svm", {"sparse": "yes"}, "sparse must be true or false"),
    ],
)
def test_what_needs_dense_columns_says_so(read, text, file, keys, message):
    with pytest.raises(InputError, match=message):
        read(text, file, **{"sparse": True, **keys})
