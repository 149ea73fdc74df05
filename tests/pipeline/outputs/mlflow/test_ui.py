import itertools
import json
import re
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from urllib.parse import urlsplit

import psutil
import pytest
from jinja2 import Template

from marginbench._config.tracking import resolve_uri
from marginbench._outputs.mlflow import ui
from marginbench._outputs.mlflow.ui import serve
from marginbench._outputs.mlflow.view import view_state
from marginbench.tasks._common.errors import InputError

SERVE = """
import sys
from marginbench._outputs.mlflow import ui
ui._PORTS = range(int(sys.argv[2]), int(sys.argv[2]) + 20)
sys.exit(ui.serve(sys.argv[1]))
"""


class Stranger(BaseHTTPRequestHandler):
    """Another program's server, which answers any request as a healthy MLflow would."""

    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()


@pytest.fixture
def strangers_port():
    with HTTPServer(("127.0.0.1", 0), Stranger) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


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


def test_a_port_that_can_be_bound_while_another_program_answers_is_not_free(strangers_port, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda _: socket.socket())  # as with AirPlay's port on macOS
    monkeypatch.setattr(ui, "_PORTS", [strangers_port])
    with pytest.raises(InputError, match="is in use"):
        ui._choose_port(strangers_port)
    with pytest.raises(InputError, match="is in use"):
        ui._choose_port(None)


def test_for_a_server_it_says_where_to_look(free_port, capsys):
    assert serve(f"http://ada:hunter2@127.0.0.1:{free_port}", 5000) == 0
    assert capsys.readouterr().out.endswith(f"open http://***@127.0.0.1:{free_port}\n")


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1280, "height": 900}) as page:
        page.set_default_timeout(90_000)
        yield page


STRONG, GENTLE = (f"logistic_with_a_{kind}_penalty" for kind in ("strong", "gentle"))
DATASETS = ("手書き数字の認識", "Результаты_испытаний")
FILTER = f"params.formulation = '{GENTLE}' and metrics.accuracy > 0.85"
IS_CUT = "element => element.scrollWidth > element.clientWidth"


def add_long_names(sweep):
    """Eight configurations, of which two match ``FILTER``."""
    grid = itertools.product((STRONG, GENTLE), DATASETS, (0.0, 0.3))
    planned = {
        f"long{n}": dict(zip(("formulation", "dataset", "noise"), row, strict=True)) for n, row in enumerate(grid)
    }
    sweep.plan(planned)
    for name, labels in planned.items():
        sweep.record(name, [0.9 - labels["noise"]] * 3, attacked_accuracy=0.5)


def run_names(page, count):
    """The names in the table, once it has this many rows."""
    names = page.locator(".ag-pinned-left-cols-container [role=row] a span")
    names.nth(count - 1).wait_for()
    names.nth(count).wait_for(state="detached")
    return names


def assert_told_apart(texts):
    assert len(set(texts.all_inner_texts())) == texts.count() > 1
    assert not any(texts.evaluate_all(f"elements => elements.map({IS_CUT})"))


def columns_in_sight(page):
    """The width of each metric's and parameter's column that starts within the window, by its id."""
    page.locator('[role=gridcell][col-id="metrics.`accuracy`"]', has_text="0.").first.wait_for()
    boxes = page.locator(".ag-header-cell[col-id^=metrics], .ag-header-cell[col-id^=params]").evaluate_all(
        "cells => cells.map(cell => [cell.getAttribute('col-id'), cell.getBoundingClientRect().toJSON()])"
    )
    return {name: box["width"] for name, box in boxes if box["left"] < page.viewport_size["width"]}


def search(page, condition):
    page.get_by_placeholder("metrics.rmse").fill(condition)
    page.keyboard.press("Enter")


