"""What a job queue's cluster is started with. The user's options win over the site's, and those over the fallback."""

import inspect
import math
import pkgutil
import re
import shutil
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dask.utils import parse_bytes

from marginbench._config.cluster import ANY_LOOPBACK_PORT, BACKENDS, LOOPBACK, ClusterSettings
from marginbench._config.spelling import TEXT_OPTIONS
from marginbench._run.cluster import open_files
from marginbench._run.cluster.site import site_options, with_underscores
from marginbench.tasks._common.checks import listed, whole
from marginbench.tasks._common.errors import InputError

# The site's settings that are needed here. dask-jobqueue reads the others itself.
_FROM_SITE = ("cores", "memory", "interface", "local_directory", "shared_temp_directory")
_WORKER_COMMAND = "distributed.cli.dask_worker"
_PLACING_FLAG = re.compile("--(host|interface|listen-address|contact-address)")
_LISTENING = {"host", "interface"}
# The queues that misread a time which YAML has turned into a number: their unit, and the least number to distrust.
# YAML makes 3600 of 1:00:00, and 120 of 2:00. The other queues count in the unit of the time's last part.
_BARE_WALLTIME = {"slurm": ("minutes", 3600), "oar": ("hours", 120)}
_LEAST_MEMORY = 10**6  # less is surely a number that lacks its unit


@dataclass(frozen=True, kw_only=True)
class JobSize:
    """The bytes of one job, and the solves that it runs at once."""

    memory: int
    threads: int


def backend_and_options(settings: ClusterSettings, say: Callable[[str], None]) -> tuple[Any, dict[str, Any]]:
    """The class of dask-jobqueue, and its arguments. These always have ``cores`` and ``processes``."""
    assert settings.backend is not None and settings.workers is not None
    backend = _import_backend(settings.backend)
    if settings.backend != "local" and not shutil.which(command := backend.job_cls.submit_command.split()[0]):
        raise InputError(f"cluster.backend is {settings.backend}, but its command {command} is not on the PATH")
    options, site = _options_and_site(settings)
    # dask-jobqueue would read these itself, but not as they were written.
    taken = inspect.signature(backend.job_cls).parameters
    options = {name: site[name] for name in TEXT_OPTIONS if name in site and name in taken} | options
    _check_walltime(options.get("walltime"), settings.backend)
    scheduler = options["scheduler_options"] = _scheduler_options(settings, options, site)
    on_loopback = "interface" not in options and not scheduler.keys() & _LISTENING
    options |= _worker_listening(site | options, on_loopback=on_loopback)
    if on_loopback:
        scheduler["host"] = LOOPBACK
        say("The scheduler listens on loopback. For jobs on other machines, set cluster.options.interface.")
    open_files.make_room(settings.workers, each=open_files.FOR_QUEUED_WORKER)
    say(_describe_request(settings, options, site))
    return backend, options


def _import_backend(name: str) -> Any:
    """Importing dask-jobqueue makes Ctrl-C exit with status 0, as if the sweep were done. This undoes that."""
    handler = signal.getsignal(signal.SIGINT)
    backend = pkgutil.resolve_name(f"dask_jobqueue.{BACKENDS[name]}")
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return backend


def _describe_request(settings: ClusterSettings, options: Mapping[str, Any], site: Mapping[str, Any]) -> str:
    """The most that the queue will be asked for. With a site's job size, that can be far more cores than workers."""
    size, given = ("cores", "memory", "processes"), with_underscores(dict(settings.options))
    inherited = [name for name in size if name in site.keys() - given]
    jobs = math.ceil((settings.workers or 1) / options["processes"])
    return (
        f"Each job has {', '.join(f'{name}={options[name]}' for name in size)}. The most at a time: "
        f"jobs={jobs:,}, cores={jobs * options['cores']:,}."
        + (f" The site's Dask config sets {', '.join(inherited)}; cluster.options overrides it." if inherited else "")
    )


def job_size(settings: ClusterSettings) -> JobSize:
    """Raises InputError if the options do not give one."""
    options, _ = _options_and_site(settings)
    threads = options["cores"] // options["processes"] * options["processes"]
    return JobSize(memory=parse_bytes(options["memory"]), threads=threads)


