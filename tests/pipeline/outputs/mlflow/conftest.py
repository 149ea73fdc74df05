import itertools
import os
import shutil
import socket
import subprocess
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import psutil
import pytest
from forking import preloaded

from marginbench._config.tracking import resolve_uri
from marginbench._outputs.mlflow import publisher
from marginbench._store import model
from marginbench._store.ledger import Entry, Ledger
from marginbench.tasks._families.registry import declared_revisions

EXPERIMENT = "margins"
PUBLISH_OFTEN = """
from marginbench._outputs.mlflow import background
background._INTERVAL_SECONDS, background._REST_PER_READING_SECOND = 0.1, 0
background._GRACE_SECONDS = 30
{changes}
background.main()
"""
PRELOAD = """
import marginbench._outputs.mlflow.mirror, mlflow.store.tracking.sqlalchemy_store, mlflow.cli, sqlalchemy.orm
marginbench._outputs.mlflow.database._migrations()
sqlalchemy.orm.configure_mappers()
import fastapi, flask, uvicorn
"""
# What `mlflow server` does, less starting another interpreter that imports MLflow again.
SERVE = """
import os, sys, uvicorn
os.environ.update(
    _MLFLOW_SERVER_FILE_STORE=sys.argv[1],
    _MLFLOW_SERVER_ARTIFACT_ROOT="mlflow-artifacts:/",
    _MLFLOW_SERVER_ARTIFACT_DESTINATION="mlartifacts",
    _MLFLOW_SERVER_SERVE_ARTIFACTS="true",
)
uvicorn.run("mlflow.server.fastapi_app:app", host="127.0.0.1", port=int(sys.argv[2]))
"""


class Sweep:
    """A sweep's folder, with a real ledger that the test fills."""

    def __init__(self, folder):
        self.folder = folder
        self.entries = {}
        self._clock = itertools.count(1_700_000_000)
        folder.mkdir(parents=True)
        Ledger(folder, create=True).close()

    def plan(self, configurations, *, folds=3, kernel_names=(), content=""):
        """Plan configurations, given as {id: labels}."""
        defaults = {"dataset": "wine", "formulation": "robust_ipm", "family": "robust", "seed": 0}
        entries = [
            Entry(
                id=name,
                labels={**defaults, **labels},
                content=name + content,
                entries={"code": content},
                keys={(0, fold): f"{name}{content}-{fold}" for fold in range(folds)},
                kernel_names=kernel_names,
            )
            for name, labels in configurations.items()
        ]
        self.entries.update({entry.id: entry for entry in entries})
        about = {"digest": "ab" * 16, "rows": 178, "features": 13, "class_names": ["a", "b", "c"], "source": "UCI"}
        datasets = {entry.labels["dataset"]: about for entry in entries}
        environment = {"versions": {"numpy": "2.1"}, "revisions": declared_revisions()}
        with closing(Ledger(self.folder)) as ledger:
            ledger.plan(entries, config={}, environment=environment, datasets=datasets)

    def record(self, name, accuracies=(0.7, 0.8, 0.9), **measures):
        """Record a configuration's first folds. An accuracy of None is a timeout."""
        solved = {
            "status": "solved",
            "has_model": True,
            "gap": 1e-7,
            "solve_seconds": 0.5,
            "n_train": 160,
            "n_test": 18,
            **measures,
        }
        timeout = {"status": "timeout", "has_model": False, "message": "over 5 seconds"}
        common = {"wall_seconds": 1.0, "finished": datetime.fromtimestamp(next(self._clock), UTC).isoformat()}
        with closing(Ledger(self.folder)) as ledger:
            ledger.record(
                (key, {**common, **(timeout if accuracy is None else {"accuracy": accuracy, **solved})})
                for key, accuracy in zip(self.entries[name].keys.values(), accuracies, strict=False)
            )

    def fill(self, count):
        """Plan configurations that differ in noise, and record those that are new."""
        known = set(self.entries)
        self.plan({f"c{number}": {"noise": number / 100} for number in range(count)})
        for number in range(count):
            if f"c{number}" not in known:
                self.record(f"c{number}")
        return self

    def scale(self, power, sizes=(50, 100, 200, 400, 800), **labels):
        """Plan and record a series whose time is a power of its size."""
        prefix = repr(labels)
        self.plan({f"{prefix}{size}": {"axis": "examples", "size": size, **labels} for size in sizes})
        for size in sizes:
            self.record(f"{prefix}{size}", solve_seconds=(size / 100) ** power)


