"""Checks auto sizes, their intervals and the forecasts against their targets, and writes reports/exponents.md.

It runs the complexity experiment three times, which takes about 55 minutes on a quiet machine, and the first of them
writes reports/complexity.md. Sweeps that the --folder already holds are resumed.
"""

import argparse
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from exponent_trials import JUMP_SECONDS, MOST_OVERHEAD, SIZES, trial
from page import provenance, seconds, table, verdict

from marginbench._analysis.exponents import fit_exponents
from marginbench._analysis.forecast import SIZE_COLUMNS, forecast
from marginbench._config.defaults import CONF
from marginbench._config.yaml_files import read_config
from marginbench._store.columns import LABELS
from marginbench._store.ledger import read_results
from marginbench._store.results import Results

HERE = Path(__file__).parent
TRIALS = 1000
SERIES = ["formulation", "solver", "axis"]
# The first is the target's.
CONDITIONS = {
    "noise of 10%": {"noise": 0.1},
    "noise of 25%": {"noise": 0.25},
    "noise of 10%, and 5% for each size": {"noise": 0.1, "offset": 0.05},
    "noise of 10%, and a drift of ±15%": {"noise": 0.1, "drift": 0.15},
    "noise of 10%, and a jump of 30%": {"noise": 0.1, "jump": 0.3},
    "noise of 10%, and a jump of 100%": {"noise": 0.1, "jump": 1.0},
    "noise of 10%, in 60 s": {"noise": 0.1, "budget": 60},
    "noise of 10%, in 10 s": {"noise": 0.1, "budget": 10},
}
SWEEPS = {
    "first": ["experiment=complexity", f"study_output={HERE.parent}"],
    "second": ["experiment=complexity", "seed=1"],
    "listed": [str(HERE / "exponents_listed.yaml")],
}
COSTS = ["solve_seconds", "build_seconds", "prepare_seconds", "certify_seconds"]
REACH, MOST_SECONDS = 4, 20


def stand_ins() -> pd.DataFrame:
    rates = {}
    for name, condition in CONDITIONS.items():
        trials = pd.DataFrame(trial(seed, **{"budget": SIZES.seconds, **condition}) for seed in range(TRIALS))
        rates[name] = {**trials.mean(), "share": trials["share"].max()}
    return pd.DataFrame(rates).T


def fits_of(results: Results) -> pd.DataFrame:
    """The exponents of solve time, each with both ends of its interval even if it has not settled."""
    fits = fit_exponents(results).query("measure == 'solve_seconds'").fillna({"solver": ""})
    ends = [remarks.end for remarks in fits["remarks"]]
    low, high = np.array([np.add(end.slope.interval(), (0, end.shortfall)) for end in ends]).T
    return fits.assign(low=low, high=high, margin=high - fits["exponent"]).set_index(SERIES)


def elapsed(results: Results) -> float:
    """From the start of the first solve to the end of the last."""
    ends = pd.to_datetime(results.rows["finished"])
    return (ends.max() - (ends - pd.to_timedelta(results.rows["wall_seconds"], "s")).min()).total_seconds()


