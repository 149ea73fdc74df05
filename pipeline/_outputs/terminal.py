"""What a running sweep shows. Users' text is never read as markup, nor obeyed by the terminal."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.segment import Segment
from rich.text import Text

from marginbench._analysis.labels import setting
from marginbench._store.columns import LABELS
from marginbench.tasks._common.secrets import redact
from marginbench.tasks._common.wording import listing, printable
from marginbench.tasks._declarations.axes import SOLVER
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families.registry import ADDED_AXES, AXES, default_value
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.job import Fold

_MOST_FAILURES = 30  # more would scroll the progress out of sight
_MOST_CLASSES = 12
_LONG_BACKLOG = 200  # MLflow runs; fewer take only seconds to write
_PUBLISH_SECONDS = 15  # between lines about them
_QUIET = (Status.SOLVED, Status.UNCERTIFIED)


class _TextConsole(Console):
    """Shows each control character as a symbol. Rich would pass on the escape sequences that a name may hold."""

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        if isinstance(renderable, Text):
            renderable = renderable.copy()
            renderable.plain = printable(renderable.plain)
        return super().render(renderable, options)


class Terminal:
    """A command's console. ``hide`` masks a sweep's secrets in what users' code says, as output is often logged."""

    def __init__(self) -> None:
        self.hide: Callable[[str], str] = redact
        # In a notebook, plain lines: Rich's display there needs widgets, and gives each line a block of its own.
        self.console = _TextConsole(markup=False, highlight=False, emoji=False, force_jupyter=False)
        self._failures = 0
        self._published_at = 0.0

    def say(self, message: str) -> None:
        # Unwrapped, so that paths and commands can be copied.
        self.console.print(redact(message), soft_wrap=True)

    def introduce(self, datasets: Mapping[str, Mapping[str, Any]], notes: Iterable[str]) -> None:
        for name, dataset in datasets.items():
            counts = [f"{c}: {n:,}" for c, n in zip(dataset["class_names"], dataset["class_counts"], strict=True)]
            classes = listing(counts, _MOST_CLASSES)
            self.say(
                f"{name}: {dataset['rows']:,} rows, {dataset['features']:,} features, {len(counts)} classes ({classes})"
            )
            for note in dataset["notes"]:
                self.say(f"  {note}")
        for note in notes:
            self.say(note)

    @staticmethod
    def name(labels: Mapping[str, Any]) -> str:
        """A name that no other configuration has, such as ``svc on iris (noise=0.3, kernel=rbf, c=1.0, ...)``."""
        settings = ", ".join(
            setting(name, labels[name]) for name in LABELS if name in labels and _is_shown(name, labels)
        )
        return f"{labels['formulation']} on {labels['dataset']} ({settings})"

    def outcome(self, labels: Mapping[str, Any], fold: Fold, answer: Answer) -> None:
        """Show a solve that did not end well, as it happens."""
        status, message = str(answer.status), answer.message or ""
        if failure := answer.scoring_failure:
            status, message = "no worst case", failure.message
        elif answer.status in _QUIET:
            return
        self._failures += 1
        if self._failures <= _MOST_FAILURES:
            inner = f", inner fold {fold.inner.position}" if fold.inner else ""
            place = f"repeat {fold.repeat}, fold {fold.index}{inner}"
            self.say(self.hide(f"{status}: {self.name(labels)}, {place}: {message}"))
        elif self._failures == _MOST_FAILURES + 1:
            self.say("Further failures are not shown here; the report and tables/failures.csv will list them.")

    @contextmanager
    def progress(self, title: str, *, total: int, done: int) -> Iterator[Callable[[int], None]]:
        """A bar on a terminal. In a log file, a line at each tenth."""
        columns = (TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
        with Progress(*columns, console=self.console, refresh_per_second=4) as bar:
            task = bar.add_task(title, total=total, completed=done)

            def advance(count: int) -> None:
                nonlocal done
                before, done = done, done + count
                bar.advance(task, count)
                if not self.console.is_terminal and 10 * before // total < 10 * done // total < 10:
                    self.say(f"{title} {done:,}/{total:,}")

            yield advance

    def publishing(self, written: int, total: int) -> None:
        """Show the progress of a backlog of MLflow runs that is long enough to look like a hang."""
        if total > _LONG_BACKLOG and 0 < written < total and time.monotonic() - self._published_at > _PUBLISH_SECONDS:
            self._published_at = time.monotonic()
            self.say(f"publishing to MLflow {written:,}/{total:,}")


def _is_shown(name: str, labels: Mapping[str, Any]) -> bool:
    """Whether a label is in a configuration's name. The less usual axes are left out while at their defaults."""
    if (axis := AXES.get(name)) is None:
        return name not in ("formulation", "dataset", "family")
    usual = axis is SOLVER or (axis.curve is not None and axis not in ADDED_AXES)
    return usual or labels[name] != default_value(axis, labels)
