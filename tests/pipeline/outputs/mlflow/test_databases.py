"""Runs that are written straight into a database, SQLite's or a real PostgreSQL server's."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, event, inspect, text

from marginbench._analysis.summary import summarize
from marginbench._config.tracking import Tracking
from marginbench._outputs.mlflow import mirror, ui
from marginbench._outputs.mlflow.database import check_schema
from marginbench._outputs.mlflow.failures import is_transient
from marginbench._outputs.mlflow.publisher import Publisher
from marginbench.tasks._common.errors import InputError

PASSWORD = "hunter2"
# The publishing process kills itself when a transaction has written runs, and has yet to link them to their dataset.
KILLED_MIDWAY = """
import os
from marginbench._outputs.mlflow.database_runs import DatabaseRuns
link, batches, DatabaseRuns.batch_size = DatabaseRuns._input_rows, [], 2
def link_once(*arguments):
    if batches:
        os.kill(os.getpid(), 9)
    batches.append(1)
    return link(*arguments)
DatabaseRuns._input_rows = link_once
"""


@pytest.fixture(scope="module")
def postgresql(wait, new_port):
    """The URI of a new database on a server of our own, which listens only on loopback."""
    pytest.importorskip("psycopg", reason="PostgreSQL's driver is not installed")
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None or os.name == "nt":
        pytest.skip("PostgreSQL is not installed")
    port = new_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    # Not in pytest's folders, which other users cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        account = ["--username=ada", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run([initdb, "data", *account, "--encoding=UTF8", "--no-locale", "--no-sync"], check=True, **options)
        programs, address = Path(initdb).resolve().parent, ["-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen([programs / "postgres", "-D", "data", *address, "-k", "", "-F"], **options) as server:
            try:
                wait(lambda: subprocess.run([programs / "pg_isready", *address], **options).returncode == 0)
                yield f"postgresql://ada:{PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)


def rows_of_runs(uri):
    """The rows of every table, with what is random or the time of day replaced by what it stands for."""
    with create_engine(uri, poolclass=NullPool).connect() as database:
        names = inspect(database).get_table_names()
        tables = {name: database.execute(text(f'SELECT * FROM "{name}"')).mappings().all() for name in names}
    prints = {tag["run_uuid"]: tag["value"] for tag in tables["tags"] if tag["key"] == "marginbench.fingerprint"}
    meanings = {run["run_uuid"]: f"<{run['name']} {prints[run['run_uuid']]}>" for run in tables["runs"]}
    meanings |= {dataset["dataset_uuid"]: f"<{dataset['name']}>" for dataset in tables["datasets"]}
    meanings |= {link["input_uuid"]: "<input>" for link in tables["inputs"]}
    root = next(row["artifact_location"] for row in tables["experiments"] if row["name"] == "margins")

    def steady(value):
        if isinstance(value, str):
            return re.sub("[0-9a-f]{32}", lambda found: meanings.get(found[0], found[0]), value.replace(root, "<root>"))
        return "<now>" if isinstance(value, int) and value > database_made else value

    database_made = min(row["creation_time"] for row in tables["experiments"] if row["name"] == "margins")
    return {
        name: Counter(frozenset((column, steady(value)) for column, value in row.items()) for row in rows)
        for name, rows in tables.items()
        if rows and name not in ("experiments", "experiment_tags")
    }


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_rows_are_those_that_mlflows_client_writes(
    kind, request, sweep, view, new_view, new_store, publish, through_client, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    direct = new_view(request.getfixturevalue(kind) if kind == "postgresql" else new_store(tmp_path / "direct"))
    sweep.scale(2, sizes=(100, 200))
    sweep.plan({"kept": {"dataset": "é'\\"}, "failed": {"formulation": "svc"}}, kernel_names=["rbf", "a;b"])
    sweep.record("kept", kernel_weights=[0.25, 0.75], attack="labels", attacked_accuracy=0.5)
    sweep.record("failed", (0.9, None))
    ledger = sweep.folder / "ledger.sqlite"
    earlier = ledger.read_bytes()
    sweep.scale(1, sizes=(100, 200))  # replaces the parent and one child, and moves the others
    sweep.plan({"wider": {"formulation": "svc", "c": 10.0}})  # renames them
    sweep.record("wider")
    later, records = ledger.read_bytes(), mirror.configuration_records

    def of_an_earlier_release(*args, **kwargs):
        made = records(*args, **kwargs)
        return {name: record.within({"accuracy", "solve_seconds", "dataset"}) for name, record in made.items()}

    def publish_both(view):
        with monkeypatch.context() as patch:
            patch.setattr(mirror, "configuration_records", of_an_earlier_release)
            ledger.write_bytes(earlier)
            publish(sweep.folder, view)
        ledger.write_bytes(later)
        kept = view.children()["kept"].info.run_id
        publish(sweep.folder, view)
        assert view.children()["kept"].info.run_id == kept
        return rows_of_runs(view.uri)

    written = publish_both(direct)
    through_client()
    assert written == publish_both(view)
    assert (written["runs"].total(), written["datasets"].total()) == (8, 2)
    assert direct.children()["kept"].data.metrics["kernel_weight/rbf"] == 0.25


@pytest.mark.parametrize("by_client", [False, True])
def test_a_mended_estimate_keeps_its_run(by_client, sweep, view, publish, through_client, monkeypatch):
    if by_client:
        through_client()
    sweep.plan({"kept": {}})
    sweep.record("kept", (0.9, 0.8), n_train=10, n_test=10)
    with monkeypatch.context() as patch:
        patch.setattr(
            "marginbench._outputs.mlflow.records.summarize",
            lambda results: summarize(results).assign(accuracy_low=0.85),
        )
        publish(sweep.folder, view)
    before = view.children()["kept"]
    publish(sweep.folder, view)
    after = view.children()["kept"]
    assert after.info.run_id == before.info.run_id
    assert [run.data.metrics["accuracy_low"] for run in (before, after)] == pytest.approx([0.85, 0])


def test_more_runs_take_no_more_statements(new_sweep, view, publish, tmp_path):
    publish(new_sweep(tmp_path / "first").fill(20).folder, view)  # which leaves nothing to add to the saved view
    statements, engine = [], view.client._tracking_client.store.engine
    event.listen(engine, "before_cursor_execute", lambda *details: statements.append(details[2]))
    publish(new_sweep(tmp_path / "few").fill(1).folder, view)
    for_one = len(statements)
    publish(new_sweep(tmp_path / "many").fill(20).folder, view)
    assert len(statements) == 2 * for_one > 0
    assert len(view.runs()) == 44


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_kill_within_a_transaction_leaves_only_whole_runs(sweep, view, publish, helpers):
    helpers.changes = KILLED_MIDWAY
    with Publisher(sweep.fill(5).folder, Tracking(view.uri, view.experiment)):
        assert helpers[0].wait(60) == -9
    whole = {name: run.info.run_id for name, run in view.children().items() if run.inputs.dataset_inputs}
    assert set(view.children()) == set(whole) == {"c0", "c1"}
    publish(sweep.folder, view)
    assert whole.items() < {name: run.info.run_id for name, run in view.children().items()}.items()
    assert (len(view.runs(view=3)), view.running()) == (6, [])


def test_no_runs_are_added_to_an_experiment_that_was_deleted_meanwhile(sweep, view, new_mirror):
    sweep.plan({"a": {"noise": 0.0}, "b": {"noise": 0.1}})
    sweep.record("a")
    with closing(new_mirror(sweep.folder, view)) as publishing:
        publishing.publish_finished()
        view.client.delete_experiment(view.parent().info.experiment_id)
        sweep.record("b")
        with pytest.raises(Exception, match="has been deleted"):
            publishing.publish_finished()
    assert view.runs() == []


def test_a_wrong_password_is_told_while_the_sweep_runs_and_not_retried(postgresql, sweep, helpers, wait):
    helpers.changes = "background._RETRY_SECONDS = 3600"
    said, uri = [], postgresql.replace(PASSWORD, "letmein")
    with Publisher(sweep.folder, Tracking(uri, "margins"), said.append) as publisher:
        wait(lambda: said)
        published = publisher.finish()
    assert (published.ok, len(said)) == (False, 1)
    for message in (*said, published.message, ui._open_store(uri)["refusal"]):
        assert 'password authentication failed for user "ada"' in message
        assert "letmein" not in message


def test_a_database_that_is_down_is_tried_again_and_one_that_is_missing_is_not(postgresql, free_port):
    for uri, expected in ((re.sub(r":\d+/", f":{free_port}/", postgresql), True), (f"{postgresql}_typo", False)):
        with pytest.raises(Exception, match="connection") as failure:
            check_schema(uri)
        assert is_transient(failure.value) == expected


@pytest.mark.parametrize(
    ("scheme", "advice"),
    [
        ("postgresql+psycopg", r"pip install 'psycopg\[binary\]'`, or install marginbench with its extra `postgresql`"),
        ("mysql+pymysql", "pip install pymysql`$"),
        ("postgresql+typo", r"no driver for postgresql\+typo://"),
    ],
)
def test_a_missing_driver_is_named(scheme, advice, free_port, monkeypatch):
    monkeypatch.setitem(sys.modules, scheme.partition("+")[2], None)
    uri = f"{scheme}://ada:{PASSWORD}@127.0.0.1:{free_port}/runs"
    with pytest.raises(InputError, match=advice):
        check_schema(uri)
    assert re.search(advice, ui._open_store(uri)["refusal"])
