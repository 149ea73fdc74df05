"""The estimators' ``certified_radius`` beside the release's, on the same fitted models and the same rows."""

import pickle
import tempfile
import time
from pathlib import Path
from typing import Any

from page import seconds, table
from speed_cases import Measured, fold
from speed_runs import BenchmarkSection, measure, released

from marginbench import MKLClassifier, RobustSVC

# The model, the dataset, its training rows, the held-out rows to certify, and how many times faster it should be.
CASES: tuple[tuple[Any, str, int, int, int], ...] = (
    (MKLClassifier(), "letter", 5000, 10, 20),
    (MKLClassifier(), "vehicle", 676, 60, 20),
    (RobustSVC(r_a=0.99, nu=1 / 111, tol=1e-3), "digits", 1437, 30, 5),
)
LEAST_SHARE = 0.99  # of the release's radius, for every row


def certify(case: int, file: Path) -> Measured:
    """The time for each row, with the radii in ``extra``. The first call fits the model, and leaves it in the file."""
    model, name, training_rows, rows, _ = CASES[case]
    if not file.exists():
        data = fold(name, training_rows)
        model.fit(data.train.features, data.train_labels)
        file.write_bytes(pickle.dumps((model, data.test.features[:rows])))
    model, X = pickle.loads(file.read_bytes())
    model.predict(X)  # loads the compiled loops
    start = time.process_time()
    radii = model.certified_radius(X)
    return Measured(seconds=(time.process_time() - start) / rows, extra={"radii": radii})


def radii() -> BenchmarkSection:
    targets, rows = [], []
    for case, (model, name, training_rows, count, target) in enumerate(CASES):
        with tempfile.TemporaryDirectory() as folder:
            with released():
                before = measure(certify, case, Path(folder, "model"))
            now = measure(certify, case, Path(folder, "model"))
        work = f"`{type(model).__name__}.certified_radius` on {name}"
        speedup, positive = before.seconds / now.seconds, before.extra["radii"] > 0
        shares = now.extra["radii"][positive] / before.extra["radii"][positive]
        targets.append(
            (
                f"{work}, against 0.1.0",
                f"{target}x, and no radius below {LEAST_SHARE:.0%} of its",
                f"{speedup:.1f}x, {shares.min():.1%}",
                bool(speedup >= target and shares.min() >= LEAST_SHARE),
            )
        )
        times = seconds(before.seconds), seconds(now.seconds)
        rows.append([work, f"{training_rows:,}", count, *times, f"{shares.min():.1%} to {shares.max():.1%}"])
    header = ["work", "training rows", "rows certified", "0.1.0, each row", "now", "radii, of 0.1.0's"]
    text = "## Certified radii\n\nBoth sides certify the same held-out rows, with a model that 0.1.0 fitted.\n\n"
    return BenchmarkSection(targets, text + table(header, rows))
