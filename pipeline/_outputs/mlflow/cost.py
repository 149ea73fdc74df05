"""What publishing a sweep will cost, for ``plan``. This imports nothing of MLflow."""

from marginbench._config.tracking import Tracking, is_database, sqlite_path

# For one configuration of 10 folds, rounded from what reports/benchmarks/scale_mlflow.py measures on one machine.
_SQLITE_SECONDS, _DATABASE_SECONDS, _SERVER_SECONDS = 0.0023, 0.005, 0.1
_KILOBYTES = 26
_SUGGEST_SQLITE_SECONDS = 60  # a server that would take longer gets that advice


def publishing_note(tracking: Tracking | None, configurations: int) -> str:
    """What it costs to publish this many configurations to an empty experiment, and how to avoid or defer that."""
    if tracking is None:
        return "Nothing is published to MLflow; `marginbench report FOLDER tracking.enabled=true` does that later."
    if sqlite_path(tracking.uri):
        each, where = _SQLITE_SECONDS, "on SQLite"
    elif is_database(tracking.uri):
        each, where = _DATABASE_SECONDS, "on a nearby database"
    else:
        each, where = _SERVER_SECONDS, "on a nearby server"
    seconds = each * configurations
    remedy = "tracking.enabled=false skips it, and `marginbench report FOLDER tracking.enabled=true` publishes later."
    if seconds > _SUGGEST_SQLITE_SECONDS and not is_database(tracking.uri):
        remedy += f" A SQLite file as tracking.uri is about {_SERVER_SECONDS / _SQLITE_SECONDS:.0f} times as quick."
    return (
        f"MLflow: {configurations:,} run{'' if configurations == 1 else 's'} at about {1000 * each:g} ms each {where}, "
        f"so {_rough_time(seconds)} and {_rough_size(_KILOBYTES * configurations)} in all, if each has 10 folds and "
        f"none is published yet. That goes on beside the solves and after the tables, which never wait for it. {remedy}"
    )


def _rough_time(seconds: float) -> str:
    if seconds < 1:
        return "under a second"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def _rough_size(kilobytes: float) -> str:
    if kilobytes < 1000:
        return "under 1 MB"
    return f"{kilobytes / 1e3:.0f} MB" if kilobytes < 1e6 else f"{kilobytes / 1e6:.1f} GB"
