"""Loading the dataset that a checked entry describes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib.resources import as_file, files
from pathlib import Path

import numpy as np

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.answers import settled
from marginbench.tasks._data.assembly import assemble
from marginbench.tasks._data.copies import with_copies
from marginbench.tasks._data.dataset import Dataset, Role
from marginbench.tasks._data.fasta_dataset import fasta_dataset
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.dispatch import is_fasta, read_table
from marginbench.tasks._data.formats.options import ColumnHints
from marginbench.tasks._data.formats.table import DataTable
from marginbench.tasks._data.function_dataset import function_dataset
from marginbench.tasks._data.sampling import subsample
from marginbench.tasks._data.sparse_dataset import sparse_dataset
from marginbench.tasks._data.spec import DatasetSpec
from marginbench.tasks._data.synthetic import synthetic
from marginbench.tasks._data.views import join_views


def load_dataset(spec: DatasetSpec) -> Dataset:
    """Read and check the data. Synthetic data is drawn anew for each repeat; here it is drawn with seed 0."""
    if spec.synthetic is not None:
        return replace(synthetic(**spec.synthetic, seed=0), name=spec.name)
    # A function is called once, however often its result is read for doubts.
    return settled(spec, partial(_read, call=cache(spec.function.call) if spec.function else None))


def _read(spec: DatasetSpec, call: Callable[[], object] | None) -> Dataset:
    if spec.function is not None and call is not None:
        dataset = function_dataset(spec, spec.function, call)
        what, advice = f"dataset {spec.name!r}", "a sweep needs two classes"
    else:
        dataset = _from_files(spec) if spec.shipped is None else _shipped(spec, spec.shipped)
        what, advice = dataset.source, "is label set right?"
    classes = len(np.unique(dataset.labels[: len(dataset.labels) - dataset.n_test]))
    if classes < 2:
        raise InputError(f"{what}: every row has the class {dataset.class_names[0]!r}; {advice}")
    if classes > limits.MAX_CLASSES:
        raise InputError(f"{what} has {classes:,} classes, and the limit is {limits.MAX_CLASSES:,}")
    dataset = dataset if spec.rows is None else subsample(dataset, spec.rows)
    return with_copies(dataset, spec)


def _shipped(spec: DatasetSpec, name: str) -> Dataset:
    with as_file(files("marginbench.tasks._data") / "bundle" / f"{name}.csv.gz") as path:
        table = replace(_read_table(path, spec), source=name)
    dataset = assemble(table, None, replace(spec, label="class", spelling="exact"))
    uses = tuple(replace(use, remark="") if use.role is not Role.LEFT_OUT else use for use in dataset.columns)
    return replace(dataset, source=catalog("datasets")[name]["credit"], columns=uses, notes=())


def _from_files(spec: DatasetSpec) -> Dataset:
    if spec.view_files:
        if spec.dialect.sparse:
            raise InputError(f"dataset {spec.name!r}: views need dense columns, so leave out sparse")
        dense = _with_sparse(spec, False)
        return join_views({name: _read_table(path, dense) for name, path in spec.view_files.items()}, spec)
    if all(is_fasta(path, spec.dialect) for path in spec.paths):
        return fasta_dataset(spec)
    for paths in (spec.paths, spec.test):
        if len(paths) > 1:
            raise InputError(
                f"dataset {spec.name!r} names {len(paths)} files, and not all are FASTA; give one table, "
                "or use views for tables that describe the same rows"
            )
    table = _read_table(spec.paths[0], spec)
    if table.holds_kernel and spec.test:
        raise InputError(
            f"{table.source} holds a precomputed kernel, whose test file lacks the values among the test rows. Save "
            "the kernel over all rows as an NPY file for kernels, and give files of labels as path and test"
        )
    is_sparse = table.sparse_features is not None
    if spec.dialect.sparse and not (is_sparse or table.holds_kernel):
        raise InputError(f"dataset {spec.name!r}: sparse is only for LIBSVM files, and {table.source} is not one")
    if not spec.test:
        return sparse_dataset(table, None, spec) if is_sparse else assemble(table, None, spec)
    test = _read_table(spec.test[0], _with_sparse(spec, True) if is_sparse else spec, table.names)
    if table.sparse and test.sparse_features is None and spec.dialect.sparse is None:
        too_many = (len(table) + len(test)) * (len(table.names) - 1) > limits.MAX_CELLS
    else:
        too_many = not is_sparse and test.sparse_features is not None
    if too_many:  # with the test file, the features no longer fit as dense ones
        return _from_files(_with_sparse(spec, True))
    return (sparse_dataset if is_sparse else assemble)(table, test, spec)


def _with_sparse(spec: DatasetSpec, stays_sparse: bool) -> DatasetSpec:
    return replace(spec, dialect=replace(spec.dialect, sparse=stays_sparse))


def _read_table(path: Path, spec: DatasetSpec, known_names: Collection[str] = ()) -> DataTable:
    markers = sum(spec.missing.values(), ()) if isinstance(spec.missing, Mapping) else spec.missing or ()
    hints = ColumnHints(label=spec.label, groups=spec.groups, drop=spec.drop, markers=markers)
    return read_table(path, spec.dialect, hints, known_names)
