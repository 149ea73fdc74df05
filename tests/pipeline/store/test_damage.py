"""A damaged ledger: what each command says, what a repair saves, and what is not taken for damage."""

import errno
import os
import random
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import pytest

from marginbench._store.folder import locked
from marginbench._store.ledger import DamagedLedgerError, Ledger, read_results, repair_if_damaged
from marginbench._store.schema import SCHEMA, dump
from marginbench.tasks._common.errors import InputError

PAGE = 4096
SHOWN = "52af4b9b1c10b4a6f8b1"  # a robust_ipm fold of ledger_format_1.sql
WEIGHTED = "a71e30332228802bc21f"  # a fold of mkl_newton, on seven kernels
INNER = "d42c46a5734120343d15"  # an inner fold, which no table shows


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def latest(folder):
    with closing(Ledger(folder)) as ledger:
        return dict(ledger.latest())


def repaired(folder):
    """What a repair says, or nothing if there was none."""
    said = []
    repair_if_damaged(folder, said.append)
    return "".join(said)


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def zero_root(path, name):
    ((page,),) = execute(path, "SELECT rootpage FROM sqlite_master WHERE name = ?", name)
    overwrite(path, (page - 1) * PAGE, bytes(PAGE))


@pytest.fixture
def path(tmp_path):
    """The ledger of 12 results in ledger_format_1.sql, laid out in its file as a run lays it out."""
    (folder := tmp_path / "out").mkdir()
    Ledger(folder, create=True).close()
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(Path(__file__).with_name("ledger_format_1.sql").read_text())
        db.execute("ATTACH ? AS new", (str(folder / "ledger.sqlite"),))
        tables = [name for name, statement in SCHEMA.items() if statement.startswith("CREATE TABLE")]
        db.executescript("".join(f"DELETE FROM new.{t}; INSERT INTO new.{t} SELECT * FROM main.{t};" for t in tables))
    return folder / "ledger.sqlite"


def grow(path, count):
    """Add copies of the real records, each marked with its own key. Every 20th is longer than a page."""
    records = list(latest(path.parent).values())
    keys = [random.Random(number).randbytes(10).hex() for number in range(count)]
    with closing(Ledger(path.parent)) as ledger:
        ledger.record(
            (key, {**records[number % len(records)], "message": key * (1 if number % 20 else 300)})
            for number, key in enumerate(keys)
        )
    return latest(path.parent)


def test_run_repairs_and_solves_only_what_was_lost(lab, running):
    sweep = lab.sweep(formulations=[lab.counting()], folds=10, repeats=4, cluster=running)
    lab("run", sweep)
    path, before = lab.folder / "out/ledger.sqlite", lab.table()[["key", "accuracy"]]

    execute(path, "UPDATE results SET record = '{' WHERE id = 7")
    for command in (("plan", sweep), ("compare", "out", "out")):
        ran = lab(*command)
        assert (ran.status, "`marginbench report out`" in ran.err.replace(f"{lab.folder}{os.sep}", "")) == (2, True)
    ran = lab("run", sweep)
    assert (ran.status, len(lab.fits())) == (0, 41)
    assert "Results saved: 39. Results lost: 1." in ran.out + ran.err

    os.truncate(path, path.stat().st_size - 2 * PAGE)
    second = path.read_bytes()
    for command in (("rerun", "out", before["key"][0]), ("ui", "out"), ("plan", sweep)):
        assert "is damaged" in lab(*command).err
    ran = lab("run", sweep)
    lost = int(re.search(r"Results lost: (\d+)\.", ran.out + ran.err)[1])
    assert 0 < lost == len(lab.fits()) - 41 == 40 - second.count(b'"finished":')
    pd.testing.assert_frame_equal(lab.table()[["key", "accuracy"]], before)
    copies = [lab.folder / f"out/damaged/{number}/ledger.sqlite.damaged" for number in (1, 2)]
    assert execute(copies[0], "SELECT record FROM results WHERE id = 7") == [("{",)]
    assert copies[1].read_bytes() == second
    assert len(lab.table(output="out/damaged/1")) == 40