def check_the_table(page):
    """Whole names beside metrics and parameters. A filter shows its runs, and Back and a reload keep the columns."""
    assert_told_apart(run_names(page, 14))
    assert {"metrics.`accuracy`", "params.`noise`"} <= columns_in_sight(page).keys()
    search(page, FILTER)
    names = run_names(page, 2).all_inner_texts()
    assert all("gentle" in name and name.endswith("noise=0") for name in names)
    before = columns_in_sight(page)
    del before["params.`size`"]  # MLflow drops the columns that none of the runs in the list has
    page.locator(".ag-header-select-all:visible input").click()
    page.get_by_text("Compare", exact=True).click()
    page.get_by_text("Comparing 2 Runs").wait_for()
    for leave in (page.go_back, page.reload):
        leave()
        assert_told_apart(run_names(page, 2))
        assert columns_in_sight(page).items() >= before.items()


def check_the_charts(page):
    search(page, "")
    page.goto(f"{page.url}&compareRunsMode=CHART")
    titles = page.get_by_test_id("experiment-view-compare-runs-card").get_by_role("heading")
    for start in ("attacked_accuracy", "cost/"):
        page.get_by_placeholder("Search metric charts").fill(start)
        titles.filter(has_not_text=start).first.wait_for(state="detached")
        titles.nth(1).wait_for()
        assert_told_apart(titles)


def check_the_sweeps_run(page):
    page.get_by_role("link", name="sweep night").click()
    page.get_by_role("tab", name="Model metrics").click()
    page.get_by_text("cost/robust_ipm/by_examples").first.wait_for()
    page.locator(".scatterlayer path.js-line").first.wait_for(state="attached")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("report.html").first.click()
    page.frame_locator("iframe").get_by_text("The findings").wait_for()


def check_a_shared_server(page, address):
    """MLflow's own page, on a first visit: a filter shows its runs under their sweep, and the saved view opens."""
    page.route(
        address.partition("#")[0], lambda route: route.fulfill(path=files("mlflow") / "server/js/build/index.html")
    )
    page.set_viewport_size({"width": 1920, "height": 900})  # the assistant takes room, and hidden columns are not drawn
    page.evaluate("localStorage.clear()")
    page.goto("about:blank")
    page.goto(address)
    run_names(page, 14)
    search(page, FILTER)
    run_names(page, 3)
    page.get_by_role("button", name="Views").click()
    page.get_by_role("menu").get_by_text("marginbench").click()
    page.locator('[role=gridcell][col-id="params.`noise`"]', has_text="0.3").first.wait_for(state="attached")


@pytest.mark.slow
def test_browsing_a_moved_store_then_killing_the_ui(
    page, sweep, view, publish, strangers_port, start_mlflow, is_alive, wait, tmp_path
):
    sweep.scale(2)
    for name, entry in sweep.entries.items():  # a second cost, and so a second chart of it
        sweep.record(name, solve_seconds=entry.labels["size"] / 100, build_seconds=entry.labels["size"] / 200)
    add_long_names(sweep)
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
        check_the_table(page)
        check_the_charts(page)
        check_the_sweeps_run(page)
        check_a_shared_server(page, address)
    finally:
        command.kill()
        command.wait()
    wait(lambda: not any(map(is_alive, members)), seconds=15)


def test_a_new_view_leaves_what_the_user_changed(page):
    template = Template((files("marginbench._outputs.mlflow") / "browser_defaults.html.jinja").read_text("utf-8"))
    key = 'MLflowLocalStorage-1.1-ExperimentPage-["1"]-ReactComponentState'

    def visit(view, **changes):
        """The browser's state, after these changes to it and then a visit to a server with this view."""
        if changes:
            state = json.loads(page.evaluate("key => localStorage[key]", key))
            page.evaluate("([key, state]) => localStorage[key] = state", [key, json.dumps(state | changes)])
        body = template.render(states={"1": view})
        page.route("**/*", lambda route: route.fulfill(body=body, content_type="text/html"), times=1)
        page.goto("http://mlflow.test/")  # answered by the route above, and by no server
        return json.loads(page.evaluate("key => localStorage[key]", key))

    first, second, third = (view_state("accuracy", [name], [name], 40) for name in ("noise", "c", "kernel"))
    assert visit(first) == first
    mine = {"orderByKey": "metrics.`gap`", "searchFilter": "metrics.gap > 0"}
    assert visit(second, **mine) == second | mine
    changed = visit(second, selectedColumns=["metrics.`gap`"], compareRunCharts=[{"type": "SCATTER"}])
    assert visit(third) == changed
