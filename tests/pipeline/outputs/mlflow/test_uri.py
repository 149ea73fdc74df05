import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import make_url

from marginbench._config.tracking import Tracking, resolve_uri, sqlite_path, with_path
from marginbench.tasks._common.errors import InputError


def test_the_key_wins_over_the_environment_and_that_over_the_default(tmp_path, monkeypatch):
    folder = tmp_path / "é 100%41"
    folder.mkdir()
    monkeypatch.chdir(folder)
    assert sqlite_path(resolve_uri(None)) == folder / "mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
    assert resolve_uri(None) == "http://127.0.0.1:5000"
    explicit = resolve_uri("sqlite:///../stores/a.db?timeout=5")
    assert (sqlite_path(explicit), explicit[-10:]) == (tmp_path / "stores" / "a.db", "?timeout=5")
    assert resolve_uri(explicit) == explicit
    assert list(tmp_path.rglob("*")) == [folder]


@pytest.mark.parametrize("name", ["/a-b/c_1.db", "/a b/c.db", "/100%41/é.db"])
def test_sqlalchemy_finds_the_same_file(name):
    uri = with_path("sqlite:///mlflow.db", Path(name))
    assert sqlite_path(uri) == Path(make_url(uri).database) == Path(name)


@pytest.mark.parametrize("uri", ["postgresql+psycopg://ada:x@localhost/runs", "https://localhost/mlflow"])
def test_other_stores_pass_unchanged(uri):
    assert resolve_uri(uri) == uri


@pytest.mark.parametrize(
    ("uri", "reason"),
    [
        ("./mlruns", "this kind of store"),
        ("file:///tmp/mlruns", "this kind of store"),
        ("localhost:5000", "http"),
        ("sqlite://mlflow.db", "three slashes"),
        ("sqlite:///:memory:", "names no file"),
        ("sqlite:///.", "is a folder"),
        ("http://", "names no server"),
        ("ftp://ada:hunter2@localhost", "this kind of store"),
        ("mysql://ada:hunter2@localhost/runs", "this kind of store"),
        ("databricks", "this kind of store"),
        ("http://ada:hunter2/x@localhost", "malformed"),
        ("postgresql://ada:hunter2@localhost:port/runs", "malformed"),
        ("http://ada:hunter2 x@localhost", "percent-encode"),
    ],
)
def test_any_other_store_is_refused_at_once(uri, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        resolve_uri(uri)
    assert "hunter2" not in str(refusal.value)


def test_tracking_shows_no_password_and_needs_a_name():
    assert "hunter2" not in repr(Tracking("http://ada:hunter2@localhost", "a"))
    with pytest.raises(InputError, match=r"tracking\.experiment"):
        Tracking("http://localhost", " ")


def test_the_driver_never_imports_mlflow():
    code = "import sys; from marginbench._outputs.mlflow import publisher, ui"
    code += "; sys.exit('mlflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
