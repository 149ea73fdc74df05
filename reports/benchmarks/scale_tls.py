"""What TLS costs a local cluster. Run alone, on a quiet machine, it prints its section of reports/scale.md."""

import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest import mock

from distributed import Client, Security
from page import provenance, seconds, table

import marginbench
from marginbench._config.cluster import parse_cluster
from marginbench._config.defaults import defaults
from marginbench._run.cluster import security
from marginbench._run.cluster.local import local_cluster
from marginbench._run.cluster.task import receive

_FOLDS = 10


def section(root: Path, *, rounds: int = 3, solves: int = 3000, megabytes: int = 200) -> str:
    """The two kinds of cluster take turns, so that a drift in the machine's speed affects both."""
    _measure(root, solves=_FOLDS, megabytes=1, tls=True)  # pays for the driver's imports
    pairs = [[_measure(root, solves, megabytes, tls=tls) for tls in (False, True)] for _ in range(rounds)]
    rows = []
    for work in pairs[0][0]:
        plain, secured = ([pair[side][work] for pair in pairs] for side in (0, 1))
        ratio = statistics.median(secured) / statistics.median(plain)
        rows.append([work, _median_and_range(plain), _median_and_range(secured), f"{ratio:.2f}x"])
    return (
        "## TLS\n\nThe local cluster of two workers, and the same with plain TCP in place of TLS. Each time is the "
        f"median of {rounds} new clusters, with the range. A dataset travels through the scheduler, so it is "
        "encrypted twice.\n\n" + table(["work", "without TLS", "with TLS", "ratio"], rows)
    )


def _measure(root: Path, solves: int, megabytes: int, *, tls: bool) -> dict[str, float]:
    settings = parse_cluster(defaults()["cluster"] | {"workers": 2})
    with ExitStack() as stack:
        if not tls:  # no setting turns it off
            stack.enter_context(mock.patch.multiple(security, TLS="tcp://", local_security=Security))
        start = time.perf_counter()
        client = stack.enter_context(Client(local_cluster(settings, stack), set_as_default=False))
        starting = time.perf_counter() - start
        if client.scheduler.address.startswith("tls://") != tls:
            raise SystemExit(f"the scheduler has the wrong protocol: {client.scheduler.address}")
        # The difference leaves out what every sweep costs, such as starting the processes that solve.
        few, many = (_sweep_seconds(root, client, count) for count in (2 * _FOLDS, 2 * _FOLDS + solves))
        delivery = {"data": os.urandom(megabytes * 10**6)}
        sending = _seconds(lambda: client.submit(receive, delivery, pure=False).result())
    return {
        "starting the cluster": starting,
        "each trivial fold-solve": (many - few) / solves,
        f"sending a dataset of {megabytes} MB to a worker": sending,
    }


def _sweep_seconds(root: Path, client: Client, solves: int) -> float:
    config = {
        "datasets": "iris",
        "formulations": [{"_target_": "sklearn.dummy.DummyClassifier"}],
        "folds": _FOLDS,
        "seed": list(range(solves // _FOLDS)),
        "tracking": {"enabled": False},
        "output": tempfile.mkdtemp(dir=root),
    }
    with redirect_stdout(io.StringIO()):
        return _seconds(lambda: marginbench.run(config, client=client))


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _median_and_range(times: list[float]) -> str:
    return f"{seconds(statistics.median(times))} ({seconds(min(times))} to {seconds(max(times))})"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(section(Path(scratch)), provenance("python reports/benchmarks/scale_tls.py", []), sep="\n\n")
