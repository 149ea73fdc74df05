"""Sequences, with a FASTA file for each class. Their headers often give the class away, so they are never read."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data import limits
from marginbench.tasks._data.cells import number_words
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.files import lines_of, read_text
from marginbench.tasks._data.spec import DatasetSpec, stem

_NOT_A_RESIDUE = re.compile(r"[^A-Za-z*.\s-]")


def read_fasta(spec: DatasetSpec) -> Dataset:
    for key in ("label", "groups", "drop", "keep", "categorical", "view_columns"):
        if getattr(spec, key) not in (None, (), {}):
            raise InputError(f"dataset {spec.name!r}: FASTA files have no columns; remove {key.partition('_')[0]}")
    if len({stem(path) for path in spec.paths}) < 2:
        raise InputError(f"{spec.paths[0]}: a FASTA file is one class; give a folder, a glob or a list of two or more")
    sequences: list[str] = []
    classes: list[str] = []
    size = n_test = 0
    for position, path in enumerate((*spec.paths, *spec.test)):
        text = read_text(path, spec.dialect.encoding)
        size += len(text)
        limits.check_bytes(size, f"dataset {spec.name!r}")
        found = list(_sequences(text, path))
        sequences += found
        classes += [stem(path)] * len(found)
        n_test += len(found) * (position >= len(spec.paths))
        limits.check_shape(len(sequences), 1, f"dataset {spec.name!r}")
    labels, class_names = number_words(classes)
    return Dataset(
        name=spec.name,
        features=np.empty((len(sequences), 0)),
        labels=labels.astype(np.intp),
        class_names=class_names,
        feature_names=(),
        n_test=n_test,
        sequences=tuple(sequences),
        source=str(spec.paths[0].parent),
        notes=("each file's name is the class of its sequences",),
    )


def _sequences(text: str, path: Path) -> Iterator[str]:
    opened = 0
    parts: list[str] = []
    for number, line in enumerate(lines_of(text, path), 1):
        if (content := line.strip()).startswith(">"):
            if opened:
                yield _joined(parts, path, opened)
            opened, parts = number, []
        elif content and not content.startswith((";", "#")):
            if not opened:
                raise InputError(f"{path}, line {number}: expected a FASTA header, which starts with '>'")
            if stray := _NOT_A_RESIDUE.search(line):
                raise InputError(f"{path}, line {number}, column {stray.start() + 1}: {stray[0]!r} is not a residue")
            parts += content.split()
    if not opened:
        raise InputError(f"{path} holds no sequences")
    yield _joined(parts, path, opened)


def _joined(parts: list[str], path: Path, line: int) -> str:
    if not (sequence := "".join(parts).upper().rstrip("*")):
        raise InputError(f"{path}, line {line}: no sequence follows this header")
    return sequence