@pytest.mark.parametrize(
    ("key", "change"),
    [
        (SHOWN, "'{\"status\":'"),
        (SHOWN, "replace(record, 'node1', CAST(x'ff' AS TEXT))"),
        (SHOWN, "CAST(record AS BLOB)"),
        (SHOWN, "'[1]'"),
        (SHOWN, "'{}'"),
        (SHOWN, "json_set(record, '$.status', 'solvex')"),
        (SHOWN, "json_set(record, '$.accuracy', 'high')"),
        (SHOWN, "json_set(record, '$.iterations', 1.5)"),
        (SHOWN, "json_set(record, '$.iterations', 1e30)"),
        (SHOWN, "json_set(record, '$.host', 3)"),
        (SHOWN, "json_set(record, '$.finished', 'noon')"),
        (SHOWN, "json_set(record, '$.confusion', json('[[0,1]]'))"),
        (SHOWN, "json_set(record, '$.trace', json('[[0,1],[2]]'))"),
        (WEIGHTED, "json_remove(record, '$.kernel_weights[0]')"),
        (WEIGHTED, "json_set(record, '$.kernel_weights[0]', 'x')"),
        (INNER, "'x'"),
    ],
)
def test_one_bad_record_costs_one_result(path, key, change):
    expected = latest(path.parent)
    del expected[key]
    execute(path, f"UPDATE results SET record = {change} WHERE key = ?", key)
    damaged = path.read_bytes()
    for read in (latest, read_results)[: 1 if key == INNER else 2]:
        with pytest.raises(DamagedLedgerError):
            read(path.parent)
    assert path.read_bytes() == damaged
    assert "Results saved: 11. Results lost: 1." in repaired(path.parent)
    assert (latest(path.parent), repaired(path.parent)) == (expected, "")
    assert (path.parent / "damaged/1/ledger.sqlite.damaged").read_bytes() == damaged


@pytest.mark.parametrize(
    ("statement", "rows", "said"),
    [
        ("UPDATE sweep SET id = 'x'", 4, "id is lost"),
        ("DELETE FROM sweep", 4, "id is lost"),
        ("UPDATE runs SET config = replace(config, 'tracking', 'trucking')", 4, "no config to name"),
        ("UPDATE runs SET yaml = '['", 4, "what was planned is lost"),
        ("UPDATE runs SET environment = '3'", 4, "what was planned is lost"),
        ("UPDATE datasets SET description = '{}'", 4, "what was planned is lost"),
        ("UPDATE configurations SET labels = json_set(labels, '$.noise', 'x') WHERE rowid = 1", 2, "was planned"),
        ("UPDATE configurations SET kernel_names = '' WHERE rowid = 1", 2, "was planned"),
        ("UPDATE configurations SET entries = '[]' WHERE rowid = 1", 2, "was planned"),
        ("UPDATE cells SET selected = '{' WHERE selected NOT NULL", 2, "was planned"),
        (f"UPDATE cells SET fold = 7 WHERE key = '{SHOWN}'", 2, "was planned"),
        ("DROP TABLE cells", 0, "was planned"),
        ("DROP INDEX results_by_key", 4, "Results lost: 0."),
        ("PRAGMA user_version = 0", 4, "Results lost: 0."),
    ],
)
def test_damage_in_another_table_costs_no_result(lab, path, statement, rows, said):
    expected = latest(path.parent)
    execute(path, statement)
    assert "is damaged" in lab("compare", "out", "out").err
    ran = lab("report", "out")
    assert (ran.status, said in ran.out, len(lab.table())) == (0, True, rows), ran
    assert latest(path.parent) == expected


