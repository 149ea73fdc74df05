"""What a job queue is asked for, given the user's options and the site's."""

import os
import re
import signal
import sys
from copy import deepcopy

import dask
import pytest
from dask_jobqueue.slurm import SLURMJob

from marginbench import InputError
from marginbench._config.cluster import parse_cluster
from marginbench._config.compose import compose
from marginbench._config.defaults import defaults
from marginbench._run.cluster import connection
from marginbench._run.cluster.job_options import job_options
from marginbench._run.cluster.job_queue import _backend
from marginbench._run.cluster.memory import expected_memory
from marginbench._store.folder import write_config

SIZE = {"cores": 1, "memory": "1GB"}


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Gives Dask a jobqueue.yaml with those lines for Slurm, in place of this machine's own files."""
    (tmp_path / "sbatch").touch(mode=0o755)
    (tmp_path / "dask").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    paths, config = list(dask.config.paths), deepcopy(dask.config.config)
    dask.config.paths[:] = [str(tmp_path / "dask")]

    def write(*lines):
        text = "".join(f"    {line}\n" for line in lines)
        (tmp_path / "dask/jobqueue.yaml").write_text(f"jobqueue:\n  slurm:\n{text}" if lines else "")
        dask.config.refresh()

    write()
    yield write
    dask.config.paths[:] = paths
    dask.config.config.clear()
    dask.config.config.update(config)


def composed(*arguments):
    return parse_cluster(compose([str(argument) for argument in arguments])[0].data["cluster"])


def slurm(dashboard="127.0.0.1:0", workers=4, **options):
    given = {"backend": "slurm", "workers": workers, "dashboard": dashboard, "options": options}
    return parse_cluster(defaults()["cluster"] | given)


def script(settings):
    options = job_options(settings, print).maps[0]
    del options["scheduler_options"]
    return SLURMJob("tcp://127.0.0.1:1", name="worker", **options).job_script()


def directives(settings):
    return dict(re.findall(r"^#SBATCH (\S+?)[ =](.*)$", script(settings), re.M))


@pytest.mark.parametrize("walltime", ["12:00:00", "30:00", "60", "4320"])
def test_a_sweep_files_options_reach_the_queue_as_written(tmp_path, walltime):
    options = f"{{walltime: {walltime}, account: 0123, queue: on, cores: 2, memory: 1GB, death_timeout: 1:30}}"
    (tmp_path / "a.yaml").write_text(f"cluster: {{backend: slurm, workers: 2, options: {options}}}")
    settings = composed("a.yaml")
    assert directives(settings).items() >= {"-t": walltime, "-A": "0123", "-p": "on"}.items()
    assert "--death-timeout 90 " in script(settings)


def test_a_file_under_config_dir_is_read_as_written_and_an_override_wins(tmp_path):
    (tmp_path / "own/cluster").mkdir(parents=True)
    (tmp_path / "own/cluster/ours.yaml").write_text("defaults: [slurm]\noptions: {walltime: 30:00}")
    arguments = ["--config-dir", tmp_path / "own", "cluster=ours"]
    assert directives(composed(*arguments))["-t"] == "30:00"
    assert directives(composed(*arguments, "cluster.options.walltime=1800"))["-t"] == "1800"


def test_a_recorded_wall_time_that_was_misread_is_refused(tmp_path):
    cluster = {"backend": "slurm", "workers": 1}
    write_config(tmp_path, {"cluster": cluster | {"options": SIZE | {"walltime": 43200}}})
    with pytest.raises(InputError, match='in quotes: "12:00:00", or "43200" if you mean so many minutes'):
        script(composed("config.yaml"))
    for walltime in (60, "43200", "12:00:00"):
        write_config(tmp_path, {"cluster": cluster | {"options": SIZE | {"walltime": walltime}}})
        assert directives(composed("config.yaml"))["-t"] == str(walltime)


def test_the_user_wins_over_the_site_and_the_site_over_the_fallback(site):
    def asked(settings):
        found = directives(settings)
        return found["--cpus-per-task"], found["--mem"], found["-t"]

    shipped = composed("cluster=slurm")
    assert asked(shipped) == ("1", "4G", "08:00:00")
    assert asked(slurm(**SIZE))[2] == "00:30:00"  # without cluster=slurm, dask-jobqueue's default
    site("cores: 8", "memory: 16GiB", "walltime: '12:00:00'", "account: '0123'")
    assert asked(shipped) == asked(slurm()) == ("8", "16G", "12:00:00")
    assert directives(shipped)["-A"] == "0123"
    assert "--nthreads 1 --memory-limit 2.00GiB --nworkers 8" in script(shipped)
    assert expected_memory(shipped) == 0.9 * 2**31
    assert asked(slurm(cores=2, walltime="1:00:00")) == ("2", "16G", "1:00:00")
    site("walltime: '00:30:00'")  # which is also dask-jobqueue's default
    assert asked(shipped) == ("1", "4G", "00:30:00")
    with dask.config.set({"jobqueue.slurm.walltime": "2:00:00"}):
        assert asked(shipped)[2] == "2:00:00"


