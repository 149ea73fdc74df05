"""``RobustSVC`` beside ``SVC`` on many tables, none of which its solver or its defaults were tuned on."""

import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from page import seconds, table
from sklearn.datasets import make_classification
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import MinMaxScaler
from speed_cases import Measured
from speed_fits import SVCOnEach, in_turns, mean_squared_distance
from speed_runs import HERE, BenchmarkSection, measure

from marginbench import RobustSVC
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import parse_dataset

MFEAT = HERE.parents[2] / "shared" / "data" / "external" / "mfeat"
TABLES = [
    *("vehicle", "vowel", "yeast", "digits", "segment", "satimage", "pendigits", "letter", "300 features"),
    *(f"mfeat {view}" for view in ("fac", "fou", "kar", "mor", "pix", "zer") if MFEAT.exists()),
]
SMALL_TABLES = ["iris", "wine", "glass", "ecoli", "dermatology"]
# As multiples of ``kappa: scale``. The narrower the kernel, the higher its rank.
WIDTHS = {"κ/16": 1 / 16, "κ/4": 1 / 4, "κ": 1}
RADII = (0, 0.05)
_MOST_ROWS, _FOLDS, _SVC_C = 6250, 5, 19
# Times are compared only where ours is at most this much less accurate.
_POINT = 0.01

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def splits(name: str) -> list[Split]:
    """Five folds of at most 6,250 rows: the features and labels to train on, and then those to test on."""
    if name == "300 features":
        X, y = make_classification(2500, 300, n_informative=30, n_classes=5, class_sep=3, random_state=0)
    else:
        entry = str(MFEAT / f"{name.split()[1]}.csv.gz") if name.startswith("mfeat") else name
        dataset = load_dataset(parse_dataset(entry, folder=Path()))
        X, y = dataset.features, dataset.labels
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    X, y, found = X[rows], y[rows], []
    with warnings.catch_warnings(action="ignore"):  # two of ecoli's classes have fewer rows than there are folds
        for train, test in StratifiedKFold(_FOLDS).split(X, y):
            scaler = MinMaxScaler((-1, 1)).fit(X[train])
            found.append((scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test]))
    return found


def fits_on(name: str) -> Measured:
    """In ``extra``: by width, each model's time and accuracy, with ``SVC``'s last; and accuracies over folds."""
    warnings.simplefilter("ignore", UserWarning)  # a collapse shows in the accuracy, and a gap in the status
    folds, timed, statuses = splits(name), {}, set()
    X, y, *test = folds[0]
    for label, width in WIDTHS.items():
        ours = [RobustSVC(kappa=width * mean_squared_distance(X), radius=radius) for radius in RADII]
        results = in_turns([partial(model.fit, X, y) for model in (*ours, SVCOnEach(_SVC_C, [width]))], most_seconds=1)
        timed[label] = [(time, model.score(*test)) for time, model in results]
        statuses |= {model.status_ for model in ours}
    models = RobustSVC(), SVCOnEach(_SVC_C, [1])
    accuracies = [np.mean([model.fit(*fold[:2]).score(*fold[2:]) for fold in folds]) for model in models]
    extra = {"timed": timed, "accuracies": accuracies, "shape": (*X.shape, len(set(y)))}
    return Measured(seconds=0, status=", ".join(sorted(statuses)), extra=extra)


def high_rank_components() -> Measured:
    X, y, *test = splits("letter")[0]
    results = in_turns(
        [partial(model.fit, X, y) for model in (SVCOnEach(_SVC_C, [1]), RobustSVC(r_a=0.999))], most_seconds=1
    )
    (their_time, theirs), (our_time, ours) = results
    extra = {"baseline": (their_time, theirs.score(*test)), "count": ours.n_components_}
    return Measured(seconds=our_time, accuracy=ours.score(*test), status=ours.status_, extra=extra)


def many_tables() -> BenchmarkSection:
    results = {name: measure(fits_on, name) for name in (*TABLES, *SMALL_TABLES)}
    solved = all(result.status == "solved" for result in results.values())
    targets, rows = [], []
    for names, which in ((TABLES, "of over 600 rows"), (SMALL_TABLES, "of under 300 rows")):
        for place, radius in enumerate(RADII):
            pairs = [(times[place], times[-1]) for name in names for times in results[name].extra["timed"].values()]
            ratios = [ours[0] / theirs[0] for ours, theirs in pairs if ours[1] >= theirs[1] - _POINT]
            work = f"`RobustSVC(radius={radius})` against `SVC(C={_SVC_C})`, {len(names)} tables {which} at 3 widths"
            measured = (
                f"{geometric_mean(ratios):.2f}x, at worst {max(ratios):.1f}x, in {len(ratios)} of {len(pairs)} cases"
            )
            met = solved and geometric_mean(ratios) <= 1 and max(ratios) <= 3
            targets.append((work, "at most 1x the time, and never 3x", measured, met))
    leads = [100 * np.subtract(*result.extra["accuracies"]) for result in results.values()]
    work, measured = (
        f"its accuracy at its defaults, {len(leads)} tables",
        f"{np.mean(leads):+.1f} points, at worst {min(leads):+.1f}",
    )
    targets.append((work, "within 1 point, and 3 at worst", measured, np.mean(leads) >= -1 and min(leads) >= -3))
    for name, result in results.items():
        cells = [_cell(times) for times in result.extra["timed"].values()]
        shape, (ours, theirs) = result.extra["shape"], result.extra["accuracies"]
        rows.append([name, "{:,} x {}, {}".format(*shape), *cells, f"{ours:.1%}", f"{theirs:.1%}"])
    letter = measure(high_rank_components)
    time, accuracy = letter.extra["baseline"]
    work = f"`RobustSVC(r_a=0.999)` on letter, {letter.extra['count']:,} components, against `SVC`"
    measured = f"{letter.seconds / time:.1f}x, at {letter.accuracy:.1%} against {accuracy:.1%}"
    targets.append((work, "at most 3x the time", measured, letter.seconds <= 3 * time))
    about = (
        f"Whole fits on the same RBF kernel. A cell has the time of `SVC(C={_SVC_C})`, and then ours as a multiple of "
        f"that at the radii {' and '.join(map(str, RADII))}, on the first of {_FOLDS} folds. A multiple in brackets is "
        "left out of the targets, since ours was over a point less accurate there. The last two columns are over all "
        "folds, at κ and our defaults. The table of 300 features is synthetic."
    )
    header = ["table", "rows x features, classes", *WIDTHS, "our accuracy", "`SVC`'s"]
    return BenchmarkSection(targets, f"## RobustSVC on many tables\n\n{about}\n\n{table(header, rows)}")


def _cell(results: list[tuple[float, float]]) -> str:
    *ours, (their_time, their_accuracy) = results
    forms = ["{:.2f}x" if accuracy >= their_accuracy - _POINT else "({:.2f}x)" for _, accuracy in ours]
    return f"{seconds(their_time)}: " + ", ".join(
        form.format(time / their_time) for form, (time, _) in zip(forms, ours, strict=True)
    )
