"""Sweeps over TLS on hosts that share no sweep folder, through a slow network with partitions that heal.

Run it as root:  .venv/bin/python tests/hosts/partitions.py
"""

import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from network import Host, check, main, make_hosts, run, until
from sweeps import LARGE_SWEEP, Sweep

PROGRAMS = {"vde_switch": "vde-switch", "wirefilter": "vde-wirefilter", "openssl": "openssl", "ping": "iputils-ping"}
DELAY_MS, JITTER_MS = 20, 5  # each way, on the link of every host but the scheduler's
SHORT_SECONDS = 10
MOVE_SECONDS = 60  # within which a silent worker must be named and its solve started elsewhere


def scenario(folder: Path) -> None:
    head, driver, *nodes = make_hosts(folder, ["head", "driver", "node1", "node2"])
    (private := folder / "driver").mkdir()
    for host in (head, *nodes):
        host.hide(private)
    for host in (driver, *nodes):
        host.delay(DELAY_MS, JITTER_MS)
    sweep = Sweep(driver, private, "large", LARGE_SWEEP)
    for host in (head, *nodes):
        check(not host.run("ls", "-A", private), f"{host.name} can see the sweep's folder")
    for host in (driver, *nodes):
        milliseconds = float(re.findall(r"= [\d.]+/([\d.]+)/", host.run("ping", "-c", 5, "-i", 0.2, head.address))[0])
        check(milliseconds > DELAY_MS, f"the link of {host.name} has no delay")
        print(f"A round trip from {host.name} to the scheduler takes {milliseconds:.0f} ms.")
    tls = tls_settings(folder)

    print("With Dask's own timeouts:")
    with swept(sweep, "default", head, nodes, 8786, tls):
        for host in (nodes[0], driver):
            short_partition(sweep, host, nodes)
        long_partition(sweep, nodes[1])

    print("With connections that outlast the partition:")
    with swept(sweep, "patient", head, nodes, 8796, tls | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "600s"}):
        long_partition(sweep, nodes[1])
        healed = time.monotonic()
        sweep.until(lambda: f"Back at work: worker tls://{nodes[1].address}" in sweep.said(), "the worker's return")
        sweep.until_solving(nodes[1])
        print(f"  It was solving again {time.monotonic() - healed:.0f} s after the partition healed.")


def tls_settings(folder: Path) -> dict[str, str]:
    """Dask's variables for one self-signed certificate, with plain TCP refused."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    run("openssl", "req", "-x509", "-nodes", "-days", 1, "-subj", "/CN=test", "-out", certificate, "-keyout", key)
    settings = {"REQUIRE_ENCRYPTION": True, "TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__CERT": certificate, f"TLS__{role}__KEY": key}
    return {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}


@contextmanager
def swept(
    sweep: Sweep, name: str, head: Host, nodes: Sequence[Host], port: int, settings: dict[str, str]
) -> Iterator[None]:
    """A new cluster with a worker on each node. The block runs in mid-sweep, and then the results are checked."""
    address, dask = f"tls://{head.address}:{port}", [sys.executable, "-m", "dask"]
    quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = [head.start(f"{name}-scheduler", *dask, "scheduler", "--host", address, *quiet, **settings)]
    until(lambda: head.run("ss", "-Hlt", f"sport = {port}"), "the scheduler")
    for node in nodes:
        worker = [*dask, "worker", address, "--host", node.address, "--nthreads", 1, *quiet]
        processes.append(node.start(f"{name}-{node.name}", *worker, PACE_FOLDER=str(sweep.pace), **settings))
    sweep.start(name, f"cluster.address={address}", **settings)
    sweep.until_solving(*nodes)
    yield
    sweep.finish(nodes)
    for process in processes:
        process.terminate()


def short_partition(sweep: Sweep, host: Host, nodes: Sequence[Host]) -> None:
    host.cut_off()
    time.sleep(SHORT_SECONDS / 2)  # for the batches under way to end
    before = len(sweep.starts())
    time.sleep(SHORT_SECONDS / 2)
    working = {start.host for start in sweep.starts()[before:]}
    expected = {node.name for node in nodes} - {host.name} if host in nodes else set()
    check(working == expected, f"with {host.name} cut off, solves started on {working or 'no host'}")
    host.reconnect()
    healed = time.monotonic()
    sweep.until_solving(*nodes)
    check(not re.search("Lost worker|No heartbeat", sweep.said()), "a short partition cost a worker")
    print(f"  {host.name} was cut off for {SHORT_SECONDS} s; all were solving {time.monotonic() - healed:.0f} s later.")


def long_partition(sweep: Sweep, node: Host) -> None:
    def started_here() -> list[str]:
        return [start.problem for start in sweep.starts() if start.host == node.name]

    # Just after a solve starts, so that its answer cannot get out.
    count = len(started_here())
    stranded = sweep.until(lambda: started_here()[count:], f"a solve on {node.name}")[-1]
    node.cut_off()
    cut = time.monotonic()
    words = rf"(Lost|No heartbeat for \d+ s from) worker tls://{node.address}:\d+"
    named = sweep.until(lambda: re.search(words, sweep.said()), f"the driver to name {node.name}", MOVE_SECONDS)
    print(f'  {node.name} was cut off, and after {time.monotonic() - cut:.0f} s the driver said "{named[0]}".')
    sweep.until(
        lambda: any(start.problem == stranded and start.host != node.name for start in sweep.starts()),
        "its solve to move",
        MOVE_SECONDS - (time.monotonic() - cut),
    )
    print(f"  Its solve had started on another host after {time.monotonic() - cut:.0f} s.")
    node.reconnect()


if __name__ == "__main__":
    main(scenario, PROGRAMS, minutes=15)
