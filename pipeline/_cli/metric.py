"""``metric=NAME``, for the commands that show stored results."""

from collections.abc import Sequence

from marginbench.tasks._worker.records import parse_metric

_PREFIX = "metric="


def metric_among(overrides: Sequence[str]) -> tuple[str | None, list[str]]:
    """The metric that the overrides name, if they do, and the other overrides."""
    named = [parse_metric(text.removeprefix(_PREFIX)).name for text in overrides if text.startswith(_PREFIX)]
    return named[-1] if named else None, [text for text in overrides if not text.startswith(_PREFIX)]
