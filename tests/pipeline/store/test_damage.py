"""Damage to a ledger gives a clear message and never a wrong number, and a repair keeps all that is sound."""

import os
import random
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from marginbench._store import connection, upkeep
from marginbench._store import ledger as ledger_module
from marginbench._store.connection import DamagedLedgerError, LedgerError
from marginbench._store.folder import locked
from marginbench._store.ledger import Ledger, read_results
from marginbench._store.schema import BACKUP, FILE
from marginbench._store.upkeep import make_sound
from marginbench.tasks._common.errors import InputError, MarginbenchError

SHOWN = "52af4b9b1c10b4a6f8b1"  # a robust_ipm fold of ledger_format_1.sql
PAGE = 4096


@pytest.fixture
def folder(old_folder):
    """The real sweep in today's format, with its backup."""
    make_sound(old_folder, print)
    return old_folder


def execute(folder, statement, *values):
    with closing(sqlite3.connect(folder / FILE)) as db, db:
        return db.execute(statement, values).fetchall()


def latest(folder):
    with closing(Ledger(folder)) as ledger:
        return dict(ledger.latest())


def everything(folder):
    with closing(Ledger(folder)) as ledger:
        results, records = ledger.results(), dict(ledger.latest())
    tables = results.rows.to_dict("split"), results.configurations.to_dict("split")
    return repr((tables, records, results.sweep_id, results.config, results.datasets, results.candidates))


def add_since_backup(folder, records):
    """Record as a driver does that is then killed."""
    backup = (folder / BACKUP).read_bytes()
    with closing(Ledger(folder, create=True)) as ledger:
        ledger.record(records.items())
    (folder / BACKUP).write_bytes(backup)


def repair(folder):
    said = []
    make_sound(folder, said.append)
    return "".join(said)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_flipped_bit_gives_the_right_table_or_a_message_and_the_repair_gives_the_right_table(folder, seed):
    sound, content, rng = everything(folder), (folder / FILE).read_bytes(), random.Random(seed)
    used = [place for place, byte in enumerate(content) if byte]
    page_headers = [page + offset for page in range(0, len(content), PAGE) for offset in range(24)]
    refused = 0
    for place in [*rng.sample(used, 10), *rng.sample(page_headers, 6), *rng.sample(range(112), 2)]:
        flipped = bytearray(content)
        flipped[place] ^= 1 << rng.randrange(8)
        (folder / FILE).write_bytes(flipped)
        try:
            assert everything(folder) == sound, place
        except MarginbenchError:
            refused += 1
            assert "It is now repaired" in repair(folder), place
            assert everything(folder) == sound, place
    assert refused >= 5


@pytest.mark.slow
def test_run_repairs_and_solves_only_what_was_lost(lab, running):
    sweep, folder = lab.sweep(formulations=[lab.counting()], folds=3, cluster=running), lab.folder / "out"
    assert lab("run", sweep).status == 0
    before = lab.table()[["key", "accuracy"]]
    for backup, solved in ((True, 0), (False, 1)):
        if not backup:
            (folder / BACKUP).unlink()
        execute(folder, "UPDATE results SET record = json_set(record, '$.accuracy', 0.12) WHERE id = 2")
        for command in (["status", "out"], ["plan", sweep], ["compare", "out", "out"]):
            ran = lab(*command)
            assert (ran.status, "fails its checksum. `marginbench report" in ran.err) == (2, True)
        ran = lab("run", sweep)
        assert (f"without a result: {solved}." in ran.out, f"({solved} run now)" in ran.out) == (True, True)
        pd.testing.assert_frame_equal(lab.table()[before.columns], before)
    kept = {path.name for path in (folder / "damaged/2").iterdir()}
    assert kept == {"ledger.sqlite.damaged", "repair.txt", "results.csv"}


def test_a_damaged_index_costs_no_result(folder):
    sound, content = everything(folder), (folder / FILE).read_bytes()
    ((page,),) = execute(folder, "SELECT rootpage FROM sqlite_master WHERE name = 'results_by_key'")
    place = content.index(SHOWN.encode(), (page - 1) * PAGE) + len(SHOWN)  # of the record's id
    (folder / FILE).write_bytes(content[:place] + b"\x55" + content[place + 1 :])
    assert ("It is now repaired" in repair(folder), everything(folder)) == (True, sound)


@pytest.mark.parametrize("number", [0, 1, 3, 258])
def test_a_damaged_format_number_is_harmless_in_both_formats(old_folder, number):
    sound = everything(old_folder)
    for _ in ("before the conversion", "after it"):
        execute(old_folder, f"PRAGMA user_version = {number}")
        assert everything(old_folder) == sound
        assert ("repaired" in repair(old_folder), everything(old_folder)) == (False, sound)


def test_the_backup_of_another_sweep_is_no_part_of_a_repair(folder, tmp_path):
    with closing(Ledger(other := tmp_path / "other", create=True)) as ledger:
        ledger.record([("lost", {"status": "error"}), ("kept", {"status": "error"})])
    shutil.copyfile(other / FILE, folder / FILE)
    execute(folder, "UPDATE results SET record = '{' WHERE key = 'lost'")
    assert ("It is now repaired" in repair(folder), list(latest(folder))) == (True, ["kept"])


