"""Outputs that another program has open, and a folder whose outputs another command is writing."""

from pathlib import Path

import pytest
from filelock import FileLock

from marginbench._outputs import write
from marginbench._outputs.terminal import Terminal
from marginbench._store.outputs import writing_output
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


@pytest.mark.slow
def test_open_files_are_named_and_cost_no_other_output(sweep, tmp_path, held, monkeypatch, capsys):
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
    said = capsys.readouterr().err
    assert all(path.read_text() == "old" and f"{path} is out of date" in said for path in old)
    assert (tmp_path / "summary.csv").exists()
    assert not list(tmp_path.rglob("*.tmp"))

    held.clear()
    write.write_outputs(tmp_path, Terminal())
    assert [path.read_text(encoding="utf-8") != "old" for path in old if path.exists()] == [True] * len(replaced)
    assert "out of date" not in capsys.readouterr().err


def test_the_wait_for_another_writer_is_told_and_ends(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(write, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(write, "_WAIT_MINUTES", 0)
    with FileLock(tmp_path / ".outputs.lock"), pytest.raises(MarginbenchError, match="still writing the tables"):
        write.write_outputs(tmp_path, Terminal())
    assert "Waiting for it" in capsys.readouterr().out


def test_a_file_that_cannot_be_made_is_named(tmp_path, capsys):
    with writing_output(tmp_path / "table.md") as temporary:
        raise PermissionError(13, "Permission denied", str(temporary))
    assert f"{tmp_path / 'table.md'} is out of date" in capsys.readouterr().err
