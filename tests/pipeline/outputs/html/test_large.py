"""What makes the outputs of a large sweep fit in memory must not change them."""

import io
import pickle
import statistics

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from marginbench._analysis.frames import records
from marginbench._analysis.labels import group_numbers, groups
from marginbench._analysis.profiles import performance_profiles
from marginbench._analysis.summary import summarize
from marginbench._outputs.console import print_results
from marginbench._outputs.html.failures import failure_table
from marginbench._outputs.tables import write_csv, write_tables
from marginbench._store.row_table import RowTable
from marginbench.tasks._families._base.collapse import Collapse


def random_frame(seed, length=40):
    rng = np.random.default_rng(seed)
    choices = {
        "float64": [0.0, -0.0, np.nan, np.inf, 1e-5, 1e-4, 1e15, 1e16, 1e22, 5e-324, 0.1 + 0.2, *rng.normal(size=9)],
        "Int64": [None, 0, -3, 2**53 + 1],
        "boolean": [None, True, False],
        "int64": [0, 7],
        "bool": [True, False],
        "object": [None, "", " ", "a,b", 'say "x"', "two\nlines", "葡萄", "nan", "1.0"],
    }
    return pd.DataFrame(
        {
            kind: pd.Series([values[at] for at in rng.integers(len(values), size=length)], dtype=kind)
            for kind, values in choices.items()
        }
    )


@pytest.mark.parametrize(("seed", "length"), [(0, 0), (1, 7), (2, 200)])
def test_a_csv_file_is_what_pandas_writes(tmp_path, monkeypatch, seed, length):
    monkeypatch.setattr("marginbench._outputs.tables.PART_ROWS", 7)
    write_csv(frame := random_frame(seed, length), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes() == frame.to_csv(index=False, lineterminator="\n").encode()


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_a_table_in_parts_reads_as_one_frame(share):
    frame = random_frame(3)
    table = RowTable(frame[start : start + 9].reset_index(drop=True) for start in range(0, len(frame), 9))
    mask, names = np.random.default_rng(0).random(len(frame)) < share, list(frame)[::-1]
    for read in (table.loc[mask, names], pd.concat(table.parts(names, mask))):
        pd.testing.assert_frame_equal(read, frame.loc[mask, names])
    pd.testing.assert_frame_equal(table.loc[table["boolean"], names], frame.loc[frame["boolean"], names])
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(table)).whole, frame)


def test_lazy_groups_and_records_are_those_of_pandas(monkeypatch):
    monkeypatch.setattr("marginbench._analysis.frames._BLOCK_ROWS", 16)
    frame, names = random_frame(4)[::-1], ["boolean", "bool"]
    assert repr(list(map(dict, records(frame)))) == repr(frame.to_dict("records"))
    for own, (_, plain) in zip(groups(frame, names), frame.groupby(group_numbers(frame, names)), strict=True):
        pd.testing.assert_frame_equal(own, plain)


def test_means_are_those_of_the_rows_with_a_model_to_the_last_digit(sweep, tmp_path):
    results = sweep(tmp_path, datasets="abc", failures={1: {"status": "error"}}, recorded=50)
    names = ["accuracy", "solve_seconds", "objective"]
    plain = results.rows[results.rows["has_model"]].groupby("configuration")[names].agg(statistics.fmean)
    summary = summarize(results).set_index("configuration")
    pd.testing.assert_frame_equal(summary[names], plain.reindex(summary.index), check_exact=True)


def test_the_outputs_are_the_same_from_parts(sweep, tmp_path, monkeypatch):
    changed = {3: {"status": "error", "message": "no"}, 12: {"collapse": Collapse.FUSED.value, "has_model": True}}

    def outputs():
        results, console = sweep(tmp_path, sizes=(10, 20), failures=changed), Console(file=io.StringIO())
        write_tables(results)
        print_results(results, console)
        write_csv(failure_table(results), tmp_path / "failures.csv")
        profiles = [profile.seconds.tolist() for profile in performance_profiles(results.table)]
        return console.file.getvalue(), profiles, {path: path.read_bytes() for path in tmp_path.iterdir()}

    at_once = outputs()
    monkeypatch.setattr("marginbench._store.results.PART_ROWS", 13)
    monkeypatch.delattr(RowTable, "whole")
    assert outputs() == at_once
