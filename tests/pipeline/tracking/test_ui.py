import re
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from marginbench._config.tracking import resolve_uri
from marginbench._outputs.mlflow.ui import serve
from marginbench.tasks._common.errors import InputError

SERVE = "import sys; from marginbench._outputs.mlflow.ui import serve; sys.exit(serve(sys.argv[1], int(sys.argv[2])))"


def test_a_missing_store_is_refused_and_not_created(tmp_path, free_port):
    with pytest.raises(InputError, match="no MLflow store at"):
        serve(resolve_uri(f"sqlite:///{tmp_path}/mlflow.db"), free_port)
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_store_is_refused(sweep, free_port):
    with pytest.raises(InputError, match="as an MLflow store"):
        serve(resolve_uri(f"sqlite:///{sweep.folder}/ledger.sqlite"), free_port)


def test_a_busy_or_impossible_port_is_refused(view):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="choose another"):
        serve(view.uri, busy.getsockname()[1])
    with pytest.raises(InputError, match="1 to 65535"):
        serve(view.uri, 70000)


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


def test_browsing_a_moved_store_then_killing_the_ui(page, sweep, view, publish, free_port, is_alive, wait, tmp_path):
    sweep.scale(2)
    (sweep.folder / "report.html").write_text("<h1>The findings</h1>")
    publish(sweep.folder, view)
    uri = resolve_uri(f"sqlite:///{shutil.move(tmp_path / 'work', tmp_path / 'moved')}/mlflow.db")
    with subprocess.Popen([sys.executable, "-c", SERVE, uri, str(free_port)], stdout=subprocess.PIPE, text=True) as ui:
        try:
            address = next(found[0] for line in ui.stdout if (found := re.search(r"http://\S+", line)))
            members = psutil.Process(ui.pid).children(recursive=True)
            sockets = [connection for member in members for connection in member.net_connections()]
            assert {connection.laddr for connection in sockets if connection.status == "LISTEN"} == {
                ("127.0.0.1", free_port)
            }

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
            ui.kill()
    wait(lambda: not any(map(is_alive, members)), seconds=15)
