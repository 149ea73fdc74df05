"""Outputs that another program has open, and a folder whose outputs another command is writing."""

import os
from pathlib import Path

import pytest
from filelock import FileLock

from marginbench._outputs import write
from marginbench._outputs.terminal import Terminal
from marginbench._store.outputs import current_copy, write_output
from marginbench.tasks._common.errors import MarginbenchError


@pytest.fixture
def held(monkeypatch):
    """The names of the files that can be neither replaced nor removed, as on Windows while they are open."""
    names = set()

    def refusing(method):
        def call(*paths, **options):
            if paths[-1].name in names:
                raise PermissionError(13, "Access is denied")
            return method(*paths, **options)

        return call

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, refusing(getattr(Path, name)))
    return names


def test_open_files_cost_no_output(sweep, tmp_path, held, monkeypatch, capsys):
    results = sweep(tmp_path, recorded=1, failures={0: {"status": "error", "message": "no"}})
    monkeypatch.setattr(write, "read_results", lambda _: results)
    (tmp_path / "tables").mkdir()
    (tmp_path / ".report-files").write_text("tables/gone.md")
    replaced = ["results.csv", "report.html", "tables/failures.csv", "tables/accuracy.tex"]
    old = [tmp_path / name for name in (*replaced, "exponents.csv", "tables/gone.md")]
    for path in old:
        path.write_text("old")
        held.add(path.name)

    write.write_outputs(tmp_path, Terminal())
    said = capsys.readouterr().out
    assert all(path.read_text() == "old" and f"{path} is out of date" in said for path in old)
    assert f"The report is {tmp_path / 'report.newer-1.html'}" in said
    assert (tmp_path / "summary.csv").exists()
    newer = [(tmp_path / name.replace(".", ".newer-1.")).read_bytes() for name in replaced]

    held.clear()
    write.write_outputs(tmp_path, Terminal())
    assert [path.read_bytes() for path in old if path.exists()] == newer
    assert not list(tmp_path.rglob("*.newer-*"))
    assert "out of date" not in capsys.readouterr().out


def test_the_copy_may_be_open_too(tmp_path, held, capsys):
    held.add("a[1].csv")
    write_output(tmp_path / "a[1].csv", "first")
    held.add("a[1].newer-1.csv")
    write_output(tmp_path / "a[1].csv", "second")
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["first", "second"]
    assert f"Its new content is in {tmp_path / 'a[1].newer-2.csv'}" in capsys.readouterr().err


def test_a_copy_that_outlives_the_hold_is_not_taken_for_the_latest(tmp_path, held):
    path, copy = tmp_path / "a.csv", tmp_path / "a.newer-1.csv"
    held.add(path.name)
    write_output(path, "first")
    assert current_copy(path) == copy
    os.utime(copy, (0, 0))
    held.symmetric_difference_update({path.name, copy.name})  # the user has closed the one and opened the other
    write_output(path, "second")
    assert (copy.exists(), current_copy(path)) == (True, path)


def test_the_wait_for_another_writer_is_told_and_ends(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(write, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(write, "_WAIT_MINUTES", 0)
    with FileLock(tmp_path / ".outputs.lock"), pytest.raises(MarginbenchError, match="still writing the tables"):
        write.write_outputs(tmp_path, Terminal())
    assert "Waiting for it" in capsys.readouterr().out
