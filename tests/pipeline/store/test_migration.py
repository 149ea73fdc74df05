"""A folder of ledger format 1 is converted once, and until then is read without being changed."""

import json
import os
import sqlite3
from contextlib import closing

import pytest

from marginbench._store import migration, model, upkeep
from marginbench._store.folder import locked
from marginbench._store.inner_solves import inner_failures
from marginbench._store.ledger import Ledger, read_results
from marginbench._store.schema import FILE
from marginbench._store.upkeep import make_sound


def execute(folder, statement, *values):
    with closing(sqlite3.connect(folder / FILE)) as db, db:
        return db.execute(statement, values).fetchall()


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name != ".lock"}


def test_a_reader_changes_nothing_and_sees_what_the_conversion_gives(lab, old_folder):
    before = files(old_folder)
    rows = read_results(old_folder).rows
    assert "4 done, 0 failed, 0 left" in lab("status", str(old_folder)).out
    assert files(old_folder) == before
    assert rows["formulation"].tolist() == ["robust_ipm"] * 2 + ["mkl_newton"] * 2
    assert rows["has_model"].tolist() == rows["balanced_accuracy"].notna().tolist() == [True] * 4
    assert (rows["selected"].iloc[-1].keys(), len(rows["kernel_weights"].iloc[-1])) == ({"c"}, 7)
    assert rows["selected_by"].tolist() == [None, None, "accuracy", "accuracy"]

    inode, said = (old_folder / FILE).stat().st_ino, []
    make_sound(old_folder, said.append), make_sound(old_folder, said.append)
    assert (len(said), execute(old_folder, "PRAGMA user_version")) == (1, [(2,)])
    assert (files(old_folder)[migration.OLD_FILE], (old_folder / FILE).stat().st_ino) == (before[FILE], inode)
    assert read_results(old_folder).rows.equals(rows)


@pytest.mark.slow
def test_a_report_beside_an_old_driver_leaves_it_its_ledger(lab, old_folder):
    before = files(old_folder)[FILE]
    with locked(old_folder):
        assert lab("report", str(old_folder)).status == 0
    assert (files(old_folder)[FILE], (old_folder / "results.csv").read_text().count("robust_ipm")) == (before, 2)


@pytest.mark.parametrize("step", ["copy_durably", "_restore"])
def test_a_conversion_that_is_stopped_is_made_again(old_folder, monkeypatch, step):
    def stop(*_):
        raise KeyboardInterrupt

    before, rows = files(old_folder)[FILE], read_results(old_folder).rows
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(upkeep, step, stop)
        make_sound(old_folder, print)
    assert files(old_folder)[FILE] == before
    make_sound(old_folder, print)
    assert read_results(old_folder).rows.equals(rows)


@pytest.mark.parametrize(
    "record",
    ["{", "[]", '{"status":"lost"}', '{"status":"solved","accuracy":"high"}', '{"status":"solved","n_test":1.5}'],
)
def test_a_record_that_marginbench_cannot_have_written_costs_one_result(lab, old_folder, record):
    execute(old_folder, "UPDATE results SET record = ? WHERE key = '52af4b9b1c10b4a6f8b1'", record)
    assert "is damaged" in lab("status", str(old_folder)).err
    make_sound(old_folder, (said := []).append)
    assert (
        "Results saved: 11. Planned fold-solves without a result: 1." in said[0],
        len(read_results(old_folder).rows),
    ) == (True, 3)


def test_a_label_becomes_candidates(old_folder):
    label = 'c=1e-05|1|inf kappa=scale|2 kernels=rbf|"my | bank" depth=1|1.0|null|[1,2]|Tree(a:1)'
    statement = "UPDATE configurations SET labels = json_set(labels, '$.select', ?) WHERE labels LIKE '%select%'"
    execute(old_folder, statement, label)
    (candidates,) = read_results(old_folder).candidates.values()
    assert repr(candidates) == repr(
        {
            "c": [1e-5, 1.0, float("inf")],
            "kappa": [None, 2.0],
            "kernels": ["rbf", "my | bank"],
            "depth": [1, 1.0, None, [1, 2], "Tree(a:1)"],
        }
    )


def test_a_note_becomes_failed_inner_solves(old_folder):
    note = "2 of 4 inner solves gave no model, first error: refused"
    execute(old_folder, "UPDATE cells SET note = ? WHERE selected NOT NULL AND fold = 0", note)
    rows = read_results(old_folder).rows
    assert inner_failures(rows)[["status", "message"]].values.tolist() == [["error", note], ["gave no model", None]]
    with closing(Ledger(old_folder)) as ledger:
        assert ledger.origin(rows["key"][2])[2] is None


