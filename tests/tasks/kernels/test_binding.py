from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from marginbench import InputError
from marginbench.tasks._common.errors import TooLargeError
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._kernels.binding import bind
from marginbench.tasks._kernels.checks import checked_kernel
from marginbench.tasks._kernels.fitted import FittedKernels
from marginbench.tasks._kernels.spec import parse_kernels


@pytest.fixture
def bound(dataset, tmp_path):
    return lambda entry, data=dataset, **options: bind(parse_kernels(entry, folder=tmp_path), data, **options)


def with_entry(matrix, value):
    changed = matrix.copy()
    changed[1, 2] = value
    return changed


def test_views_and_column_names_become_positions(bound):
    views, matrices = bound("views")
    assert [(m.name, m.columns) for m in views.members] == [("rbf_left", (0, 1)), ("rbf_right", (2, 3))]
    assert not matrices
    by_view, by_name = bound({"type": "rbf", "view": "right"})[0], bound({"type": "rbf", "columns": ["y", 3]})[0]
    assert by_view.identity() == by_name.identity()


@pytest.mark.parametrize(
    ("entry", "change", "message"),
    [
        ("views", {"views": {}}, "needs views, and dataset 'toy' has none"),
        ({"type": "rbf", "view": "top"}, {}, "'top'.*left, right"),
        ({"type": "rbf", "columns": ["v"]}, {}, "'v'.*w, x, y, z"),
        ({"type": "rbf", "columns": [4]}, {}, "column 4; the features are 0 to 3"),
        ({"type": "rbf", "columns": [2019]}, {"feature_names": ("2019", "x", "y", "z")}, 'write "2019" in quotes'),
        ("protein_bank", {}, "needs sequences"),
        ("rbf", {"features": np.empty((30, 0)), "sequences": ("AC",) * 30}, "needs features.*protein_bank"),
        ({"_target_": "no_such_module.f"}, {}, "cannot import"),
        ({"_target_": "sklearn.metrics.pairwise.rbf_kernel", "gama": 1}, {}, "'rbf_kernel'.*TypeError.*gama"),
        (
            {"_target_": "sklearn.metrics.euclidean_distances"},
            {},
            "'euclidean_distances' is not positive.*eigenvalue -",
        ),
        ({"_target_": lambda X, Y: Y @ X.T}, {}, r"expected shape \(1, 30\), received \(30, 1\)"),
        ({"_target_": lambda X, Y: X @ (Y + 1).T}, {}, "not symmetric"),
        ({"_target_": lambda X, Y: X @ Y.T * np.nan}, {}, "has NaN"),
        ({"_target_": lambda X, Y: None}, {}, "array of real numbers"),
    ],
)
def test_a_kernel_that_does_not_suit_the_dataset_is_refused(entry, change, message, bound, dataset):
    with pytest.raises(InputError, match=message):
        bound(entry, replace(dataset, **change))


def test_a_function_is_tried_on_features_as_the_sweep_will_scale_them(bound, dataset):
    counts, entry = (
        replace(dataset, features=dataset.features + 2),
        {"_target_": "sklearn.metrics.pairwise.chi2_kernel"},
    )
    assert bound(entry, counts, scaler=None)[0].name == "chi2_kernel"
    with pytest.raises(InputError, match="negative"):
        bound(entry, counts)


def test_files_give_one_kernel_or_a_set(bound, dataset, tmp_path):
    a, b = rbf_kernel(dataset.features), np.eye(30)
    np.save(tmp_path / "one.npy", np.asfortranarray(a))
    np.save(tmp_path / "two.npy", np.stack([a, b]))
    np.savez_compressed(tmp_path / "named.npz", smooth=a, spiky=b.astype(int))
    (one, _), (two, matrices), (named, _) = bound("one.npy"), bound("two.npy"), bound({"path": "named.npz"})
    assert [m.name for m in one.members + two.members + named.members] == ["one", "two_0", "two_1", "smooth", "spiky"]
    assert two.identity() == named.identity()
    assert one.identity() == two.identity()[:1] != two.identity()[1:]
    np.testing.assert_allclose([matrices[m.digest] for m in two.members], [a, b])


@pytest.mark.parametrize("finish", [{}, {"normalize": "variance"}, {"normalize": "cosine", "center": True}], ids=str)
def test_a_matrix_gives_what_its_features_give(finish, bound, dataset, tmp_path):
    np.save(tmp_path / "k.npy", rbf_kernel(dataset.features, gamma=0.5))
    train, test = np.split(np.random.default_rng(0).permutation(30), [22])
    results = []
    for entry in ({"path": "k.npy"}, {"type": "rbf", "kappa": 2}):
        kernels, matrices = bound({**entry, **finish})
        known, new = (Examples(features=dataset.features[i], index=i, matrices=matrices) for i in (train, test))
        fitted = FittedKernels(kernels, known)
        components = fitted.components(0.9)
        results.append([components.transform(new) @ components.train.T, fitted.truncated(0.9).mean_cross(new)])
    np.testing.assert_allclose(*results, atol=1e-10)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((38, 60)), r"expected shape \(30, 30\).*received \(38, 60\)"),
        (np.ones((30, 30, 2)), r"\(p, 30, 30\), received \(30, 30, 2\)"),
        (np.diag([*np.ones(29), -0.01]), "'k' is not positive semidefinite: it has the eigenvalue -0.01,"),
        (np.stack([np.eye(30), -np.eye(30)]), "'k_1' is not positive semidefinite"),
        (with_entry(np.eye(30), np.nan), r"'k' has NaN at \[1, 2\]"),
        (with_entry(np.eye(30), 0.01), r"not symmetric: \[1, 2\] is 0.01 and \[2, 1\] is 0"),
        (np.eye(30, dtype=object), "must hold real numbers, not object"),
        (np.eye(30, dtype=complex), "must hold real numbers"),
    ],
)
def test_a_bad_matrix_is_named_with_its_fault(array, message, bound, tmp_path):
    np.save(tmp_path / "k.npy", array)
    with pytest.raises(InputError, match=message):
        bound("k.npy")


@pytest.mark.parametrize("name", ["k.npy", "k.npz"])
def test_unreadable_files_are_named(name, bound, tmp_path):
    path = tmp_path / name
    with pytest.raises(InputError, match="cannot read"):
        bound(name)
    (np.save if name == "k.npy" else np.savez)(path, np.eye(30))
    for content in (path.read_bytes()[:500], b"1,0\n0,1\n", b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="cannot read"):
            bound(name)


def test_size_is_checked_from_the_header_alone(bound, tmp_path):
    with (tmp_path / "k.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 30, 30)}
        )
    with pytest.raises(TooLargeError, match="reading kernel 'k'"):
        bound("k.npy")


@pytest.mark.parametrize("seed", range(5))
def test_rounding_is_tolerated(seed):
    rng = np.random.default_rng(seed)
    points = np.repeat(rng.normal(size=(100, 2)), 2, axis=0).astype(np.float32) * np.float32(10 ** rng.uniform(-3, 3))
    wide = rbf_kernel(points, gamma=0.01 / points.var())
    for matrix in (points @ points.T, (points @ points.T + 1) ** 3, wide, wide.round(6), np.zeros((200, 200))):
        checked = checked_kernel("k", matrix, 200)
        np.testing.assert_array_equal(checked, checked.T)
        np.testing.assert_allclose(checked, matrix, atol=1e-5 * matrix.max())
