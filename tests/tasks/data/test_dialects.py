"""Random tables, written in each dialect and read back; and damaged ones, which end in a table or an InputError."""

import bz2
import csv
import gzip
import io
import lzma
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats import limits

PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".XZ": lzma.compress}
PLAIN = ["wet", "dry", "grün", "x-1"]
AWKWARD = ["dark blue", "a,b", "it's", '5" pipe', "50%", "a;b"]


@dataclass
class Drawn:
    """Columns of numbers, one of words and the label. None is a missing cell."""

    numbers: np.ndarray
    words: list
    labels: list

    @classmethod
    def of(cls, seed, vocabulary):
        rng = np.random.default_rng(seed)
        rows = rng.integers(4, 12) * 3
        numbers = rng.normal(size=(rows, rng.integers(1, 4))).round(4) * 4.0 ** rng.integers(-3, 4)
        numbers[3:][rng.random((rows - 3, numbers.shape[1])) < 0.1] = np.nan
        words = rng.permutation(np.resize(np.array([*vocabulary, None], dtype=object), rows))
        return cls(numbers, words.tolist(), rng.permutation(np.resize(["ash", "elm", "oak"], rows)).tolist())

    @property
    def names(self):
        return [*(f"v{at}" for at in range(self.numbers.shape[1])), "note", "kind"]

    def per_column(self, number, word, label):
        return [*[number] * self.numbers.shape[1], word, label]

    def rows(self, missing="", spell=str):
        return [
            [
                *(missing if np.isnan(value) else repr(value) for value in row),
                missing if word is None else spell(word),
                label,
            ]
            for row, word, label in zip(self.numbers.tolist(), self.words, self.labels, strict=True)
        ]


def joined(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


def quoted(rows, separator, quoting=csv.QUOTE_MINIMAL):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=quoting).writerows(rows)
    return buffer.getvalue()


def orange(table, number, word, label, role):
    """With the label first, where only its role can tell."""
    lines = [table.names, table.per_column(number, word, label), table.per_column("", "", role), *table.rows("?")]
    return joined([[row[-1], *row[:-1]] for row in lines], "\t")


def arff(table, separator, number="numeric", roles=""):
    def spell(word):
        return "'" + word.replace("'", "\\'") + "'"

    listed = ",".join(map(spell, dict.fromkeys(filter(None, table.words))))
    types = table.per_column(number, f"{{{listed}}}", "{ash, elm, oak}")
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(table.names, types, strict=True))
    return f"@relation r\n{header}{roles}@data\n{joined(table.rows('?', spell), separator)}"


def keel(table):
    return arff(table, ", ", "real[-9.0, 9.0]", f"@inputs {', '.join(table.names[:-1])}\n@outputs kind\n")


# For each: the suffix, the words that it can hold, how it is written, and the keys that it needs.
DIALECTS = {
    "commas": (".csv", [*AWKWARD, '"', "two\nlines"], lambda t: quoted([t.names, *t.rows()], ","), {}),
    "all quoted": (".tsv", [*AWKWARD, "a\tb"], lambda t: quoted([t.names, *t.rows()], "\t", csv.QUOTE_ALL), {}),
    "raw tabs": (".tsv", ['"', '"open', 'shut"', '"a" b', *AWKWARD], lambda t: joined([t.names, *t.rows()], "\t"), {}),
    "raw commas": (".csv", ['"', '"open', "wet"], lambda t: joined([t.names, *t.rows()], ","), {"quotes": False}),
    "runs of tabs": (".txt", PLAIN, lambda t: joined(t.rows("?"), "\t\t "), {"separator": "whitespace"}),
    "units": (".csv", PLAIN, lambda t: joined([t.names, t.per_column("m/s", "-", ""), *t.rows()], ","), {}),
    "own markers": (".csv", ["NA", "null"], lambda t: joined([t.names, *t.rows("-99")], ","), {"missing": [-99.0]}),
    "Orange, short": (".tab", AWKWARD, lambda t: orange(t, "c", "d", "d", "c"), {}),
    "Orange, long": (".tab", PLAIN, lambda t: orange(t, "continuous", "discrete", "ash elm oak", "class"), {}),
    "ARFF": (".arff", [*AWKWARD, "?", "NA"], lambda t: arff(t, ","), {}),
    "ARFF, tabs": (".arff", [*AWKWARD, "?"], lambda t: arff(t, "\t"), {}),
    "ARFF, spaces": (".arff", [*AWKWARD, "NA"], lambda t: arff(t, "  "), {}),
    "KEEL": (".dat", AWKWARD, keel, {}),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_random_table_comes_back_exactly(read, dialect):
    suffix, vocabulary, write, keys = DIALECTS[dialect]
    for seed, (packing, pack) in enumerate(2 * [*PACKERS.items()]):
        table = Drawn.of(seed, vocabulary)
        dataset = read(pack(write(table).encode()), f"t{suffix}{packing}", **keys)
        assert_array_equal(dataset.features[:, :-1], table.numbers)
        categories = dataset.categories[table.numbers.shape[1]]
        assert [None if np.isnan(code) else categories[int(code)] for code in dataset.features[:, -1]] == table.words
        assert ([dataset.class_names[code] for code in dataset.labels], dataset.name) == (table.labels, "t")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_damaged_table_ends_in_a_dataset_or_our_error(read, dialect):
    suffix, vocabulary, write, keys = DIALECTS[dialect]
    rng, content = np.random.default_rng(0), write(Drawn.of(0, vocabulary))
    for _ in range(15):
        start = int(rng.integers(len(content)) * rng.random())
        patch = "".join(rng.choice(list("\n\t\"',{}@#?\\ 1c"), rng.integers(4)))
        with suppress(InputError):
            dataset = read(content[:start] + patch + content[start + rng.choice([0, 1, 9]) :], f"t{suffix}", **keys)
            assert len(dataset.features) == len(dataset.labels) and not np.isinf(dataset.features).any()


@pytest.mark.parametrize("packing", [".gz", ".bz2", ".XZ"])
def test_a_packed_file_is_measured_unpacked(read, monkeypatch, packing):
    content = b"1 1:0.5\n2 2:0.25\n" * 500
    packed = PACKERS[packing](content)
    assert read(packed, f"t.scale{packing}").digest == read(content, "t.libsvm").digest
    with pytest.raises(InputError, match=f"cannot be read as a {packing} file"):
        read(packed[:-9], f"t.scale{packing}")
    monkeypatch.setattr(limits, "MAX_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="unpacked"):
        read(packed, f"t.scale{packing}")
