import errno
import importlib
import os
import runpy
import shutil
import subprocess
import sys
import threading

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from marginbench.tasks._common import jit
from marginbench.tasks._common.jit import in_threads
from marginbench.tasks._common.wording import COMPILING

SCRIPT = """
from marginbench.tasks._common.jit import jit

@jit
def double(x):
    return 2 * x

print(double(21), len(double.stats.cache_hits), double.stats.cache_path is not None)
"""


def run(folder, **variables):
    if not (folder / "script.py").exists():  # writing it again would invalidate the cache
        (folder / "script.py").write_text(SCRIPT)
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | variables
    return subprocess.check_output([sys.executable, folder / "script.py"], env=environment, text=True).split()


@pytest.mark.slow
def test_a_second_process_loads_the_compiled_code(tmp_path):
    assert run(tmp_path) == ["42", "0", "True"]
    assert run(tmp_path) == ["42", "1", "True"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache folder does not follow HOME")
def test_a_read_only_install_works_with_or_without_a_writable_home(tmp_path):
    # A file in a folder's place stops even root from writing there.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    assert run(tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["42", "0", "False"]
    assert run(tmp_path, HOME=str(tmp_path), XDG_CACHE_HOME=str(tmp_path)) == ["42", "0", "True"]


@pytest.fixture
def load_double(tmp_path, monkeypatch):
    """Defines the compiled function anew, as a later process would. Its cache is ``tmp_path / "cache"``."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "doubling.py").write_text(SCRIPT.partition("print")[0])
    yield lambda: importlib.reload(importlib.import_module("doubling")).double
    del sys.modules["doubling"]


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "text": lambda data: b"not a pickle",
    "zeros inside": lambda data: data[: len(data) // 4] + bytes(32) + data[len(data) // 4 + 32 :],
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_file_is_replaced(damage, suffix, load_double, tmp_path):
    load_double()(21)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    for hits in (0, 1):
        double = load_double()
        assert (double(21), len(double.stats.cache_hits)) == (42, hits)


def test_a_full_disk_does_not_stop_a_call(load_double, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    double = load_double()
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", full)
    assert double(21) == 42 and not list(tmp_path.rglob("*.nbc"))


def test_a_cache_folder_that_stops_being_writable_does_not_stop_a_call(load_double, tmp_path):
    double = load_double()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert double(21) == 42


def test_two_cpu_types_that_save_at_once_each_load_their_own_code(tmp_path, monkeypatch):
    (tmp_path / "loop.py").write_text(SCRIPT.partition("print")[0])
    files = runpy.run_path(str(tmp_path / "loop.py"))["double"]._cache._cache_file
    old, new = (((numba.int64,), ("x86_64", cpu, "")) for cpu in ("haswell", "znver4"))
    save_index = IndexDataCacheFile._save_index

    def overtaken(self, index):
        """The other process does all its saving between this one's index and its code."""
        monkeypatch.undo()
        monkeypatch.setattr(IndexDataCacheFile, "_load_index", lambda _: {})  # it looked before this one wrote
        save_index(self, index)
        files.save(new, "new code")
        monkeypatch.undo()

    monkeypatch.setattr(IndexDataCacheFile, "_save_index", overtaken)
    files.save(old, "old code")
    assert (files.load(old), files.load(new)) == ("old code", "new code")
    files.flush()
    assert files.load(old) is None


@pytest.mark.parametrize(("threads", "work", "here"), [(1, 1e9, True), (2, 10, True), (2, 1e9, False)])
def test_threads_are_used_only_when_allowed_and_worthwhile(monkeypatch, threads, work, here):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
    seen = {}
    in_threads(lambda part: seen.update({part: threading.get_ident()}), range(5), work=work)
    assert sorted(seen) == list(range(5))
    assert (threading.get_ident() in seen.values()) == here


TOGETHER = """
import pathlib, sys, time
from numba.extending import overload
from marginbench.tasks._common.jit import jit

def slow(x): ...

@overload(slow)
def _(x):
    time.sleep(0.3)  # the other process arrives meanwhile
    return lambda x: x

@jit
def double(x):
    return 2 * slow(x)

print("ready", flush=True)
sys.stdin.read()
print(double(21), len(double.stats.cache_misses))
"""


@pytest.mark.slow
def test_of_two_processes_that_need_a_loop_at_once_only_one_compiles_it(tmp_path):
    (script := tmp_path / "script.py").write_text(TOGETHER)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    both = [subprocess.Popen([sys.executable, script], text=True, **pipes) for _ in range(2)]
    assert [process.stdout.readline() for process in both] == ["ready\n"] * 2
    for process in both:
        process.stdin.close()
    outputs = sorted((process.stdout.read(), process.stderr.read(), process.wait()) for process in both)
    assert outputs == [("42 0\n", "", 0), ("42 1\n", "", 0)]


@pytest.mark.parametrize(("is_terminal", "level"), [(True, "WARNING"), (False, "INFO")])
def test_compiling_is_logged_once_and_loading_never(load_double, is_terminal, level, caplog, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    caplog.set_level("INFO", "marginbench")
    for _ in ("compiled", "loaded"):
        jit._logged.cache_clear()
        double = load_double()
        assert (double(21), double(0.5)) == (42, 1)
    assert [(record.levelname, record.message) for record in caplog.records] == [(level, COMPILING)]