@pytest.mark.parametrize("walltime", ["12:00:00", "30:00", "60"])
def test_a_sites_options_without_quotes_are_taken_as_written(site, walltime):
    site(f"walltime: {walltime}", "account: 0123")
    found = directives(composed("cluster=slurm"))
    assert (found["-t"], found["-A"]) == (walltime, "0123")
    assert directives(composed("cluster=slurm", "cluster.options.walltime=2:00:00"))["-t"] == "2:00:00"


def test_the_site_may_name_the_folder_for_the_jobs_key(site):
    site("shared-temp-directory: /scratch/$USER")
    assert job_options(slurm(**SIZE), print)["shared_temp_directory"] == "/scratch/$USER"


def test_the_sites_processes_hold_as_far_as_there_are_cores(site):
    site("cores: 9", "processes: 4", "memory: 8GB")
    assert re.search("--nthreads 2 .* --nworkers 4", script(slurm()))
    assert expected_memory(slurm()) == 0.9e9
    assert re.search("--nthreads 1 .* --nworkers 2", script(slurm(cores=2)))


LOCAL = {"dashboard_address": "127.0.0.1:0"}
THEIRS = "scheduler-options: {interface: ib1, port: 8786, dashboard_address: ':8787'}"
MERGED = {"interface": "ib1", "port": 8786, "dashboard_address": ":8787"}


@pytest.mark.parametrize(
    ("line", "options", "expected"),
    [
        ("queue: a", {}, LOCAL | {"host": "127.0.0.1"}),
        ("queue: a", {"scheduler_options": {"host": None}}, LOCAL | {"host": "127.0.0.1"}),
        ("scheduler-options: {port: 8786}", {}, LOCAL | {"host": "127.0.0.1", "port": 8786}),
        ("interface: ib0", {}, LOCAL),
        (THEIRS, {}, MERGED),
        (THEIRS, {"scheduler_options": {"host": "head"}}, {"host": "head", "port": 8786, "dashboard_address": ":8787"}),
        (THEIRS, {"dashboard": "127.0.0.1:9"}, MERGED | {"dashboard_address": "127.0.0.1:9"}),
        (THEIRS, {"dashboard": None}, MERGED | LOCAL | {"dashboard": False}),
    ],
)
def test_the_scheduler_listens_where_it_was_told_and_else_on_loopback(site, line, options, expected):
    site(line, "worker-extra-args: [--lifetime, 1h]")
    said, settings = [], slurm(**SIZE, **options)
    assert job_options(settings, said.append)["scheduler_options"] == expected
    on_loopback = expected.get("host") == "127.0.0.1"
    assert ("loopback" in said[0]) == on_loopback == ("--host 127.0.0.1" in script(settings))
    assert "--no-dashboard --dashboard-address 127.0.0.1:0 --lifetime 1h" in script(settings)
    assert ("--interface ib0" in script(settings)) == (line == "interface: ib0")


@pytest.mark.parametrize(
    ("line", "options", "words"),
    [
        ("memory: 1GB", {}, "set cluster.options.cores$"),
        ("cores: many", {"memory": "1GB"}, "cores in Dask's config of the job queue must be a whole number"),
        ("cores: 2", {"memory": 16}, "cluster.options.memory must be a size"),
        ("cores: 2", {"memory": "1GB", "processes": 3}, "more than a job's 2 cores"),
        ("cores: 2", {"memory": "1GB", "scheduler_options": "ib0"}, "scheduler_options must be a mapping"),
    ],
)
def test_bad_options_are_named(site, line, options, words):
    site(line)
    with pytest.raises(InputError, match=words):
        script(slurm(**options))


@pytest.mark.parametrize(("before", "after"), [((256, 4096), [4096]), ((256, 10**6), [20_000]), ((10**5, 10**6), [])])
def test_the_limit_on_open_files_is_raised_as_far_as_allowed_and_never_lowered(monkeypatch, before, after):
    resource, raised = pytest.importorskip("resource"), []
    monkeypatch.setattr(connection, "_OPEN_FILES", 20_000)
    monkeypatch.setattr(resource, "getrlimit", lambda _: before)
    monkeypatch.setattr(resource, "setrlimit", lambda _, limits: raised.append(limits[0]))
    connection._allow_open_files()
    assert raised == after


def test_the_most_that_the_queue_is_asked_for_is_stated(site):
    site("cores: 32", "processes: 1")
    said = []
    job_options(slurm(workers=16, memory="8GB"), said.append)
    assert "cores=32, memory=8GB, processes=1, walltime=00:30:00. The most at a time: jobs=16, cores=512." in said[-1]


def test_importing_a_back_end_leaves_ctrl_c_as_it_was(monkeypatch):
    for name in ("dask_jobqueue", "dask_jobqueue.runner", "dask_jobqueue.slurm"):
        monkeypatch.delitem(sys.modules, name)
    handler = signal.getsignal(signal.SIGINT)
    _backend("slurm")
    assert signal.getsignal(signal.SIGINT) is handler
