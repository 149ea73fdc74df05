"""Test hosts on this machine, each with its own network, host name and view of the files. Linux only, as root.

A script runs inside namespaces of its own, with its files in memory. When it ends, in whatever way, the kernel ends
its processes and removes its links and mounts. It has no route to any other machine.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
INTERFACE = "eth0"
_FOLDER_VARIABLE = "TEST_HOSTS_FOLDER"
_PROGRAMS = {"ip": "iproute2", "unshare": "util-linux", "nsenter": "util-linux", "setpriv": "util-linux"}
_LOG_LINES = 25  # shown of each log after a failure


class CheckError(Exception):
    """Something was not as it should be."""


def check(holds: object, otherwise: str) -> None:
    if not holds:
        raise CheckError(otherwise)


def until(condition: Callable[[], T], what: str, seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        check(time.monotonic() < deadline, f"waited {seconds:g} s in vain for {what}")
        time.sleep(0.25)
    return value


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    check(done.returncode == 0, f"{' '.join(map(str, command))} failed: {done.stderr.strip()}")
    return done.stdout


def main(scenario: Callable[[Path], None], programs: Mapping[str, str], minutes: float) -> None:
    """Run ``scenario`` with an empty folder, and exit. ``programs`` has the Debian package of each that it needs."""
    if _FOLDER_VARIABLE in os.environ:
        sys.exit(_play(scenario, Path(os.environ[_FOLDER_VARIABLE])))
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("This script makes network namespaces, so it needs Linux and root.")
    if missing := {package for program, package in {**_PROGRAMS, **programs}.items() if not shutil.which(program)}:
        sys.exit(f"First install these Debian packages: {' '.join(sorted(missing))}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    apart = ["setpriv", "--pdeathsig=KILL", "unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    reaper = ["bash", "-c", '"$@"; exit', "bash"]  # as process 1, it collects the daemons that end
    with tempfile.TemporaryDirectory(prefix="test-hosts-") as folder:
        command, variables = [*apart, *reaper, sys.executable, "-u", *sys.argv], os.environ | {_FOLDER_VARIABLE: folder}
        try:
            sys.exit(subprocess.run(command, env=variables, timeout=60 * minutes, start_new_session=True).returncode)
        except subprocess.TimeoutExpired:
            sys.exit(f"FAILED: not finished after {minutes:g} minutes")
        except KeyboardInterrupt:
            sys.exit("Interrupted")


def _play(scenario: Callable[[Path], None], folder: Path) -> int:
    run("mount", "-t", "tmpfs", "-o", "mode=755", "none", folder)
    for name in ("logs", "home", "tmp"):
        (folder / name).mkdir()
    for name in [name for name in os.environ if name.startswith(("DASK_", "SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_"))]:
        del os.environ[name]
    os.environ.update(HOME=str(folder / "home"), TMPDIR=str(folder / "tmp"), MLFLOW_DISABLE_TELEMETRY="true")
    try:
        scenario(folder)
    except (CheckError, subprocess.TimeoutExpired) as error:
        for log in sorted((folder / "logs").iterdir()):
            if lines := log.read_text(errors="replace").splitlines():
                print(f"--- {log.name}", *lines[-_LOG_LINES:], sep="\n")
        print(f"FAILED: {error}")
        return 1
    print("PASSED")
    return 0


class Host:
    """A host on the network's bridge."""

    def __init__(self, name: str, number: int, folder: Path) -> None:
        self.name, self.address, self.mac = name, f"10.77.0.{number}", f"02:00:00:00:00:{number:02x}"
        self._folder, self._port = folder, f"to-{name}"
        holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", f"hostname {name} && echo && exec sleep infinity"],
            stdout=subprocess.PIPE,
        )
        check(holder.stdout and holder.stdout.readline(), f"cannot make the namespaces of {name}")
        self._enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount"]
        run("ip", "link", "add", self._port, "type", "veth", "peer", INTERFACE, "netns", holder.pid)
        self.run("ip", "link", "set", INTERFACE, "address", self.mac, "up")
        self.run("ip", "address", "add", f"{self.address}/24", "dev", INTERFACE)
        self.run("ip", "link", "set", "lo", "up")
        self.reconnect()

    def run(self, *command: object) -> str:
        return run(*self._enter, *command)

    def start(self, log: str, *command: object, cwd: Path | None = None, **variables: str) -> subprocess.Popen[bytes]:
        """Start a program here, with its output in ``logs/<log>``."""
        with open(self._folder / "logs" / log, "ab") as file:
            return subprocess.Popen(
                [*self._enter, "env", f"--chdir={cwd or self._folder / 'home'}", *map(str, command)],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

    def hide(self, folder: Path) -> None:
        """Cover a folder with an empty one, for this host alone."""
        self.run("mount", "-t", "tmpfs", "none", folder)

    def delay(self, milliseconds: int, jitter: int) -> None:
        """Send this host's packets, both ways, through VDE's wirefilter. Not every kernel has netem."""
        near, far, bridge = (f"{kind}-{self.name}" for kind in ("a", "b", "br"))
        run("ip", "link", "add", bridge, "up", "type", "bridge")
        for tap in (near, far):
            run("ip", "tuntap", "add", tap, "mode", "tap")
        for link in (self._port, near):
            run("ip", "link", "set", link, "master", bridge, "up")
        hub = self._folder / f"hub-{self.name}"
        with open(self._folder / "logs" / f"delay-{self.name}", "ab") as log:
            options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}  # both end when their input does
            self._relays = [subprocess.Popen(["vde_switch", "--hub", "--tap", near, "--sock", hub], **options)]
            until((hub / "ctl").exists, f"the hub of {self.name}")
            wire = ["wirefilter", "-v", f"{hub}:tap://{far}", "-d", f"{milliseconds}+{jitter}"]
            self._relays.append(subprocess.Popen(wire, **options))
        self._port = far
        self.reconnect()

    def cut_off(self) -> None:
        """Lose every packet to or from this host, in silence: its own link stays up."""
        run("ip", "link", "set", self._port, "nomaster")

    def reconnect(self) -> None:
        run("ip", "link", "set", self._port, "master", "switch", "up")


def make_hosts(folder: Path, names: Sequence[str]) -> list[Host]:
    """Hosts that know each other's names."""
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", "switch", "up", "type", "bridge")
    hosts = [Host(name, number, folder) for number, name in enumerate(names, start=1)]
    (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{each.address} {each.name}\n" for each in hosts))
    for host in hosts:
        host.run("mount", "--bind", folder / "hosts", "/etc/hosts")  # only this host sees the mount
        for other in hosts:
            # Without these, a failed look-up would tell a host that it has been cut off.
            if other is not host:
                host.run("ip", "neighbour", "add", other.address, "lladdr", other.mac, "dev", INTERFACE)
    return hosts
