"""The memory and cores that a container or a job allows, on made-up trees of cgroups."""

import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numba
import psutil
import pytest

from marginbench._config.cluster import parse_cluster
from marginbench._config.defaults import defaults
from marginbench._run.cluster import local, memory, task
from marginbench._run.cluster.connection import Cluster
from marginbench.tasks._common import allowance, jit
from marginbench.tasks._common import memory as process_memory
from marginbench.tasks._common.errors import TooLargeError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
GB = 10**9
UNLIMITED = 2**63 - 4096  # how version 1 says it


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    """Puts this process in a made-up cgroup, on a host with 64 GB and 32 cores."""
    monkeypatch.setattr(allowance, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(allowance, "_CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    for module in (local, task):
        monkeypatch.setattr(module, "MEMORY_LIMIT", 64 * GB)
        monkeypatch.setattr(module, "CPU_COUNT", 32)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)

    def lay_out(membership, files):
        for name, text in {
            "membership": membership,
            **{f"groups/{name}": text for name, text in files.items()},
        }.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    caches = (allowance.granted_cores, allowance.shared_memory)
    for cached in caches:
        cached.cache_clear()
    yield lay_out
    for cached in caches:
        cached.cache_clear()


def cluster(**keys):
    return parse_cluster(defaults()["cluster"] | keys)


def worker(threads=1, limit=None):
    return SimpleNamespace(address="tcp://127.0.0.1:1", identity=lambda: {"nthreads": threads, "memory_limit": limit})


LAYOUTS = {
    "version 2, nested": (
        "0::/slurm/job/step",
        {
            "slurm/memory.max": 32 * GB,
            "slurm/job/memory.max": 8 * GB,
            "slurm/job/step/memory.max": "max",
            "slurm/other/memory.max": GB,
            "slurm/cpu.max": "350000 100000",
            "slurm/job/cpu.max": "max 100000",
        },
    ),
    "version 2, in a container": ("0::/", {"memory.max": 9 * GB, "memory.high": 8 * GB, "cpu.max": "200000 50000"}),
    "version 1, beside an empty version 2": (
        "4:memory:/job/step\n2:cpu,cpuacct:/job\n0::/",
        {
            "memory/job/memory.limit_in_bytes": 8 * GB,
            "memory/job/step/memory.limit_in_bytes": UNLIMITED,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/job/cpu.cfs_quota_us": 400000,
            "cpu/job/cpu.cfs_period_us": 100000,
        },
    ),
    "version 1, in a container whose pod has the limit": (
        "4:memory:/pod/box\n2:cpu,cpuacct:/pod/box",
        {
            "memory/memory.limit_in_bytes": UNLIMITED,
            "memory/memory.stat": f"rss 5\nhierarchical_memory_limit {8 * GB}",
            "cpu/cpu.cfs_quota_us": 400000,
            "cpu/cpu.cfs_period_us": 100000,
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_local_cluster_and_an_estimator_keep_to_the_least_limit_around_them(tree, layout, monkeypatch):
    tree(*LAYOUTS[layout])
    started = {}
    monkeypatch.setattr(local, "SpecCluster", lambda **arguments: started.update(arguments) or ExitStack())
    with ExitStack() as stack:
        local.local_cluster(cluster(), stack)
    assert [worker["options"]["memory_limit"] for worker in started["workers"].values()] == [2 * GB] * 4
    assert memory.expected_memory(cluster()) == 1.8 * GB
    with pytest.raises(TooLargeError, match="the limit is 8,000 MB"):
        process_memory.require(9 * GB, "a kernel")


def test_without_cgroups_the_host_counts_and_a_slurm_jobs_cores(monkeypatch):
    assert (process_memory.limit(), local.local_workers(cluster())) == (64 * GB, 32)
    allowance.granted_cores.cache_clear()
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert (local.local_workers(cluster()), local.local_workers(cluster(workers=5))) == (3, 5)


@pytest.mark.parametrize(("name", "share"), [("RLIMIT_AS", 8), ("RLIMIT_DATA", 8), ("RLIMIT_RSS", 2)])
def test_ulimit_bounds_each_process_and_slurms_limit_the_whole_job(monkeypatch, name, share):
    import resource

    def limits(kind):
        return (8 * GB if kind == getattr(resource, name) else resource.RLIM_INFINITY, resource.RLIM_INFINITY)

    monkeypatch.setattr(resource, "getrlimit", limits)
    assert (process_memory.limit(), memory.expected_memory(cluster(workers=4))) == (8 * GB, 0.9 * share * GB)


def test_a_fit_starts_no_more_threads_than_its_quota_unless_told_to(tree, monkeypatch):
    tree("0::/", {"cpu.max": "150000 100000"})
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 32)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert jit._threads(100, work=1e9) == 2
    monkeypatch.setenv("NUMBA_NUM_THREADS", "32")
    assert jit._threads(100, work=1e9) == 32


def test_a_solve_gets_the_least_of_its_shares_of_the_host_the_cgroup_and_the_worker(tree):
    tree("0::/job/step", {"job/memory.max": 6 * GB})
    threads = {"127.0.0.1": 4, "127.0.0.10": 100}
    assert task.default_memory(worker(), {"127.0.0.1": 1}) == 0.9 * 6 * GB
    assert task.default_memory(worker(threads=4), threads) == 0.9 * 6 * GB / 4
    assert task.default_memory(worker(threads=2, limit=GB), threads) == 0.9 * GB / 2
    assert task.default_memory(worker(limit=5 * GB), {"127.0.0.1": 64}) == 0.9 * GB


@pytest.mark.parametrize(("limit", "share"), [(None, 1), (2 * GB, 1), (3 * GB, 3)])
def test_workers_share_their_job_unless_each_was_given_its_part(tree, limit, share):
    """Dask's automatic limit is 2 GB here. The host has two such jobs."""
    tree("0::/job/step", {"job/memory.max": 4 * GB, "job/cpu.max": "400000 100000"})
    assert task.default_memory(worker(limit=limit), {"127.0.0.1": 8}) == 0.9 * share * GB


def test_a_limit_that_a_cluster_of_ours_cannot_meet_gets_a_warning():
    four, jobs = cluster(workers=4), cluster(backend="slurm", workers=9, options={"cores": 2, "memory": "4GB"})
    for settings, limit in [(four, None), (four, 16 * GB), (jobs, 2 * GB), (cluster(address="tcp://a:1"), 999 * GB)]:
        assert list(memory.memory_warnings(settings, limit)) == []
    assert list(memory.memory_warnings(four, 17 * GB, alone=True)) == []
    (warning,) = memory.memory_warnings(four, 17 * GB)
    assert "is 17.0 GB, but each solve has room for 16.0 GB on this machine" in warning
    assert "Lower it to 14.4 GB" in warning
    (warning,) = memory.memory_warnings(jobs, 3 * GB)
    assert "room for 2.0 GB in a job" in warning


def test_plan_and_run_warn_of_a_limit_that_memory_cannot_meet(lab):
    assert "Warning: limits.memory" in lab("plan", lab.sweep(), "limits.memory=100TB").out
    said = []
    ours = Cluster(cluster(workers=4), said.append)
    for limit in (GB, 17 * GB, 17 * GB):
        ours.check_memory(limit, alone=False)
    assert ["limits.memory is 17.0 GB" in warning for warning in said] == [True]
