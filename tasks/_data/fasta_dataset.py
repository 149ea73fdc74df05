"""A dataset of sequences, from a FASTA file for each class."""

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.classes import encode_classes
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.formats import limits
from marginbench.tasks._data.formats.fasta import read_fasta
from marginbench.tasks._data.formats.files import read_text
from marginbench.tasks._data.formats.options import stem
from marginbench.tasks._data.spec import DatasetSpec


def fasta_dataset(spec: DatasetSpec) -> Dataset:
    for key in ("label", "groups", "drop", "keep", "categorical", "dates", "missing", "view_columns"):
        if getattr(spec, key) not in (None, (), {}):
            raise InputError(f"dataset {spec.name!r}: FASTA files have no columns; remove {key.partition('_')[0]}")
    if len({stem(path) for path in spec.paths}) < 2:
        raise InputError(f"{spec.paths[0]}: a FASTA file is one class; give a folder, a glob or a list of two or more")
    sequences: list[str] = []
    classes: list[str] = []
    size = n_test = gaps = 0
    for position, path in enumerate((*spec.paths, *spec.test)):
        text = read_text(path, spec.dialect.encoding)
        size += len(text)
        limits.check_bytes(size, f"dataset {spec.name!r}")
        found = list(read_fasta(text, path))
        sequences += [sequence for sequence, _ in found]
        gaps += sum(count for _, count in found)
        classes += [stem(path)] * len(found)
        n_test += len(found) * (position >= len(spec.paths))
        limits.check_shape(len(sequences), 1, f"dataset {spec.name!r}")
    n_train = len(classes) - n_test
    labels, class_names = encode_classes(classes[:n_train], classes[n_train:], spec)
    notes = [f"the gaps of an alignment are no residues, and are left out: {gaps:,}"] if gaps else []
    return Dataset(
        name=spec.name,
        features=np.empty((len(sequences), 0)),
        labels=labels,
        class_names=class_names,
        feature_names=(),
        n_test=n_test,
        sequences=tuple(sequences),
        source=str(spec.paths[0].parent),
        notes=("each file's name is the class of its sequences", *notes),
    )
