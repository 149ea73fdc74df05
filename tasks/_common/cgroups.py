"""The limits that Linux's control groups, of version 1 or 2, put on a process in a container or a batch job."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")


def memory_limits() -> dict[Path, int]:
    """The limit in bytes of each group around this process that has one. All processes in a group share it."""
    limits = {}
    visible = _groups("memory")
    for group in visible:
        # Past memory.high a process is not killed, but it nearly stops.
        texts = [_read(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
        if group.parent not in visible:  # version 1 also tells the limit of the groups that a container hides
            texts += re.findall(r"^hierarchical_memory_limit (\d+)", _read(group / "memory.stat"), re.M)
        if sizes := [int(text) for text in texts if text.isdigit() and int(text)]:
            limits[group] = min(sizes)
    return limits


def cpu_quota() -> float:
    """The least quota of the groups around this process, in cores; infinite if there is none."""
    least = math.inf
    for group in _groups("cpu"):
        words = _read(group / "cpu.max").split() or [
            _read(group / f"cpu.cfs_{kind}_us") for kind in ("quota", "period")
        ]
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            least = min(least, int(words[0]) / int(words[1]))
    return least


def processes(group: Path) -> list[int]:
    """The ids of the processes in a group, and in those inside it."""
    listed = (_read(Path(folder, "cgroup.procs")) for folder, _, _ in os.walk(group))
    return [int(process) for text in listed for process in text.split()]


def _groups(controller: str) -> list[Path]:
    """The folders of this process's own group and of those around it. There are none on other systems."""
    paths = {}
    for line in _read(PROC / "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        paths.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    # Version 2 has one tree, listed without a name, for all the controllers that version 1 has not taken.
    tree = controller if controller in paths else ""
    folders: list[Path] = []
    for root, mount_point in _mounts(tree) if tree in paths else ():
        if paths[tree].is_relative_to(root) and ".." not in (inside := paths[tree].relative_to(root)).parts:
            folders += [mount_point / part for part in (inside, *inside.parents)]
    return folders


def _mounts(tree: str) -> Iterator[tuple[str, Path]]:
    """For each mount of the tree, the group that it starts at, and its folder. A container sees only its own part."""
    for line in _read(PROC / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, options = filesystem.partition(" ")[0], filesystem.rpartition(" ")[2].split(",")
        if (kind == "cgroup" and tree in options) if tree else kind == "cgroup2":
            root, mount_point = map(_unescaped, mount.split()[3:5])
            yield root, Path(mount_point)


def _unescaped(path: str) -> str:
    """The table of mounts writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape").strip()
    except OSError:
        return ""