@pytest.mark.parametrize("part", ["header", "write version", "first page", "results", "results_by_key", "cells"])
def test_rows_are_saved_without_the_pages_that_lead_to_them(path, part):
    expected = grow(path, 60)
    if part in SCHEMA:
        zero_root(path, part)
    else:
        overwrite(path, *{"header": (0, b"?" * 100), "write version": (18, b"?"), "first page": (0, bytes(PAGE))}[part])
    assert "Results saved: 72. Results lost: 0." in repaired(path.parent)
    assert latest(path.parent) == expected
    assert len(read_results(path.parent).rows) == (0 if part == "cells" else 4)


def test_a_long_ledger_that_is_cut_keeps_every_whole_record(path):
    """Its tree has three levels, and the cut takes the whole of the middle one."""
    expected = {key: record for key, record in grow(path, 2500).items() if len(dump(record)) < PAGE / 2}
    os.truncate(path, 100 * PAGE + 1000)
    left = path.read_bytes()
    whole = {key: record for key, record in expected.items() if (key + dump(record)).encode() in left}
    assert "the full list of them is damaged too" in repaired(path.parent)
    assert len(whole) > 150
    assert whole.items() <= latest(path.parent).items()


@pytest.mark.parametrize("length", [0, 7, 100, PAGE])
def test_a_ledger_with_nothing_left_is_begun_again_and_the_loss_is_told(path, length):
    os.truncate(path, length)
    assert "Results saved: 0. Results lost: unknown" in repaired(path.parent)
    assert latest(path.parent) == {}


def test_an_index_that_names_the_wrong_row_gives_no_key_another_record(path):
    expected, content = latest(path.parent), path.read_bytes()
    overwrite(path, content.index(SHOWN.encode() + bytes([11]), 9 * PAGE) + len(SHOWN), bytes([9]))
    assert SHOWN not in set(read_results(path.parent, configurations=["8c00bbdafc06cb4b65cc"]).rows["key"])
    with pytest.raises(DamagedLedgerError):
        read_results(path.parent)
    assert "Results saved: 12." in repaired(path.parent)
    assert latest(path.parent) == expected


