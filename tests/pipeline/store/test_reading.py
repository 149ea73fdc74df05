"""Reading a ledger in pages beside its driver."""

import random
import signal
import sqlite3
import threading
from collections import Counter
from contextlib import closing

import pytest

from marginbench._store import connection, reading
from marginbench._store.entries import Entry
from marginbench._store.folder import environment, locked
from marginbench._store.ledger import Ledger, read_results

SOLVED, FAILED = {"status": "solved", "accuracy": 0.5}, {"status": "error"}


def plan(ledger, repeats, **options):
    """A configuration of two folds for each name, with that many repeats. Returns the keys in grid order."""
    entries = [
        Entry(
            id=name,
            labels={"dataset": "d", "formulation": name, "family": "classifier"},
            content=name,
            keys={(repeat, fold): f"{name}{repeat}{fold}" for repeat in range(count) for fold in range(2)},
        )
        for name, count in repeats.items()
    ]
    ledger.plan(entries, config={}, environment={"revisions": environment()["revisions"]}, datasets={}, **options)
    return [key for entry in entries for key in entry.keys.values()]


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """A driver's ledger, which fails at once if a reader holds it up."""
    monkeypatch.setattr(reading, "PAGE_ROWS", 4)
    monkeypatch.setattr(connection, "BUSY_SECONDS", 0)
    with locked(tmp_path), closing(Ledger(tmp_path, create=True)) as ledger:
        yield ledger


def after_first_record(monkeypatch, action):
    def verify_and_act(table, row):
        if table == "results":
            monkeypatch.setattr(reading, "verified", verify)
            action()
        return verify(table, row)

    verify = reading.verified
    monkeypatch.setattr(reading, "verified", verify_and_act)


@pytest.mark.parametrize("seed", range(3))
def test_pages_give_each_latest_record_once(driver, tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    repeats = {name: rng.randint(1, 5) for name in "qbxaem"}
    keys = plan(driver, repeats)
    sent = [(rng.choice([*keys, "inner"]), rng.choice([SOLVED, FAILED])) for _ in range(50)]
    driver.record(sent)
    latest, results = dict(sent), read_results(tmp_path)
    assert sorted(driver.latest()) == sorted(latest.items())
    shown = [[key, latest[key]["status"]] for key in keys if key in latest]
    assert results.rows[["key", "status"]].to_numpy().tolist() == shown
    assert list(results.configurations["planned"]) == [2 * count for count in repeats.values()]
    assert driver.statuses() == Counter(latest[key]["status"] if key in latest else None for key in keys)
    assert list(driver.results(sorted(repeats)).rows["key"]) == list(results.rows["key"])


@pytest.mark.parametrize(
    "read",
    [
        lambda ledger: list(ledger.results().rows["status"]),
        lambda ledger: [record["status"] for _, record in ledger.latest()],
    ],
)
def test_a_reader_lets_the_driver_commit_and_sees_one_moment(driver, tmp_path, monkeypatch, read):
    keys = plan(driver, {"a": 3, "b": 3})
    driver.record((key, FAILED) for key in keys[:-1])
    monkeypatch.setattr(connection, "check_integrity", lambda _: pytest.fail("that is one long transaction"))
    after_first_record(monkeypatch, lambda: driver.record((key, SOLVED) for key in keys))
    with closing(Ledger(tmp_path)) as reader:
        assert read(reader) == ["error"] * 11
        assert read(reader) == ["solved"] * 12
    monkeypatch.undo()  # the driver checks its backup as it closes


def test_a_reader_stops_when_another_run_is_planned(driver, tmp_path, monkeypatch):
    driver.record((key, SOLVED) for key in plan(driver, {"a": 3, "b": 3}))
    after_first_record(monkeypatch, lambda: plan(driver, {"b": 3, "c": 1}, keep_earlier=False))
    with pytest.raises(connection.LedgerError, match="try again"):
        read_results(tmp_path)
    results = read_results(tmp_path)
    assert (list(results.configurations["configuration"]), set(results.rows["configuration"])) == (["b", "c"], {"b"})


@pytest.fixture
def interrupt_soon():
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    timer = threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGUSR1, handler)


@pytest.mark.timeout(60, method="thread")
def test_a_signal_ends_an_endless_statement(driver, interrupt_soon):
    with pytest.raises(KeyboardInterrupt), driver.writing() as db:
        interrupt_soon()
        db.execute("WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n")
    driver.record([("key", SOLVED)])


def test_a_commit_that_waits_in_vain_is_told_and_can_be_made_later(driver):
    with closing(sqlite3.connect(driver.path)) as frozen:
        frozen.executescript("BEGIN; SELECT count(*) FROM results")
        with pytest.raises(connection.LedgerError, match="database is locked"):
            driver.record([("first", SOLVED)])
    driver.record([("last", SOLVED)])
    assert list(driver.latest()) == [("last", SOLVED)]


def test_candidates_are_stored_as_data_without_their_secrets(tmp_path):
    labels = {"dataset": "d", "formulation": "f", "family": "classifier", "select": "any text"}
    candidates = {"kappa": [None, 1e-5, float("inf")], "url": ["a b|c", "the secret"]}
    entry = Entry(id="a", labels=labels, content="a", keys={(0, 0): None}, candidates=candidates)
    with closing(Ledger(tmp_path, create=True, hide=lambda text: text.replace("secret", "***"))) as ledger:
        ledger.plan([entry], config={}, environment={}, datasets={})
    assert read_results(tmp_path).candidates == {"a": {**candidates, "url": ["a b|c", "the ***"]}}