class View:
    """An experiment, as MLflow's client shows it."""

    def __init__(self, uri, experiment=EXPERIMENT):
        from mlflow import MlflowClient

        self.uri, self.experiment, self.client = uri, experiment, MlflowClient(uri)

    def runs(self, condition="", view=1):
        found = self.client.get_experiment_by_name(self.experiment)
        return list(self.client.search_runs([found.experiment_id], condition, view)) if found else []

    def parent(self):
        (parent,) = [run for run in self.runs() if "mlflow.parentRunId" not in run.data.tags]
        return parent

    def children(self):
        """By configuration, having checked that each has one run, under the one parent."""
        found = self.runs()
        runs = [run for run in found if "mlflow.parentRunId" in run.data.tags]
        (parent,) = {run.info.run_id for run in found} - {run.info.run_id for run in runs}
        children = {run.data.tags["configuration"]: run for run in runs}
        assert len(children) == len(runs)
        assert {run.data.tags["mlflow.parentRunId"] for run in runs} <= {parent}
        return children

    def running(self):
        return self.runs("attributes.status = 'RUNNING'", view=3)

    def history(self, run, key):
        return sorted((point.step, point.value) for point in self.client.get_metric_history(run.info.run_id, key))

    def artifacts(self, destination):
        """The parent's files and their text."""
        from mlflow.artifacts import download_artifacts

        download_artifacts(self.parent().info.artifact_uri, dst_path=str(destination), tracking_uri=self.uri)
        root = destination / "artifacts" if (destination / "artifacts").is_dir() else destination
        return {path.relative_to(root).as_posix(): path.read_text() for path in root.rglob("*") if path.is_file()}


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """MLflow's own server, on loopback."""

    def __init__(self, folder, store, wait, start_mlflow):
        self.folder, self.store, self.port = folder, store, _free_port()
        self._wait, self._start_mlflow = wait, start_mlflow
        self.uri = f"http://127.0.0.1:{self.port}"

    def start(self):
        environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process = self._start_mlflow(SERVE, self.store, str(self.port), cwd=self.folder, env=environment)
        self._wait(self._answers)

    def _answers(self):
        assert self.process.poll() is None
        with suppress(OSError), urlopen(f"{self.uri}/health", timeout=5):
            return True

    def kill(self):
        self.process.kill()
        self.process.wait()


class RelayHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        relay = self.server
        relay.requests.append(f"{self.command} {self.path}")
        size = int(self.headers.get("Content-Length", 0))
        body = relay.reads(self.rfile, size)
        if len(body) < size:
            return
        status, content = relay.answers(self.path) or self._pass_on(body)
        if relay.delivers(self.path):
            with suppress(ConnectionError):
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(content)

    do_POST = do_PUT = do_DELETE = do_GET

    def _pass_on(self, body):
        with closing(HTTPConnection("127.0.0.1", self.server.onward_port)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            return answer.status, answer.read()


class Relay(ThreadingHTTPServer):
    """A server in front of another, which lists its ``requests``. A test replaces a method to make it misbehave."""

    def __init__(self, onward_port):
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.onward_port, self.uri, self.requests = onward_port, f"http://127.0.0.1:{self.server_port}", []

    def reads(self, stream, size):
        return stream.read(size)

    def answers(self, path):
        """A status and a body, in place of the other server's."""

    def delivers(self, path):
        return True


class Helpers(list):
    """The publishing processes that a test has started. ``changes`` is code that the next ones run first."""

    changes = ""


@pytest.fixture(scope="session")
def start_mlflow():
    """Starts processes that have MLflow imported already, which would be most of the cost of each."""
    with preloaded(PRELOAD) as start:
        yield start


@pytest.fixture
def helpers(monkeypatch, start_mlflow):
    started = Helpers()

    def start(environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        code = PUBLISH_OFTEN.format(changes=started.changes)
        started.append(start_mlflow(code, env=environment, **pipes))
        return started[-1]

    monkeypatch.setattr(publisher, "_start_process", start)
    return started


@pytest.fixture(autouse=True, scope="package")
def _no_catalogue_download():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        yield


@pytest.fixture(scope="session")
def new_store(tmp_path_factory):
    """Makes an empty store in a folder, by copying one that was migrated once."""
    from marginbench._outputs.mlflow import database

    template = tmp_path_factory.mktemp("template") / "mlflow.db"
    database.prepare(resolve_uri(f"sqlite:///{template}"), print)

    def copy(folder):
        folder.mkdir(parents=True, exist_ok=True)
        return resolve_uri(f"sqlite:///{shutil.copy(template, folder)}")

    return copy


@pytest.fixture(scope="module")
def server(tmp_path_factory, new_store, wait, start_mlflow):
    folder = tmp_path_factory.mktemp("server")
    server = Server(folder, new_store(folder), wait, start_mlflow)
    server.start()
    yield server
    server.kill()


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        yield relay
        relay.shutdown()


@pytest.fixture
def new_sweep():
    return Sweep


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path / "work" / "night")


@pytest.fixture
def new_view():
    return View


@pytest.fixture
def view(tmp_path, new_store):
    return View(new_store(tmp_path / "work"))


@pytest.fixture
def new_mirror():
    from marginbench._outputs.mlflow.mirror import Mirror

    return lambda folder, view: Mirror(folder, view.uri, view.experiment, lambda *_: None)


@pytest.fixture
def publish(new_mirror):
    """The final pass, in this process, which saves importing MLflow again."""

    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    def publish(folder, view):
        _artifact_repos_cache.clear()  # as in a new process, since a store may have moved
        with closing(new_mirror(folder, view)) as mirror:
            return mirror.publish_everything()

    return publish


@pytest.fixture
def free_port():
    return _free_port()


@pytest.fixture
def refit():
    """Writes a model that needs a user's module, as a sweep with ``refit`` does."""

    def write(folder, key):
        source = (
            b"import numpy as np\n"
            b"class Rule:\n"
            b"    def predict(self, features):\n"
            b"        return np.where(np.asarray(features)[:, 0] > 0, 'red', 'white')\n"
        )
        about = {"configuration": "c0", "key": key, "feature_names": ["x", "y"], "settings": {}}
        model.save(folder, b"csign_rule\nRule\n(tR.", about, {"sign_rule.py": source})  # the pickle of Rule()

    return write


@pytest.fixture
def is_alive():
    return _is_alive


@pytest.fixture(scope="session")
def new_port():
    return _free_port
