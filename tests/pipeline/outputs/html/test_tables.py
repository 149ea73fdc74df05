import csv
import io
import json
import re

import pytest
from rich.console import Console

from marginbench._outputs.console import print_results
from marginbench._outputs.tables import write_tables
from marginbench._store.columns import COLUMNS
from marginbench.tasks._worker.records import MEASURES


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def printed(results, width):
    console = Console(file=io.StringIO(), width=width)
    print_results(results, console)
    return console.file.getvalue()


def test_the_files_and_their_columns(sweep, edited, tmp_path):
    results = sweep(tmp_path, sizes=(10, 20, 40))
    results = edited(results, build_seconds=results.rows["solve_seconds"])
    write_tables(results)
    rows = read(tmp_path / "results.csv")
    assert list(rows[0]) == [name for name in COLUMNS if name not in MEASURES or MEASURES[name].exported]
    assert not {"trace", "has_model", "collapsed", "row_outcomes"} & set(rows[0])
    assert json.loads(rows[10]["kernel_weights"]) == {"narrow": 0.25, "wide": 0.75}
    assert (len(rows), rows[0]["gap"], rows[-1]["size"]) == (26, "-1e-09", "40")
    assert len(read(tmp_path / "summary.csv")) == 7
    (exponent,) = read(tmp_path / "exponents.csv")
    assert list(exponent)[:7] == ["formulation", "axis", "figure", "fit_figure", "exponent", "ci_low", "ci_high"]
    assert [row["measure"] for row in read(tmp_path / "other_exponents.csv")] == ["fit_seconds", "build_seconds"]
    write_tables(sweep(tmp_path, recorded=0))
    assert {path.name for path in tmp_path.iterdir()} == {"results.csv", "summary.csv"}


@pytest.mark.parametrize("name", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "a\r=1", 'a",=1'])
def test_text_never_becomes_a_formula(sweep, tmp_path, name):
    write_tables(sweep(tmp_path, datasets=(name,), failures={0: {"status": "error", "message": name}}))
    for file, count in (("results.csv", 20), ("summary.csv", 4)):
        rows = read(tmp_path / file)
        assert len(rows) == count
        assert rows[0]["dataset"] == (name.replace("\r", "\n") if name.startswith("a") else f"'{name}")
    assert read(tmp_path / "results.csv")[0]["message"] == rows[0]["dataset"]


def test_a_failed_write_leaves_the_old_table(sweep, tmp_path, monkeypatch):
    def disk_full(*_, **__):
        raise OSError("no space left")

    write_tables(sweep(tmp_path))
    monkeypatch.setattr("pandas.DataFrame.to_csv", disk_full)
    with pytest.raises(OSError, match="no space"):
        write_tables(sweep(tmp_path))
    assert len(read(tmp_path / "results.csv")) == 20
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("width", [80, 120])
def test_the_console_is_compact(sweep, tmp_path, width):
    results = sweep(tmp_path, datasets=("iris", "wine", "glass"), noises=(0, 0.3), sizes=(10, 20, 40))
    lines = printed(results, width).splitlines()
    assert lines[2].split() == ["formulation", "noise", "r_a", "iris", "wine", "glass", "time"]
    assert (lines.index("What to distrust"), lines.index("Best by accuracy")) == (20, 23)
    assert re.fullmatch(r"glass noise=0.3 +mkl_newton +(8[67]\.\d +){2}[678]\.\d +real", lines[31].strip())
    assert "none" in lines[16] and lines[17].split() == ["10", "to", "40"]  # three sizes bound nothing


def test_the_console_marks_partial_means_and_prints_no_markup(sweep, tmp_path):
    failures = {place: {"status": "timeout"} for place in range(6)}
    output = printed(sweep(tmp_path, datasets=("[/red]\x1b[2J",), failures=failures, recorded=15), 100)
    for expected in ("[/red] [2J", "timeout", "[4/5]", "not run", "marks a mean over only"):
        assert expected in output


def test_the_console_caps_a_huge_sweep(sweep, tmp_path):
    output = printed(sweep(tmp_path, noises=[step / 100 for step in range(50)]), 80)
    assert "140 more configurations are in summary.csv" in output


def test_names_stay_whole_at_80_columns_however_many_the_notes(sweep, edited, tmp_path):
    statuses = ("timeout", "error", "crashed", "infeasible", "inaccurate", "out_of_memory")
    failures = {2 * place: {"status": status} for place, status in enumerate(statuses)}
    results = sweep(tmp_path, datasets=(), sizes=range(10, 19), failures=failures)
    results = edited(results, solver="clarabel", fit_seconds=results.rows["solve_seconds"])
    lines = printed(results, 80).splitlines()
    assert lines[4].split()[:2] == ["qcqp_unfolded/clarabel", "examples"]
    assert lines[6].startswith(" 1. under 5 sizes")
    assert "out of memory at size 15" in " ".join(" ".join(lines).split())


def test_the_accuracy_table_splits_only_when_it_must_and_never_folds(sweep, edited, tmp_path):
    results = sweep(tmp_path, datasets=("iris", "wine", "葡萄葡萄葡萄葡萄"))
    results = edited(results, fit_seconds=1.23e-5)
    for width, tables in ((67, 1), (66, 2)):
        output = printed(results, width)
        assert output.count("formulation") == tables
        assert output.count("0.0123 ms") == 4 * tables


def test_a_time_that_a_coarse_clock_read_as_zero_counts_in_the_mean(sweep, edited, tmp_path):
    results = sweep(tmp_path, datasets=("iris", "wine"))
    results = edited(results, fit_seconds=lambda rows: (rows["dataset"] == "iris") * 0.016)
    assert printed(results, 80).count(" 8 ms") == 4