def test_a_record_gains_only_what_follows_from_it():
    stored = {"status": "uncertified", "accuracy": 0.5, "confusion": [[0, 0, 9], [1, 0, 9]], "solve_seconds": 2.0}
    record = migration.upgraded_record(stored)
    assert (record["has_model"], record["balanced_accuracy"], record["collapsed"]) == (True, 0.5, True)
    assert not record.keys() & {"fit_seconds", "roc_auc", "why_empty"}
    assert migration.upgraded_record(stored, of_classifier=True)["fit_seconds"] == 2.0
    assert migration.upgraded_record({"status": "error", "accuracy": None}) == {"status": "error", "has_model": False}


@pytest.mark.parametrize("cut", [0, 4096])
@pytest.mark.parametrize(("ties", "usable"), [("lowest", True), ("correct", False)])
def test_a_model_gets_checksums_unless_it_was_chosen_with_the_true_labels(old_folder, ties, usable, cut):
    about = {"configuration": "c", "key": "k", "settings": {"ties": ties}, "feature_names": []}
    model.save(old_folder, b"pickled", about, {"mine.py": b"rule = 1"})
    (old_folder / "model.json").write_text(json.dumps({**about, "code": ["model_code/mine.py"]}))
    before = files(old_folder)
    os.truncate(old_folder / FILE, len(before[FILE]) - cut)
    make_sound(old_folder, print)
    assert files(old_folder)["model.pkl"] == b"pickled"
    assert usable or files(old_folder)[migration.OLD_DESCRIPTION] == before["model.json"]
    assert (model.reason_not_to_use(old_folder) is None) == usable
    (old_folder / "model_code/mine.py").write_text("rule = 2")
    assert "damaged" in model.reason_not_to_use(old_folder)


def test_credentials_that_old_messages_repeat_are_hidden_and_their_model_is_marked(old_folder):
    (config,) = execute(old_folder, "SELECT config FROM runs ORDER BY id DESC")[0]
    entry = {"_target_": "mine.Model", "url": "postgresql://ada:hunter2pw@db/x"}
    execute(old_folder, "UPDATE runs SET config = ?", json.dumps({**json.loads(config), "formulations": [entry]}))
    execute(old_folder, "UPDATE results SET record = json_set(record, '$.message', 'hunter2pw was refused')")
    about = {"configuration": "c", "key": "k", "settings": {}, "feature_names": [], "code": []}
    (old_folder / model.DESCRIPTION).write_text(json.dumps(about))
    (old_folder / model.PICKLE).write_bytes(b"keeps hunter2pw")
    make_sound(old_folder, print)
    assert set(read_results(old_folder).rows["message"]) == {"*** was refused"}
    assert model.description(old_folder)[model.HOLDS_SECRET] is True


def test_a_damaged_definition_of_the_old_results_loses_none(old_folder):
    rows, content = read_results(old_folder).rows, (old_folder / FILE).read_bytes()
    at = content.index(b"PRIMARY KEY", content.index(b"CREATE TABLE results"))
    (old_folder / FILE).write_bytes(content[:at] + b"PRIMARY$KEY" + content[at + 11 :])
    make_sound(old_folder, (said := []).append)
    assert "Results saved: 12." in said[0]
    assert read_results(old_folder).rows.equals(rows)


def test_a_header_that_forbids_writing_is_repaired(old_folder):
    make_sound(old_folder, print)
    rows, content = read_results(old_folder).rows, bytearray((old_folder / FILE).read_bytes())
    content[18] ^= 2  # the version of SQLite's format that a writer needs
    (old_folder / FILE).write_bytes(content)
    make_sound(old_folder, (said := []).append)
    assert "repaired" in said[0]
    with closing(Ledger(old_folder, create=True)) as ledger:
        ledger.record([("a key", {"status": "error"})])
    assert read_results(old_folder).rows.equals(rows)


def test_the_model_of_a_read_only_ledger_is_described_whole(old_folder, monkeypatch):
    about = {"configuration": "c", "key": "k", "settings": {}, "feature_names": [], "code": []}
    (old_folder / model.DESCRIPTION).write_text(json.dumps(about))
    (old_folder / model.PICKLE).write_bytes(b"a model")
    before = files(old_folder)[FILE]
    monkeypatch.setattr(os, "access", lambda *_: False)
    make_sound(old_folder, print)
    assert (model.reason_not_to_use(old_folder), files(old_folder)[FILE]) == (None, before)
