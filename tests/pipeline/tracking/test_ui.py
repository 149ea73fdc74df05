import os
import re
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import psutil
import pytest

from marginbench._config.tracking import resolve_uri
from marginbench._outputs.mlflow import lifeline, ui, ui_port
from marginbench._outputs.mlflow.ui import serve
from marginbench.tasks._common.errors import InputError, MarginbenchError

SERVE = """
import os, sys, psutil
from marginbench._outputs.mlflow import lifeline, ui, ui_port
def start_by_forking(_, environment):
    (commands, to_helper), (from_helper, output) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        os.setsid(), os.close(to_helper), os.dup2(commands, 0), os.dup2(output, 1), os.environ.update(environment)
        ui._run_server()
    helper = psutil.Process(pid)
    helper.stdin, helper.stdout = open(to_helper, "w"), open(from_helper)
    helper.poll = lambda: 1 if helper.status() == psutil.STATUS_ZOMBIE else None
    return helper
if sys.platform == "linux":  # which saves importing MLflow again
    lifeline.start = start_by_forking
ui_port.FIRST_PORT = int(sys.argv[2])
sys.exit(ui.serve(sys.argv[1]))
"""


class Stranger(BaseHTTPRequestHandler):
    """Another program's server, which answers any request as a healthy MLflow would."""

    def do_GET(self):
        self.send_response_only(200)
        self.send_header(ui_port.TOKEN_HEADER, "another")
        self.end_headers()


@pytest.fixture
def strangers_port():
    with HTTPServer(("127.0.0.1", 0), Stranger) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def helper_runs(monkeypatch, start_mlflow):
    """A function that sets the code of the UI's helper process, and makes it a fork."""

    def use(code):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        code = f"from marginbench._outputs.mlflow import ui\n{code}"
        monkeypatch.setattr(lifeline, "start", lambda _, added: start_mlflow(code, env=os.environ | added, **pipes))

    return use


def test_a_missing_store_is_refused_and_not_created(tmp_path, free_port):
    with pytest.raises(InputError, match="no MLflow store at"):
        serve(resolve_uri(f"sqlite:///{tmp_path}/mlflow.db"), free_port)
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_store_is_refused(sweep, free_port, helper_runs):
    helper_runs("ui._run_server()")
    with pytest.raises(InputError, match="as an MLflow store"):
        serve(resolve_uri(f"sqlite:///{sweep.folder}/ledger.sqlite"), free_port)


def test_a_busy_or_impossible_port_is_refused(view):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="choose another"):
        serve(view.uri, busy.getsockname()[1])
    with pytest.raises(InputError, match="1 to 65535"):
        serve(view.uri, 70000)


def test_a_port_that_can_be_bound_while_another_program_answers_is_not_free(strangers_port, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda _: socket.socket())  # as with AirPlay's port on macOS
    monkeypatch.setattr(ui_port, "FIRST_PORT", strangers_port)
    with pytest.raises(InputError, match="another program answers on it"):
        ui_port.choose_port(strangers_port)
    monkeypatch.setattr(ui_port, "_PORTS_TRIED", 1)
    with pytest.raises(InputError, match="all in use"):
        ui_port.choose_port(None)


def test_a_stranger_that_takes_the_port_is_never_announced(view, strangers_port, helper_runs, monkeypatch, capsys):
    helper_runs("""import sys; print(ui._REPLY_PREFIX + '{"page": ""}', flush=True); sys.stdin.read()""")
    monkeypatch.setattr(ui, "choose_port", lambda port: port)
    monkeypatch.setattr(ui, "_START_SECONDS", 1)
    with pytest.raises(MarginbenchError, match="did not start within"):
        serve(view.uri, strangers_port)
    assert "http://" not in capsys.readouterr().out
    assert ui_port.is_our_server(strangers_port, "another")


def test_for_a_server_it_says_where_to_look(free_port, capsys):
    assert serve(f"http://ada:hunter2@127.0.0.1:{free_port}", 5000) == 0
    assert capsys.readouterr().out.endswith(f"open http://ada:***@127.0.0.1:{free_port}\n")


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    chromium = shutil.which("chromium") or pytest.skip("there is no browser: chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(executable_path=chromium, args=[offline, "--disable-gpu"])
        page = browser.new_page(viewport={"width": 1800, "height": 1000})
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def test_browsing_a_moved_store_then_killing_the_ui(
    page, sweep, view, publish, strangers_port, start_mlflow, is_alive, wait, tmp_path
):
    sweep.scale(2)
    (sweep.folder / "report.html").write_text("<h1>The findings</h1>")
    publish(sweep.folder, view)
    uri = resolve_uri(f"sqlite:///{shutil.move(tmp_path / 'work', tmp_path / 'moved')}/mlflow.db")
    command = start_mlflow(SERVE, uri, str(strangers_port), stdout=subprocess.PIPE, text=True)
    try:
        address = next(found[0] for line in command.stdout if (found := re.search(r"http://\S+", line)))
        port = urlsplit(address).port
        assert port > strangers_port
        members = psutil.Process(command.pid).children(recursive=True)
        sockets = [connection for member in members for connection in member.net_connections()]
        assert {connection.laddr for connection in sockets if connection.status == "LISTEN"} == {("127.0.0.1", port)}

        page.goto(address)
        page.get_by_role("row").filter(has_text="sweep night").get_by_role("button").first.click()
        page.get_by_role("link", name="robust_ipm wine examples=200").wait_for()
        accuracies = page.locator('[role=gridcell][col-id="metrics.`accuracy`"]', has_text="0.")
        accuracies.nth(4).wait_for()
        assert list(map(float, accuracies.all_inner_texts())) == pytest.approx([0.8] * 5)
        page.get_by_role("link", name="sweep night").click()
        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_text("cost/robust_ipm/by_examples").first.wait_for()
        page.locator(".scatterlayer path.js-line").first.wait_for(state="attached")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        page.frame_locator("iframe").get_by_text("The findings").wait_for()
    finally:
        command.kill()
    wait(lambda: not any(map(is_alive, members)), seconds=15)
