import gc
import os
import shutil
import signal
import tarfile
import time
from functools import cache
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# The tests start many processes, each of which would otherwise compile marginbench's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Dask samples each of its processes up to a hundred times a second, even those of a cluster that is idle.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "500ms"
# A suite started in the background ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The libraries make millions of objects, and by default Python spends much of the run searching them for garbage.
gc.set_threshold(50_000)


# These take seconds to set up, so whichever test comes first would be slow.
SLOW_FIXTURES = {"browser", "server", "own_cluster", "unforked", "extended", "full_report"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays, so no later collection needs to look at it


@pytest.fixture(scope="session")
def wait():
    """Polls until ``condition()`` is true, and returns its value."""

    def until(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.1)
        return value

    return until


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    chromium = shutil.which("chromium") or pytest.skip("there is no browser: chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(executable_path=chromium, args=[offline, "--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture(scope="session")
def external():
    """The folder of datasets that may not be redistributed."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data" / "external"
    if not folder.is_dir():
        pytest.skip("../shared/data/external is absent")
    return folder


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """A function that gives the folder of files that a released commit wrote. Tests share it, so they only read it."""

    @cache
    def folder_of(commit):
        folder = tmp_path_factory.mktemp(commit)
        with tarfile.open(Path(__file__).parent / f"released/{commit}.tar.xz") as archive:
            for member in archive:
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
        return folder

    return folder_of


@pytest.fixture
def release(unpacked):
    """The files of the first release."""
    return unpacked("9ec8f12")
