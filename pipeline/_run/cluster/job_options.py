"""The arguments of dask-jobqueue's class for a queue. That class reads the site's settings from Dask's config."""

import math
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

import dask
from dask.utils import parse_bytes

from marginbench._config.cluster import ANY_LOOPBACK_PORT, LOOPBACK, ClusterSettings, memory_bytes
from marginbench._config.yaml_files import TEXT_OPTIONS, as_written
from marginbench.tasks._common.checks import listed, whole
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import value_at

_WORKER_COMMAND = "distributed.cli.dask_worker"
_PLACING_FLAG = re.compile("--(host|interface|listen-address|contact-address)")
_LISTENING = {"host", "interface"}
# The queues that misread a time which YAML has turned into a number: their unit, and the least number to distrust.
# YAML makes 3600 of 1:00:00, and 120 of 2:00. The other queues count in the unit of the time's last part.
_WALLTIME_NUMBERS = {"slurm": ("minutes", 3600), "oar": ("hours", 120)}

# The options in force: first those to pass to dask-jobqueue, and behind them the site's, which it reads itself.
Options = ChainMap[str, Any]


def job_options(settings: ClusterSettings, say: Callable[[str], None]) -> Options:
    """The checked options, with loopback wherever they do not say where to listen."""
    options = _sized_options(settings)
    _check_walltime(options, settings)
    scheduler = options["scheduler_options"] = _scheduler_options(options, settings)
    on_loopback = "interface" not in options and not scheduler.keys() & _LISTENING
    if on_loopback:
        scheduler["host"] = LOOPBACK
        say("The scheduler listens on loopback. For jobs on other machines, set cluster.options.interface.")
    if options.get("worker_command", _WORKER_COMMAND) == _WORKER_COMMAND:
        # Left alone, each worker has an open dashboard on every interface.
        extra = listed(options.get("worker_extra_args") or options.get("extra", []))
        host = ["--host", LOOPBACK] if on_loopback and not _PLACING_FLAG.search(str(extra)) else []
        options["worker_extra_args"] = [*host, "--no-dashboard", "--dashboard-address", ANY_LOOPBACK_PORT, *extra]
    # dask-jobqueue's own wall time is too short to go unsaid.
    shown = {"walltime": dask.config.get(f"jobqueue.{options.get('config_name', settings.backend)}.walltime", None)}
    shown |= options
    size = ", ".join(f"{key}={shown[key]}" for key in ("cores", "memory", "processes", "walltime") if shown[key])
    # With a site's size of job, this can be far more cores than workers.
    jobs = math.ceil((settings.workers or 1) / options["processes"])
    say(f"Each job has {size}. The most at a time: jobs={jobs:,}, cores={jobs * options['cores']:,}.")
    return options


def job_memory_and_threads(settings: ClusterSettings) -> tuple[int, int]:
    """The bytes of one job, and the solves that it runs at once."""
    options = _sized_options(settings)
    return parse_bytes(options["memory"]), options["cores"] // options["processes"] * options["processes"]


def _sized_options(settings: ClusterSettings) -> Options:
    """The options with ``fallback`` applied, and with valid ``cores``, ``memory`` and ``processes``."""
    given = _arguments("cluster.options", settings.options)
    site = _site_options(section := str(given.get("config_name", settings.backend)))
    written = {name: _as_written(section, name, site[name]) for name in TEXT_OPTIONS if name in site}
    fallback = _arguments("cluster.options.fallback", given.pop("fallback", {}))
    options = ChainMap({name: value for name, value in fallback.items() if name not in site} | written | given, site)
    if missing := [f"cluster.options.{name}" for name in ("cores", "memory") if name not in options]:
        raise InputError(f"a job needs a size, and Dask's jobqueue.yaml gives none: set {' and '.join(missing)}")
    cores = whole(1)(_origin("cores", options), options["cores"])
    if memory_bytes(options["memory"]) is None:
        raise InputError(f"{_origin('memory', options)} must be a size such as 4GB, not {options['memory']!r}")
    # One worker for each core; the back ends' default is fewer, with threads.
    processes = whole(1)(_origin("processes", options), options.get("processes", cores))
    if processes > cores and "processes" in given:
        raise InputError(f"cluster.options.processes is {processes}, which is more than a job's {cores} cores")
    options["processes"] = min(processes, cores)
    return options


def _site_options(section: str) -> dict[str, Any]:
    """What Dask's config sets for a queue, without dask-jobqueue's defaults unless the site has written them down."""
    current, defaults, written = (
        _arguments(f"jobqueue.{section}", dask.config.get(f"jobqueue.{section}", None, config) or {})
        for config in (dask.config.config, dask.config.merge(*dask.config.defaults), dask.config.collect())
    )
    return {name: value for name, value in current.items() if name in written or value != defaults.get(name)}


def _as_written(section: str, name: str, value: Any) -> Any:
    """A site's option as its file spells it: YAML makes 83 of the account 0123, and 43200 of 12:00:00."""
    if isinstance(value, str):
        return value
    place = ("jobqueue", section, name)
    for path, config in reversed(list(dask.config.collect_yaml(dask.config.paths, return_paths=True))):
        if value_at(config, place) == value:
            return value_at(as_written(path.read_text()), place)
    return value


def _scheduler_options(options: Options, settings: ClusterSettings) -> dict[str, Any]:
    """The site's options for the scheduler under the user's. dask-jobqueue would drop them all if one is given."""
    given, site = (_arguments("scheduler_options", layer.get("scheduler_options", {})) for layer in options.maps)
    if given.keys() & _LISTENING:  # Dask refuses a host together with an interface
        site = {name: value for name, value in site.items() if name not in _LISTENING}
    if settings.dashboard is None:  # the scheduler then still serves HTTP
        site |= {"dashboard": False, "dashboard_address": ANY_LOOPBACK_PORT}
    elif settings.dashboard != ANY_LOOPBACK_PORT or "dashboard_address" not in site:
        site["dashboard_address"] = settings.dashboard
    return site | given


def _check_walltime(options: Options, settings: ClusterSettings) -> None:
    """Refuse a number that YAML may have made of a time, where no file shows how it was written."""
    if isinstance(number := options.get("walltime"), int) and settings.backend in _WALLTIME_NUMBERS:
        unit, least = _WALLTIME_NUMBERS[settings.backend]
        if number >= least:
            hours, rest = divmod(number, 3600)
            time = f"{hours}:{rest // 60:02}:{rest % 60:02}" if hours else f"{rest // 60}:{rest % 60:02}"
            raise InputError(
                f"the queue's walltime is the number {number}, which is what YAML makes of {time} without "
                f'quotes. Set cluster.options.walltime, in quotes: "{time}", or "{number}" if you mean so many {unit}'
            )


def _origin(name: str, options: Options) -> str:
    return f"cluster.options.{name}" if name in options.maps[0] else f"{name} in Dask's config of the job queue"


def _arguments(key: str, options: object) -> dict[str, Any]:
    """The options that are set, under the names of Python's arguments. Dask's files use hyphens."""
    if not isinstance(options, Mapping):
        raise InputError(f"{key} must be a mapping, not {options!r}")
    return {str(name).replace("-", "_"): value for name, value in options.items() if value not in (None, "")}
