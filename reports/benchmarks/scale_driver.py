"""Running a whole ``marginbench`` command, and measuring its driver."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

SWEEP = "sweep.yaml"


@dataclass(frozen=True, kw_only=True)
class Ran:
    """One whole command. On a local cluster, the driver's process holds the scheduler too."""

    status: int
    wall: float
    driver_cpu: float
    driver_mb: float


def sweep_folder(root: Path, config: Mapping[str, object]) -> Path:
    """A new folder with a sweep file on iris, whose output is ``out``."""
    folder = Path(tempfile.mkdtemp(dir=root))
    defaults = {"datasets": "iris", "output": "out", "tracking": {"enabled": False}}
    (folder / SWEEP).write_text(yaml.safe_dump({**defaults, **config}))
    return folder


def command(folder: Path, name: str = "run", meanwhile: Callable[[psutil.Process], None] | None = None) -> Ran:
    """Run the folder's sweep. ``meanwhile`` is called with the driver again and again, and may kill it."""
    start, peak, cpu = time.perf_counter(), 0.0, 0.0
    with open(folder / "driver.log", "a") as log:
        arguments = [sys.executable, "-m", "marginbench", name, SWEEP]
        driver = psutil.Popen(arguments, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    try:
        while driver.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                peak, cpu = _peak_mb(driver), sum(driver.cpu_times()[:2])
            if meanwhile:
                meanwhile(driver)
            time.sleep(0.05)
    finally:
        with suppress(psutil.Error):
            driver.kill()
    ran = Ran(status=driver.returncode, wall=time.perf_counter() - start, driver_cpu=cpu, driver_mb=peak)
    print(name, ran, file=sys.stderr, flush=True)
    if ran.status > 0:
        raise SystemExit(f"{name} ended with status {ran.status}:\n{(folder / 'driver.log').read_text()[-2000:]}")
    return ran


def _peak_mb(process: psutil.Process) -> float:
    """The resident peak as Linux itself keeps it, so that none can fall between two looks."""
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