def _options_and_site(settings: ClusterSettings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options with a job's size checked, and all that the site sets."""
    given = with_underscores(dict(settings.options))
    section = str(given.get("config_name", settings.backend))
    site = site_options(section)
    fallback = _mapping("cluster.options.fallback", given.pop("fallback", {}))
    options = {name: value for name, value in fallback.items() if name not in site}
    options |= {name: site[name] for name in _FROM_SITE if name in site} | given

    def origin(name: str) -> str:
        return (
            f"jobqueue.{section}.{name} in Dask's config" if name in site.keys() - given else f"cluster.options.{name}"
        )

    if missing := [f"cluster.options.{name}" for name in ("cores", "memory") if name not in options]:
        raise InputError(f"a job needs a size, and Dask's jobqueue.yaml gives none: set {' and '.join(missing)}")
    cores = whole(1)(origin("cores"), options["cores"])
    _check_memory(origin("memory"), options["memory"])
    # One worker for each core; the back ends' default is fewer, with threads.
    processes = whole(1)(origin("processes"), options.get("processes", site.get("processes", cores)))
    if processes > cores and "processes" in given:
        raise InputError(f"cluster.options.processes is {processes}, which is more than a job's {cores} cores")
    return {**options, "processes": min(processes, cores)}, site


def _scheduler_options(
    settings: ClusterSettings, options: Mapping[str, Any], site: Mapping[str, Any]
) -> dict[str, Any]:
    """dask-jobqueue would drop all of the site's scheduler options as soon as one is given, so they are merged here."""
    given = _mapping("cluster.options.scheduler_options", options.get("scheduler_options", {}))
    merged = _mapping("scheduler-options in Dask's config", site.get("scheduler_options", {}))
    if given.keys() & _LISTENING:  # Dask refuses a host together with an interface
        merged = {name: value for name, value in merged.items() if name not in _LISTENING}
    if settings.dashboard is None:  # the scheduler then still serves HTTP
        merged |= {"dashboard": False, "dashboard_address": ANY_LOOPBACK_PORT}
    elif settings.dashboard != ANY_LOOPBACK_PORT or "dashboard_address" not in merged:
        merged["dashboard_address"] = settings.dashboard
    return merged | given


def _worker_listening(options: Mapping[str, Any], *, on_loopback: bool) -> dict[str, Any]:
    """The option that says where workers listen. Left alone, each has an open dashboard on every interface."""
    if options.get("worker_command", _WORKER_COMMAND) != _WORKER_COMMAND:
        return {}
    extra = listed(options.get("worker_extra_args") or options.get("extra", []))
    host = ["--host", LOOPBACK] if on_loopback and not _PLACING_FLAG.search(str(extra)) else []
    return {"worker_extra_args": [*host, "--no-dashboard", "--dashboard-address", ANY_LOOPBACK_PORT, *extra]}


def _mapping(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{key} must be a mapping, not {value!r}")
    return with_underscores(dict(value))


def _check_memory(key: str, value: Any) -> None:
    try:
        size = parse_bytes(value) if type(value) in (str, int, float) else 0
    except (ValueError, OverflowError):
        size = 0
    if size < _LEAST_MEMORY:
        raise InputError(f"{key} must be a size such as 4GB, not {value!r}")


def _check_walltime(value: object, backend: str) -> None:
    """A wall time is still a number only if its spelling is lost, as in a recorded config or a dict read from YAML."""
    if isinstance(value, int) and backend in _BARE_WALLTIME:
        unit, least = _BARE_WALLTIME[backend]
        if value >= least:
            first, rest = divmod(value, 3600)
            time = f"{first}:{rest // 60:02}:{rest % 60:02}" if first else f"{rest // 60}:{rest % 60:02}"
            raise InputError(
                f"cluster.options.walltime is the number {value}, which is what YAML makes of {time} without quotes. "
                f'Write it in quotes: "{time}", or "{value}" if you mean so many {unit}'
            )
