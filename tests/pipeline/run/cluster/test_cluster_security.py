"""The clusters that we start keep out whoever has neither their TLS key nor the dashboard's link."""

import re
import socket
import ssl
import stat
import subprocess
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import dask
import psutil
import pytest
import requests
from distributed import Security

from marginbench import InputError
from marginbench._config.cluster import parse_cluster
from marginbench._config.defaults import defaults
from marginbench._outputs.terminal import Terminal
from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.security import job_scratch, job_security, local_security

SIZE = {"cores": 1, "memory": "1GB"}
SCHEDULER_PAGES = [
    "",
    "status",
    "status/ws",
    "sitemap.json",
    "health",
    "metrics",
    "eventstream",
    "json/identity.json",
    "info/main/logs.html",
    "info/call-stacks/worker.html",
    "proxy/1/127.0.0.1/status",
    "api/v1/retire_workers",
    "jupyter/lab",
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def browser():
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        yield session


@pytest.fixture
def own_certificates(tmp_path_factory):
    """Dask's settings for a certificate that every role uses."""
    credentials, file = Security.temporary(), tmp_path_factory.mktemp("tls") / "own.pem"
    file.write_text(credentials.tls_worker_cert + credentials.tls_worker_key)
    names = ("ca-file", "scheduler.cert", "worker.cert", "client.cert")
    return {f"distributed.comm.tls.{name}": str(file) for name in names}


def listeners():
    """The addresses at which this process and its descendants listen."""
    found, process = set(), psutil.Process()
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            found |= {tuple(port.laddr) for port in each.net_connections() if port.status == psutil.CONN_LISTEN}
    return found


def is_greeted(address, context):
    """Whether Dask begins its own handshake after that of TLS, which must itself get an answer."""
    with context.wrap_socket(socket.create_connection(address, timeout=30)) as connection:
        with suppress(ssl.SSLError, ConnectionError):
            return bool(connection.recv(1))
        return False


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"backend": "local", "options": SIZE, "dashboard": None}], ids=["local", "queue"])
def test_no_port_of_a_cluster_serves_a_stranger(keys, browser, home, capsys):
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    routes = [*dask.config.get("distributed.scheduler.http.routes"), "distributed.http.scheduler.api"]
    before = listeners()
    cluster = Cluster(parse_cluster(defaults()["cluster"] | {"workers": 1} | keys), Terminal().say)
    with dask.config.set({"distributed.scheduler.http.routes": routes}), closing(cluster):
        client = cluster.scheduler.client
        client.wait_for_workers(1)
        info = client.scheduler_info()
        ((worker, details),) = info["workers"].items()
        dask_ports = {("127.0.0.1", urlsplit(each).port) for each in (info["address"], worker, details["nanny"])}
        web_ports = [("127.0.0.1", each["services"]["dashboard"]) for each in (info, details)]
        assert listeners() - before == {*dask_ports, *web_ports}
        for address in dask_ports:
            assert is_greeted(address, client.security.get_connection_args("client")["ssl_context"])
            assert not is_greeted(address, stranger)

        scheduler_site, worker_site = (f"http://{host}:{port}/" for host, port in web_ports)
        worker_pages = browser.get(worker_site + "sitemap.json").json()["paths"]
        assert {page.split("/")[1] for page in worker_pages} <= {"health", "metrics", "sitemap.json", "statics"}
        wrong = {"params": {"access": "é"}, "cookies": {f"marginbench-{web_ports[0][1]}": "0" * 32}}
        for page in SCHEDULER_PAGES:
            assert browser.get(scheduler_site + page).status_code == 403
            assert browser.post(scheduler_site + page, **wrong).status_code == 403

        links = re.findall(r"Dask dashboard: (\S+)", capsys.readouterr().out)
        assert len(links) == ("dashboard" not in keys)
        for link in links:
            page = browser.get(link)
            assert (page.status_code, page.url) == (200, scheduler_site + "status")
            assert browser.get(urljoin(link, "json/identity.json")).json()["address"] == info["address"]
        assert len(list(home.glob(".marginbench-tls-*"))) == ("backend" in keys)
    assert not list(home.glob(".marginbench-tls-*"))


@pytest.mark.parametrize("options", [{}, {"security": True}, {"protocol": "tls"}, {"shared_temp_directory": "$HOME/a"}])
def test_the_jobs_key_is_in_a_private_folder_until_the_end(options, home):
    (home / "a").mkdir()
    with ExitStack() as stack:
        security = job_security({"scheduler_options": {}} | options, stack, print)["security"]
        key = Path(security.tls_worker_key)
        assert key.parent.parent == (home / "a" if "shared_temp_directory" in options else home)
        assert [stat.S_IMODE(path.stat().st_mode) for path in (key.parent, key)] == [0o700, 0o600]
    assert list(home.rglob("*")) == [home / "a"]


@pytest.mark.parametrize("name", ["absent", "with space"])
def test_a_folder_that_cannot_hold_the_key_is_named_with_the_remedy(name, home):
    (home / "with space").mkdir()
    with ExitStack() as stack, pytest.raises(InputError, match=f"{name}.*cluster.options.shared_temp_directory"):
        job_security({"scheduler_options": {}, "shared_temp_directory": f"~/{name}"}, stack, print)


@pytest.mark.parametrize(
    ("options", "protocol"),
    [
        ({"security": False}, "tcp://"),
        ({"protocol": "ucx://"}, "ucx://"),
        ({"scheduler_options": {"protocol": "tcp"}}, "tcp"),
    ],
)
def test_a_protocol_without_tls_is_kept_with_a_warning(options, protocol):
    said = []
    with ExitStack() as stack:
        chosen = job_security({"scheduler_options": {}} | options, stack, said.append)
    assert chosen == {"protocol": protocol, "security": None}
    assert "can run code as you" in said[0]


def test_the_certificates_in_dasks_config_are_used_if_they_cover_a_whole_cluster(own_certificates):
    file = own_certificates["distributed.comm.tls.ca-file"]
    with dask.config.set(own_certificates), ExitStack() as stack:
        assert local_security().tls_ca_file == file
        assert job_security({"scheduler_options": {}}, stack, print) == {"protocol": "tls://", "security": None}
        with dask.config.set({"distributed.comm.tls.scheduler.cert": None}):
            assert local_security().tls_ca_file != file
            assert job_security({"scheduler_options": {}}, stack, print)["security"].tls_ca_file != file


def test_each_job_makes_a_private_scratch_folder_unless_dask_names_one(tmp_path):
    with ExitStack() as stack:
        command = f"TMPDIR={tmp_path}; export TMPDIR; echo {job_scratch('slurm', stack)}"
    made = Path(subprocess.check_output(["sh", "-c", command], text=True).strip())
    assert (made.parent, stat.S_IMODE(made.stat().st_mode)) == (tmp_path, 0o700)
    with dask.config.set({"temporary-directory": str(tmp_path)}), ExitStack() as stack:
        assert job_scratch("slurm", stack) is None
