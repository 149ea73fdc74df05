"""Publishing to a real ``mlflow server`` that is up, slow, hung, down or restarted."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from marginbench._tracking import publisher as publisher_module
from marginbench._tracking.publisher import Publisher, Tracking


@pytest.fixture
def relay(server):
    """The server, behind a relay that calls ``relay.delivers(path)`` to learn whether to pass an answer on."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                answer = connection.getresponse()
                content = answer.read()
            if relay.delivers(self.path):
                self.send_response_only(answer.status)
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_PUT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as relay:
        relay.uri = f"http://127.0.0.1:{relay.server_port}"
        threading.Thread(target=relay.serve_forever).start()
        yield relay
        relay.shutdown()


def test_a_server_that_hangs_is_left(relay, sweep, monkeypatch):
    monkeypatch.setattr(publisher_module, "STALL_SECONDS", 3.0)
    over = threading.Event()
    relay.delivers = lambda _: not over.wait(100)
    with Publisher(sweep.fill(1).folder, Tracking(relay.uri, "hung")) as publisher:
        published = publisher.finish()
    over.set()
    assert not published.ok
    assert "no answer for 3 seconds" in published.message


def test_a_slow_server_is_left_and_catches_up_later(relay, server, sweep, new_view, publish, monkeypatch):
    def slowly(path):
        if path.endswith("log-inputs"):
            time.sleep(2.5)
        return True

    monkeypatch.setattr(publisher_module, "STALL_SECONDS", 5.0)
    relay.delivers = slowly
    with Publisher(sweep.fill(8).folder, Tracking(relay.uri, "slow")) as publisher:
        published = publisher.finish(patient=False)
    assert not published.ok
    assert "the server is slow" in published.message
    view = new_view(server.uri, "slow")
    publish(sweep.folder, view)
    assert len(view.children()) == 8
    assert not view.running()


def test_answers_that_are_lost_make_no_duplicates(relay, server, sweep, new_view):
    losses = ["runs/create", "log-batch", "runs/create", "log-inputs", "runs/update"]
    relay.delivers = lambda path: not (losses and path.endswith(losses[0]) and losses.pop(0))
    with Publisher(sweep.fill(3).folder, Tracking(relay.uri, "lossy")) as publisher:
        published = publisher.finish()
    assert published.ok, published.message
    assert not losses
    view = new_view(server.uri, "lossy")
    assert [run.info.status for run in view.children().values()] == ["FINISHED"] * 3
    assert not view.running()


def test_a_restart_is_survived_and_a_server_that_stays_down_is_reported(
    server, sweep, new_sweep, new_view, free_port, wait_for, tmp_path, capfd
):
    view = new_view(server.uri, "restarted")
    nowhere = Tracking(f"http://ada:hunter2@127.0.0.1:{free_port}", "down")
    # Side by side, since both are mostly waiting.
    with (
        Publisher(new_sweep(tmp_path / "down").fill(1).folder, nowhere) as hopeless,
        Publisher(sweep.fill(10).folder, Tracking(server.uri, "restarted")) as publisher,
        ThreadPoolExecutor(1) as pool,
    ):
        giving_up = pool.submit(hopeless.finish)
        wait_for(lambda: len(view.runs()) > 2)
        server.kill()
        server.start()
        published, down = publisher.finish(), giving_up.result()
    assert published.ok, published.message
    assert len(view.children()) == 10
    assert not view.running()

    assert not down.ok
    assert "refused" in down.message
    assert f"`marginbench report {tmp_path / 'down'}` publishes later" in down.message
    assert "hunter2" not in down.message + "".join(capfd.readouterr())


def test_a_model_and_stale_files_go_through_the_server(server, sweep, new_view, publish, refit, tmp_path):
    view = new_view(server.uri, "files")
    refit(sweep.fill(1).folder, "one")
    (sweep.folder / "exponents.csv").write_text("old")
    message = publish(sweep.folder, view)
    (sweep.folder / "exponents.csv").rename(sweep.folder / "results.csv")
    assert publish(sweep.folder, view) == message
    assert view.parent().data.tags["model_uri"] in message
    assert view.artifacts(tmp_path / "got") == {"results.csv": "old"}
