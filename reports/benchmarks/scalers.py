"""Measures accuracy under each scaler, and writes reports/scalers.md. It takes a few minutes on one core.

With files named, it prints their rows and writes nothing.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from page import provenance, table, verdict

import marginbench
from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import parse_dataset

SCALERS = ("robust", "range", "standard")
MOST_ROWS = 1000
REPEATS = 4  # on a small table, one draw of the folds moves a difference by a point or two
MOST_LOSS = 2  # points of accuracy


def shipped_as_files(folder: Path) -> Iterator[dict[str, object]]:
    """The entry of each shipped table, written as a user's own CSV file."""
    for name in (name for name in catalog("datasets") if name != "synthetic"):
        dataset, path = load_dataset(parse_dataset(name, folder=folder)), folder / f"{name}.csv"
        frame = pd.DataFrame(dataset.features, columns=dataset.feature_names)
        keys: dict[str, object] = {"rows": MOST_ROWS} if len(frame) > MOST_ROWS else {}
        if groups := catalog("datasets")[name].get("groups"):
            frame[groups], keys["groups"] = dataset.groups, groups
        frame.assign(**{"class": np.array(dataset.class_names)[dataset.labels]}).to_csv(path, index=False)
        yield {"path": str(path), **keys}


def skewed_wine(folder: Path) -> dict[str, object]:
    """Wine as untidy records might hold it: with long tails, wrong units and empty cells."""
    wine, rng = load_dataset(parse_dataset("wine", folder=folder)), np.random.default_rng(0)
    values = np.exp(1.5 * (wine.features - wine.features.mean(axis=0)) / wine.features.std(axis=0))
    values[rng.random(values.shape) < 0.01] *= 1000
    values[rng.random(values.shape) < 0.05] = np.nan
    frame = pd.DataFrame(values, columns=wine.feature_names).assign(**{"class": wine.labels})
    frame.to_csv(path := folder / "skewed_wine.csv", index=False)
    return {"path": str(path)}


def measure(datasets: Sequence[object], folder: Path) -> pd.DataFrame:
    """Accuracy in %, with datasets down, and formulations and scalers across."""
    keys = {"repeats": REPEATS, "cluster": {"workers": 1}, "tracking": {"enabled": False}, "output": str(folder / "o")}
    summary = marginbench.run({"datasets": list(datasets), "scaler": list(SCALERS), **keys}).summary
    assert summary["complete"].all()
    return 100 * summary.pivot_table("accuracy", "dataset", ["formulation", "scaler"], sort=False)


def details(scores: pd.DataFrame) -> str:
    names = scores.columns.unique("formulation")
    rows = [
        [dataset, *(" / ".join(f"{row[name, scaler]:.1f}" for scaler in SCALERS) for name in names)]
        for dataset, row in scores.iterrows()
    ]
    return table(["table", *(f"`{name}`" for name in names)], rows)


def targets(shipped: pd.DataFrame) -> str:
    rows = []
    for name in shipped.columns.unique("formulation"):
        gains = shipped[name, "robust"] - shipped[name, "range"]
        missed = gains.index[gains < -MOST_LOSS]
        outcome = verdict(missed.empty) + (f" on {', '.join(missed)}" if len(missed) else "")
        ends = (f"{gains[dataset]:+.1f} ({dataset})" for dataset in (gains.idxmax(), gains.idxmin()))
        rows.append([f"`{name}`", f"{gains.mean():+.1f}", *ends, outcome])
    return table(["method", "mean", "best", "worst", f"target: none below -{MOST_LOSS}"], rows)


def page(scores: pd.DataFrame) -> str:
    parts = [
        "# Accuracy under each scaler",
        "Your own data gets the [scaler](../docs/data.md#scaling-and-noise) `robust`, and the papers use `range`.\n"
        "What does `robust` gain on skewed columns, and what does it cost on tidy ones?",
        f"Each shipped table is written as a CSV file and read as a user's own, with at most {MOST_ROWS:,} rows.\n"
        "vowel keeps each speaker in one fold. skewed_wine is wine with exp(1.5 z) in place of each standard score z,\n"
        "1% of its cells 1,000 times too large, and 5% empty. Every method has a sweep's defaults, with no tuning,\n"
        f"and all scalers share the same {REPEATS} draws of 10 folds. In a table of 200 rows, one row is half a point.",
        "## `robust` less `range` on the shipped tables, in points",
        targets(scores.drop("skewed_wine")),
        "## Every table",
        f"Accuracy in %, under {' / '.join(f'`{scaler}`' for scaler in SCALERS)}.",
        details(scores),
        provenance("python reports/benchmarks/scalers.py", ()),
    ]
    return "\n\n".join(parts) + "\n"


def main(files: Sequence[str]) -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scores = measure(files or [skewed_wine(folder), *shipped_as_files(folder)], folder)
    print(details(scores))
    if not files:
        Path(__file__).resolve().parents[1].joinpath("scalers.md").write_text(page(scores), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    main(parser.parse_args().files)