@pytest.mark.parametrize("seed", range(6))
def test_a_cut_or_overwrite_keeps_the_backup_and_most_later_results_and_invents_none(folder, seed):
    rng, backed_up = random.Random(seed), latest(folder)
    later = {f"key{number:04}": {"status": "error", "message": "x" * 900} for number in range(400)}
    add_since_backup(folder, later)
    size = (folder / FILE).stat().st_size
    with (folder / FILE).open("r+b") as file:
        file.seek(rng.randrange(size * 3 // 4, size - 3 * PAGE))
        file.truncate() if seed % 2 else file.write(rng.randbytes(2 * PAGE))
    assert "It is now repaired" in repair(folder)
    assert backed_up.items() <= latest(folder).items() < (backed_up | later).items()
    assert len(latest(folder)) > (250 if seed % 2 else 380)
    assert len(read_results(folder).rows) == 4


@pytest.mark.parametrize("content", [b"", b"no ledger" * 999])
def test_a_ledger_with_nothing_left_comes_back_from_the_backup_or_is_left_alone(folder, content):
    sound = everything(folder)
    (folder / FILE).write_bytes(content)
    assert "is the backup's" in repair(folder)
    assert everything(folder) == sound
    (folder / FILE).write_bytes(content), (folder / BACKUP).unlink()
    with pytest.raises(InputError, match="left unchanged"):
        repair(folder)
    assert (folder / FILE).read_bytes() == content


def test_without_a_backup_a_damaged_plan_leaves_the_tables_whole_and_costs_no_result(folder):
    before, sweep_id = latest(folder), read_results(folder).sweep_id
    (folder / BACKUP).unlink()
    execute(folder, "UPDATE cells SET fold = 7 WHERE key = ?", SHOWN)
    assert "what was planned is lost" in repair(folder)
    assert (latest(folder), len(read_results(folder).rows), read_results(folder).sweep_id) == (before, 0, sweep_id)


def test_a_backup_is_renewed_during_a_run_and_never_by_a_damaged_copy(folder, monkeypatch):
    monkeypatch.setattr(ledger_module, "_LEAST_BACKUP_SECONDS", 0)
    said = []
    with closing(Ledger(folder, create=True, say=said.append)) as ledger:
        ledger.record([("first-key", {"status": "error"})])
        assert b"first-key" in (backup := (folder / BACKUP).read_bytes())
        execute(folder, "UPDATE results SET record = '{}' WHERE key = ?", SHOWN)
        ledger.record([("second-key", {"status": "error"})])
    assert ((folder / BACKUP).read_bytes(), "backup was not renewed" in said[0]) == (backup, True)
    repair(folder)
    assert latest(folder).keys() > {"first-key", "second-key", SHOWN}


def test_a_backup_without_its_ledger_is_not_overwritten(folder):
    (folder / FILE).unlink()
    with pytest.raises(InputError, match="Rename it"):
        Ledger(folder, create=True)


@pytest.mark.parametrize("step", ["insert", "copy_durably", "_restore"])
def test_a_repair_that_is_stopped_can_be_made_later(folder, monkeypatch, step):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    add_since_backup(folder, {"later": {"status": "error"}})
    sound = everything(folder)
    execute(folder, "UPDATE results SET record = '{' WHERE id = 2")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(upkeep, step, full_disk)
        repair(folder)
    inode = (folder / FILE).stat().st_ino
    assert "It is now repaired" in repair(folder)
    assert (everything(folder), (folder / FILE).stat().st_ino) == (sound, inode)


def test_a_busy_ledger_is_not_damaged(folder, monkeypatch):
    monkeypatch.setattr(connection, "BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(folder / FILE)) as other, pytest.raises(LedgerError, match="locked"):
        other.execute("BEGIN EXCLUSIVE")
        repair(folder)
    assert not (folder / "damaged").exists()


def test_a_transaction_that_was_killed_is_rolled_back_and_not_repaired(folder, tmp_path):
    sound = everything(folder)
    with closing(sqlite3.connect(folder / FILE)) as driver:
        driver.execute("PRAGMA cache_size = 1")
        driver.execute("UPDATE results SET record = zeroblob(50000)")
        killed = shutil.copytree(folder, tmp_path / "killed")
    assert (repair(killed), everything(killed)) == ("", sound)


def test_a_damaged_ledger_of_a_newer_format_is_left_alone(folder):
    execute(folder, "PRAGMA user_version = 3"), execute(folder, "CREATE TABLE new (x)")
    os.truncate(folder / FILE, 3 * PAGE)
    before = (folder / FILE).read_bytes()
    with pytest.raises(InputError, match="has format 3"):
        repair(folder)
    assert (folder / FILE).read_bytes() == before


def test_neither_opening_nor_a_report_beside_a_driver_repairs(lab, folder):
    execute(folder, "UPDATE results SET record = '{' WHERE key = ?", SHOWN)
    with locked(folder):
        assert lab("report", str(folder)).status == 2
        with closing(Ledger(folder, create=True)) as ledger, pytest.raises(DamagedLedgerError):
            dict(ledger.latest())
    assert not (folder / "damaged").exists()