@pytest.mark.parametrize("gone", ["record", "page", "page and index"])
def test_a_lost_record_does_not_silently_bring_back_the_one_before(path, gone):
    with closing(Ledger(path.parent)) as ledger:
        ledger.record([("twice", {"status": "timeout"})])
        grow(path, 12)
        ledger.record([("twice", {"status": "solved", "message": "second" * 600})])
    start = path.read_bytes().index(b"secondsecond")
    overwrite(path, *((start, b'"') if gone == "record" else (start // PAGE * PAGE, bytes(PAGE))))
    if gone == "page and index":
        zero_root(path, "results_by_key")
        assert "failures that a lost result may have replaced: 1." in repaired(path.parent)
    else:
        assert "Results saved: 24. Results lost: 1." in repaired(path.parent)
        assert "twice" not in latest(path.parent)


def test_a_run_corrects_a_damaged_label_or_key(lab, running):
    sweep = lab.sweep(formulations=[lab.counting()], cluster=running)
    lab("run", sweep)
    before = lab.table()
    execute(lab.folder / "out/ledger.sqlite", "UPDATE cells SET key = 'f00d' WHERE fold = 1")
    execute(lab.folder / "out/ledger.sqlite", "UPDATE configurations SET labels = json_set(labels, '$.noise', 7)")
    assert "(0 run now)" in lab("run", sweep).out
    pd.testing.assert_frame_equal(lab.table(), before)


@pytest.mark.parametrize("seed", range(3))
def test_any_cut_or_overwrite_keeps_the_untouched_results_and_invents_none(path, tmp_path, seed):
    expected, rng = grow(path, 40), random.Random(seed)
    sound, rows = path.read_bytes(), read_results(path.parent).rows.set_index("key")
    starts = {key: sound.find((key + dump(record)).encode()) for key, record in expected.items()}
    for trial in range(8):
        content, start = bytearray(sound), rng.randrange(rng.choice([100, 10 * PAGE, len(sound), len(sound)]))
        end = min(start + rng.choice([8, 300, PAGE, 3 * PAGE]), len(sound))
        match rng.choice(["cut", "zeros", "noise", "another page"]):
            case "cut":
                del content[start:]
                end = len(sound)
            case "zeros":
                content[start:end] = bytes(end - start)
            case "noise":
                content[start:end] = rng.randbytes(end - start)
            case "another page":
                start, source = start // PAGE * PAGE, rng.randrange(len(sound) // PAGE) * PAGE
                end = start + PAGE
                content[start:end] = sound[source : source + PAGE]
        (folder := tmp_path / str(trial)).mkdir()
        (folder / path.name).write_bytes(content)
        with suppress(InputError):
            assert latest(folder) == expected, trial  # a reader refuses, or gets everything
        said, saved = repaired(folder), latest(folder)
        assert saved.items() <= expected.items(), trial
        touched = range(start // PAGE, (end - 1) // PAGE + 1)
        assert {key for key, at in starts.items() if at >= 0 and at // PAGE not in touched} <= saved.keys(), trial
        if len(saved) < len(expected):
            exact, least = re.search(r"Results lost: (?:(\d+)\.|at least (\d+)|unknown)", said).groups()
            lost = len(expected) - len(saved)
            assert int(exact) == lost if exact else int(least or 0) <= lost, (trial, said)
        shown = read_results(folder).rows.set_index("key")
        assert shown["accuracy"].to_dict().items() <= rows["accuracy"].to_dict().items()
        assert repaired(folder) == ""


def test_a_busy_ledger_is_not_damaged(path, monkeypatch):
    monkeypatch.setattr("marginbench._store.connection.BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match="database is locked"):
            repaired(path.parent)
    assert list(path.parent.iterdir()) == [path]


def test_a_transaction_that_was_killed_is_rolled_back_and_not_repaired(path, tmp_path):
    expected = grow(path, 100)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA cache_size = 1")
        db.execute("UPDATE results SET record = 'half written'")
        killed = shutil.copytree(path.parent, tmp_path / "killed")
    assert b"half written" in (killed / path.name).read_bytes()
    assert (repaired(killed), latest(killed)) == ("", expected)


def test_a_damaged_ledger_of_a_newer_format_or_another_database_is_left_alone(path):
    execute(path, "PRAGMA user_version = 2")
    os.truncate(path, 12 * PAGE)
    (other := path.parent.with_name("other")).mkdir()
    execute(other / path.name, "CREATE TABLE accounts (owner)")
    for folder, refusal in ((path.parent, "has format 2"), (other, "move it away")):
        before = (folder / path.name).read_bytes()
        with pytest.raises(InputError, match=refusal):
            repaired(folder)
        assert [file.read_bytes() for file in folder.iterdir()] == [before]


@pytest.mark.parametrize("step", ["shutil.copyfile", "os.fsync", "pathlib.Path.rename", "pathlib.Path.replace"])
def test_a_repair_that_fails_changes_nothing_and_can_be_made_later(path, monkeypatch, step):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    zero_root(path, "results")
    damaged = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"cannot be repaired now.*No space left"):
        patch.setattr(step, full)
        repaired(path.parent)
    assert path.read_bytes() == damaged
    for leftover in (".repair", "damaged/.draft"):  # as a kill leaves them
        (path.parent / leftover).mkdir(parents=True)
        (path.parent / leftover / path.name).write_text("half")
    assert "Results saved: 12." in repaired(path.parent)
    assert not list(path.parent.rglob(".*"))


def test_report_does_not_repair_beside_a_driver(lab, path):
    zero_root(path, "results")
    with locked(path.parent):
        ran = lab("report", "out")
    assert (ran.status, "is damaged" in ran.err, (path.parent / "damaged").exists()) == (2, True, False)
