"""``marginbench ui``: ``mlflow server`` on a store, on loopback, with the plug-in in ``ui_app.py``.

macOS's AirPlay receiver listens on port 5000 of every address. A server can still bind that port on loopback, and
until it has, the receiver answers in its place. So a free port is one that can be bound and where nothing answers, and
our server is known by a header.
"""

import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

import psutil

from marginbench._config.secrets import redact
from marginbench._config.tracking import is_server
from marginbench.tasks._common.errors import InputError

STORE_VARIABLE = "MLFLOW_BACKEND_STORE_URI"  # not an argument, which other users of the machine could read
COMMAND_VARIABLE = "MARGINBENCH_UI_PID"  # this process, with which the server ends
_HOST = "127.0.0.1"
_PORTS = range(5000, 5020)
_TOKEN_HEADER = "x-marginbench-ui"
_LOG_LINES_SHOWN = 10


def serve(uri: str, port: int | None = None) -> int:
    """Serve the store at a resolved URI until Ctrl-C, on ``port`` or else a free one. Returns the exit status."""
    if is_server(uri):
        print(f"This store has its own UI: open {redact(uri)}")
        return 0
    port, token = _choose_port(port), secrets.token_hex(16)
    print("Starting MLflow's UI...", flush=True)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    page = _open_store(uri)

    command = [sys.executable, "-m", "mlflow", "server", "--app-name", "marginbench", "--workers", "1"]
    options = ["--host", _HOST, "--port", str(port), "--uvicorn-opts", f"--header {_TOKEN_HEADER}:{token}"]
    environment = {
        **os.environ,
        STORE_VARIABLE: uri,
        COMMAND_VARIABLE: str(os.getpid()),
        "PYTHONSAFEPATH": "1",  # keeps files in the working folder from shadowing libraries
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # or it starts a dozen processes, for jobs that we never run
    }
    with tempfile.TemporaryFile() as log:  # not the terminal, since it may quote a password
        server = subprocess.Popen([*command, *options], env=environment, stdout=log, stderr=log)
        try:
            while server.poll() is None and not _is_our_server(port, token):
                time.sleep(0.2)
            if server.poll() is None:
                print(f"MLflow's UI is at http://{_HOST}:{port}/{page}")
                print("A sweep's own run holds its report. Ctrl-C stops the UI.", flush=True)
            server.wait()
        except KeyboardInterrupt:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(server.pid).children(recursive=True), psutil.Process(server.pid)]:
                    process.kill()
            server.wait()
            return 0
        log.seek(0)
        last_lines = redact(log.read().decode(errors="replace")).splitlines()[-_LOG_LINES_SHOWN:]
    print("MLflow's server stopped:", *last_lines, sep="\n", file=sys.stderr)
    return 1


def _open_store(uri: str) -> str:
    """Check the store before the server can migrate it. Returns the page of the experiment last published to."""
    from mlflow import MlflowClient

    from marginbench._outputs.mlflow.database import prepare

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    prepare(uri, print, create=False)
    client = MlflowClient(uri)
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    latest = client.search_runs(experiments, max_results=1, order_by=["end_time DESC"])
    return f"#/experiments{f'/{latest[0].info.experiment_id}/runs' if latest else ''}?workflowType=machine_learning"


def _choose_port(wanted: int | None) -> int:
    """The port that was asked for, which must be free, or else the first free one of ``_PORTS``."""
    if wanted is None:
        if free := next((port for port in _PORTS if _obstacle(port) is None), None):
            return free
        raise InputError(f"ports {_PORTS[0]} to {_PORTS[-1]} are all in use; choose another with --port")
    if not 0 < wanted < 65536:
        raise InputError(f"the port must be from 1 to 65535, not {wanted}")
    if obstacle := _obstacle(wanted):
        raise InputError(f"cannot use port {wanted}: {obstacle}; choose another with --port")
    return wanted


def _obstacle(port: int) -> str | None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        return os.strerror(error.errno or 0)
    # Short, because Windows takes seconds to refuse a connection, while a listener on loopback accepts at once.
    with suppress(OSError), socket.create_connection((_HOST, port), timeout=0.5):
        return "another program answers on it"
    return None


def _is_our_server(port: int, token: str) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(_HOST, port, timeout=2)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().getheader(_TOKEN_HEADER) == token
    return False
