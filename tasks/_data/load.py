"""From a checked entry to its dataset."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from importlib.resources import as_file, files
from itertools import islice
from pathlib import Path

import numpy as np
import sklearn.datasets

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data import limits
from marginbench.tasks._data.assembly import assemble
from marginbench.tasks._data.cells import as_column, is_numeral
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.files import lines_of, read_text
from marginbench.tasks._data.formats.arff import read_arff
from marginbench.tasks._data.formats.binary import read_npz, read_parquet
from marginbench.tasks._data.formats.delimited import read_delimited
from marginbench.tasks._data.formats.excel import read_excel
from marginbench.tasks._data.formats.fasta import read_fasta
from marginbench.tasks._data.formats.libsvm import read_libsvm
from marginbench.tasks._data.roles import LABEL_NAMES
from marginbench.tasks._data.sampling import subsample
from marginbench.tasks._data.spec import DatasetSpec, format_of_name
from marginbench.tasks._data.synthetic import synthetic
from marginbench.tasks._data.table import Table
from marginbench.tasks._data.views import join_views

_LIBSVM_ROW = re.compile(r"[-+0-9.,eE]+\s+(qid|[0-9]+):[^\s:]+(\s+[0-9]+:\S+|\s*#|$)")


def load_dataset(spec: DatasetSpec) -> Dataset:
    """Read and check the data. Of synthetic data, which each repeat draws anew, this is the draw with seed 0."""
    if spec.synthetic is not None:
        return replace(synthetic(**spec.synthetic, seed=0), name=spec.name)
    dataset = _from_files(spec) if spec.shipped is None else _shipped(spec, spec.shipped)
    classes = len(np.unique(dataset.labels[: len(dataset.labels) - dataset.n_test]))
    if classes < 2:
        raise InputError(f"{dataset.source}: every row has the class {dataset.class_names[0]!r}; is label set right?")
    if classes > limits.MAX_CLASSES:
        raise InputError(f"{dataset.source} has {classes:,} classes, and the limit is {limits.MAX_CLASSES:,}")
    dataset = dataset if spec.rows is None else subsample(dataset, spec.rows)
    return dataset if spec.shipped else replace(dataset, notes=(*dataset.notes, *_repeats(dataset)))


def _repeats(dataset: Dataset) -> Iterator[str]:
    """A note on copied rows, as oversampling leaves them, since testing on a training row flatters every model."""
    if not (dataset.sequences or dataset.features.size):
        return
    unit, rows = (
        ("sequences", dataset.sequences) if dataset.sequences else ("rows", map(np.ndarray.tobytes, dataset.features))
    )
    hashes = np.fromiter(map(hash, rows), dtype=np.int64)
    if dataset.n_test:
        if shared := np.isin(hashes[-dataset.n_test :], hashes[: -dataset.n_test]).sum():
            yield f"test {unit} that are also in the training set: {shared:,}"
    elif repeats := len(hashes) - len(np.unique(hashes)):
        yield f"{unit} that repeat an earlier one, and may be both trained on and tested: {repeats:,}"


def _shipped(spec: DatasetSpec, name: str) -> Dataset:
    entry = catalog("datasets")[name]
    if "file" in entry:
        with as_file(files("marginbench.tasks._data") / "bundle" / entry["file"]) as path:
            table = replace(_read_table(path, spec), source=name)
    else:
        bunch = getattr(sklearn.datasets, entry["loader"])()
        columns = map(as_column, (*bunch.data.T, bunch.target_names[bunch.target]))
        table = Table(source=name, names=(*bunch.feature_names, "class"), columns=tuple(columns))
    return replace(assemble(table, None, replace(spec, label="class")), source=entry["credit"], notes=())


def _from_files(spec: DatasetSpec) -> Dataset:
    if spec.view_files:
        return join_views({name: _read_table(path, spec) for name, path in spec.view_files.items()}, spec)
    if all(_is_fasta(path, spec) for path in spec.paths):
        return read_fasta(spec)
    for paths in (spec.paths, spec.test):
        if len(paths) > 1:
            raise InputError(
                f"dataset {spec.name!r} names {len(paths)} files, and not all are FASTA; give one table, "
                "or use views for tables that describe the same rows"
            )
    table = _read_table(spec.paths[0], spec)
    test = _read_table(spec.test[0], spec, table.names) if spec.test else None
    return assemble(table, test, spec)


def _read_table(path: Path, spec: DatasetSpec, known_names: Collection[str] = ()) -> Table:
    named = (*LABEL_NAMES, *known_names, spec.label, spec.groups, *spec.drop)
    expected = {name.casefold() for name in named if isinstance(name, str) and not is_numeral(name)} - {"y"}
    declared = spec.dialect.format or format_of_name(path)
    match declared:
        case "excel":
            return read_excel(path, spec.dialect, expected)
        case "parquet":
            return read_parquet(path, spec)
        case "npz":
            return read_npz(path, spec)
    text = read_text(path, spec.dialect.encoding)
    match declared or _format_of_text(text, path):
        case "arff":
            return read_arff(text, path)
        case "libsvm":
            return read_libsvm(text, path)
        case "fasta":
            raise InputError(f"{path} is a FASTA file, where a table is needed")
    return read_delimited(text, path, spec.dialect, expected)


def _is_fasta(path: Path, spec: DatasetSpec) -> bool:
    declared = spec.dialect.format or format_of_name(path)
    return (declared or _format_of_text(read_text(path, spec.dialect.encoding), path)) == "fasta"


def _format_of_text(text: str, path: Path) -> str:
    """The format of a file whose name does not say, such as ``.txt`` or ``.data``."""
    content = (line.strip() for line in lines_of(text, path))
    first = list(islice((line for line in content if line and line[0] not in "%#;"), 5)) or [""]
    if first[0].lower().startswith("@relation"):
        return "arff"
    if first[0].startswith(">"):
        return "fasta"
    return "libsvm" if any(map(_LIBSVM_ROW.match, first)) else "text"
