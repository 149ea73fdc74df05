"""``marginbench ui``: ``mlflow server`` on a store, on loopback, with the plug-in in ``ui_app.py``.

macOS's AirPlay receiver listens on port 5000 of every address. A server can still bind that port on loopback, and
until it has, the receiver answers in its place. So a free port is one that can be bound and where nothing answers.
"""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from marginbench._config.tracking import is_server
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.secrets import redact

STORE_VARIABLE = "MLFLOW_BACKEND_STORE_URI"  # not an argument, which other users of the machine could read
COMMAND_VARIABLE = "MARGINBENCH_UI_PID"  # this process, with which the server ends
_HOST = "127.0.0.1"
_PORTS = range(5000, 5020)
_LOG_LINES_SHOWN = 10


def serve(uri: str, port: int | None = None) -> int:
    """Serve the store at a resolved URI until Ctrl-C, on ``port`` or else a free one. Returns the exit status."""
    if is_server(uri):
        print(f"This store has its own UI: open {redact(uri)}")
        return 0
    port = _choose_port(port)
    print("Starting MLflow's UI...", flush=True)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    page = _open_store(uri)

    command = [sys.executable, "-m", "mlflow", "server", "--app-name", "marginbench", "--workers", "1"]
    options = ["--host", _HOST, "--port", str(port)]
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
            while server.poll() is None and not _answers(port):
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
    if wanted is not None and not 0 < wanted < 65536:
        raise InputError(f"the port must be from 1 to 65535, not {wanted}")
    for port in [wanted] if wanted else _PORTS:
        with suppress(OSError):
            socket.create_server((_HOST, port)).close()
            if not _answers(port):
                return port
    raise InputError(f"port {port} is in use or reserved; choose another with --port")


def _answers(port: int) -> bool:
    # Short, because Windows takes seconds to refuse a connection, while a listener on loopback accepts at once.
    with suppress(OSError), socket.create_connection((_HOST, port), timeout=0.5):
        return True
    return False
