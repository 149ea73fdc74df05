"""Building a dataset whose features stay sparse, from a LIBSVM file's table and the test file's if there is one."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.assembly import NO_FEATURES_NOTE, assemble
from marginbench.tasks._data.dataset import ColumnUse, Dataset, Role
from marginbench.tasks._data.formats.table import DataTable
from marginbench.tasks._data.rounding import without_rounding_noise
from marginbench.tasks._data.spec import DatasetSpec


def sparse_dataset(table: DataTable, test: DataTable | None, spec: DatasetSpec) -> Dataset:
    """It has the features that the same files would give as dense ones, but for any that look like row ids."""
    parts = [table] if test is None else [table, test]
    _refuse_column_keys(spec, table)
    matrices = [_checked_features(part) for part in parts]
    first, width = (0 if 0 in matrices[0].indices else 1), matrices[0].shape[1]
    extra = np.setdiff1d(matrices[-1].indices, np.arange(first, width))
    for matrix in matrices:
        matrix.resize(matrix.shape[0], width)
    features = sparse.vstack(matrices, format="csr")[:, first:]
    labelled = assemble(table, test, replace(spec, keep=()))  # every column is kept
    features = features[slice(len(labelled.labels)) if labelled.sampled_from is None else labelled.sampled_from]
    features.eliminate_zeros()
    notes = [note for note in labelled.notes if note != NO_FEATURES_NOTE]
    notes.append(f"the features stay sparse, with {features.nnz:,} values that are not zero")
    if len(extra):
        notes.append(f"test file: {len(extra):,} columns that the training file lacks are left out")
    names = tuple(map(str, range(first, width)))
    columns = (*(ColumnUse(name=name, role=Role.FEATURE) for name in names), *labelled.columns)
    dataset = replace(labelled, features=features, feature_names=names, columns=columns, notes=tuple(notes))
    return without_rounding_noise(dataset, keep=set(map(str, spec.keep)))


def _refuse_column_keys(spec: DatasetSpec, table: DataTable) -> None:
    other_label = spec.label not in (None, "label", -1)
    given = {"label": other_label, "groups": spec.groups is not None, "views": spec.view_columns, "drop": spec.drop}
    given |= {"dates": spec.dates, "missing": spec.missing}
    given["categorical"] = [column for column in spec.categorical if column not in ("label", -1)]
    if keys := [key for key, value in given.items() if value]:
        raise InputError(f"{table.source} stays sparse, and {keys[0]} needs dense columns; leave that key out")


def _checked_features(table: DataTable) -> sparse.csr_array:
    if (features := table.sparse_features) is None:
        raise InputError(f"{table.source} must be a LIBSVM file, since the training file's features stay sparse")
    if not (finite := np.isfinite(features.data)).all():
        at = int(finite.argmin())
        row = int(np.searchsorted(features.indptr, at, side="right")) - 1
        raise InputError(
            f"{table.place(row)}, index {features.indices[at]}: the value is {features.data[at]}, and sparse features "
            "must be finite; filling in missing values needs dense rows"
        )
    return features