def run(folder: Path, *arguments: str) -> Results:
    command = [sys.executable, "-m", "marginbench", "run", *arguments, "tracking.enabled=false", f"output={folder}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return read_results(folder)


def forecasts(measured: Results) -> pd.DataFrame:
    """The forecast for each series at REACH times its largest size, beside the time of one solve there."""
    largest = measured.rows.query("has_model").fillna({"solver": ""}).sort_values("size").groupby(SERIES).tail(1)
    planned = largest[[*LABELS, *SIZE_COLUMNS.values(), "n_test"]].assign(size=REACH * largest["size"])
    for axis, column in SIZE_COLUMNS.items():
        planned[column] = planned[column].mask(planned["axis"] == axis, planned["size"])
    planned = planned.assign(train_least=planned["n_train"], planned=1, attacks=0).fillna({"n_kernels": 0})
    planned = forecast(measured, planned).query("seconds_low <= @MOST_SECONDS and 2 * n_classes <= n_train")
    truths = []
    for solver, series in planned.groupby("solver"):
        config = read_config(CONF / "experiment/complexity.yaml").content
        own = {name: deepcopy(config["per_formulation"].get(name, {})) for name in series["formulation"]}
        for row in series.itertuples():
            own[row.formulation].setdefault("sizes", {})[row.axis] = [int(row.size)]
        config |= {"formulations": list(own), "per_formulation": own, "sizes": {}, "solver": solver or "clarabel"}
        file = measured.folder.with_name(f"{measured.folder.name}-beyond-{solver or 'tuned'}.yaml")
        file.write_text(
            yaml.safe_dump({**config, "datasets": "synthetic", "repeats": 1, "study": None}), encoding="utf-8"
        )
        truths.append(run(file.with_suffix(""), str(file)).rows.fillna({"solver": ""}))
    solved = pd.concat(truths).set_index([*SERIES, "size"])
    return planned.set_index([*SERIES, "size"]).assign(truth=solved[COSTS].sum(axis=1))


def page(rates: pd.DataFrame, sweeps: dict[str, Results], ahead: pd.DataFrame) -> str:
    first, second, listed = (fits_of(results) for results in sweeps.values())
    target, times = rates.iloc[0], {name: elapsed(results) for name, results in sweeps.items()}
    overlap = (first["low"] <= second["high"].reindex(first.index)) & (
        second["low"].reindex(first.index) <= first["high"]
    )
    both = ~first["rough"] & ~second["rough"].reindex(first.index)
    holds = ahead["truth"].between(ahead["seconds_low"], ahead["seconds_high"])
    spans = ahead["seconds_high"] / ahead["seconds_low"]
    ratio = max(times["first"], times["second"]) / times["listed"]

    def precise(solver: str) -> list[int]:
        slides = [fits.dropna(subset="published").xs(solver, level="solver") for fits in (first, second, listed)]
        return [int((~fits["rough"] & (fits["margin"] <= 0.15)).sum()) for fits in slides]

    unsettled = [int(fits["rough"].sum()) for fits in (first, second, listed)]
    rows = [
        ["stand-ins: settled, and within 0.1 of e", "90%", f"{target['within']:.1%}", target["within"] >= 0.9],
        ["stand-ins: settled, and the interval covers e", "90%", f"{target['covers']:.1%}", target["covers"] >= 0.9],
        [
            "the complexity experiment's time, against listed sizes",
            "at most 1x",
            f"{ratio:.2f}x of {seconds(times['listed'])}",
            ratio <= 1,
        ],
        *(
            [
                f"the slides' exponents on {solver}, settled within ±0.15",
                "all 11",
                "{} and {} (listed: {})".format(*counts),
                min(counts[:2]) == 11,
            ]
            for solver, counts in ((solver, precise(solver)) for solver in ("clarabel", "scs"))
        ),
        [
            f"unsettled, of {len(first)} series",
            "at most 5",
            "{} and {} (listed: {})".format(*unsettled),
            max(unsettled[:2]) <= 5,
        ],
        [
            "the two runs' intervals overlap",
            "90%",
            f"{overlap.mean():.0%}; {overlap[both].sum()} of the {both.sum()} settled in both",
            overlap.mean() >= 0.9,
        ],
        [
            f"forecasts at {REACH} times the size hold the truth",
            "90%",
            f"{holds.mean():.0%} of {len(holds)}",
            holds.mean() >= 0.9,
        ],
        [
            "their ranges span",
            "at most 3x",
            f"{spans.median():.1f}x in the median; at most 3x in {(spans <= 3).mean():.0%}",
            spans.max() <= 3,
        ],
    ]
    shares = [[name, *(f"{rate:.1%}" for rate in row)] for name, row in rates.iterrows()]
    header = ["timing", "settled", "and within 0.1", "and covering e", "figure or bound is true", "most of the budget"]
    return f"""# Do the exponents hold?

{table(["check", "target", "measured", ""], ([*row[:-1], verdict(row[-1])] for row in rows))}

## Stand-ins

Each costs a + b nᵉ seconds on a simulated clock, and goes through the product's own choice of sizes and its fit. e is
drawn from 1 to 3, and a from 0 to {seconds(MOST_OVERHEAD)}. b nᵉ reaches a second between 100 and 10,000 examples.
Each line is {TRIALS:,} runs, with the default budget of {SIZES.seconds:g} s unless stated. Noise and offsets are
standard deviations of log time, and the drift is one wave over the budget. A jump is at the size where b nᵉ passes
{JUMP_SECONDS} s. The target goes by the first line.

{table(header, shares)}

## The complexity experiment

Two runs of `experiment=complexity`, with `seed` 0 and 1. The first is [complexity.md](complexity.md). The baseline
has the five listed sizes and three repeats of `reports/benchmarks/exponents_listed.yaml`, fitted by the same rules. A
run's time is from its first solve to its last. The overlap is that of the slopes' two-sided intervals, also where the
figure is a bound.

Most of the unsettled slopes are seen to rise: their lines bend at every size that these budgets reach, as the figures
of complexity.md show. The SILP's solve time hardly grows with the kernels at all.

## Forecasts

Each series of the second run is forecast at {REACH} times its largest size. The truth is the time to prepare, build,
solve and certify one new problem there. That leaves out the series that would have under two examples for each class,
and those whose range starts above {MOST_SECONDS} s.

The ranges are wide because real slopes move, in either direction, beyond the sizes that were measured. The allowance
for that was set on other runs than this one.

{provenance("python reports/benchmarks/exponents.py", ())}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("sweeps/exponents-benchmark"))
    folder = parser.parse_args().folder
    sweeps = {name: run(folder / name, *arguments) for name, arguments in SWEEPS.items()}
    text = page(stand_ins(), sweeps, forecasts(sweeps["second"]))
    print(text)
    HERE.parent.joinpath("exponents.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
