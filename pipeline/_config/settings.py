"""A composed config, checked once and frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes

from marginbench._config.cluster import ClusterSettings, parse_cluster
from marginbench._config.compose import BLOCKS, Composed, check_keys, defaults
from marginbench._outputs.mlflow.publisher import Tracking, resolve_uri
from marginbench._outputs.studies.pages import STUDIES
from marginbench.tasks._common.checks import Check, each, flag, listed, number, one_of, text, whole
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._data.folds import Split
from marginbench.tasks._data.spec import DatasetSpec, parse_dataset
from marginbench.tasks._families._base.cvxpy_runner import check_solver
from marginbench.tasks._families._base.formulation import Formulation, shipped_formulation
from marginbench.tasks._families.mkl.problem import LOSSES
from marginbench.tasks._kernels.spec import KernelSet, parse_kernels
from marginbench.tasks._worker.supervisor import Limits


def _solver(key: str, value: Any) -> str:
    check_solver(name := text(key, value).lower())
    return name


AXES: dict[str, Check] = {
    "noise": number("a number of at least 0", lambda x: x >= 0),
    "seed": whole(0),
    "feature_scaling": one_of("fold", "global", "none"),
    "noise_on": one_of("both", "train", "test"),
    "radius": number("a number of at least 0", lambda x: x >= 0, words=("noise",)),
    "r_a": number("above 0 and at most 1", lambda x: 0 < x <= 1, words=(None,)),
    "n_components": whole(1, words=(None,)),
    "kappa": number("a positive number", lambda x: x > 0, words=("scale",)),
    "nu": number("above 0 and at most 1", lambda x: 0 < x <= 1),
    "c": number("a positive number", lambda x: x > 0),
    "norm": number("a number of at least 1", lambda x: x >= 1),
    "loss": one_of(*LOSSES),
    "solver": _solver,
    "tol": number("above 0 and below 1", lambda x: 0 < x < 1, words=(None,)),
    "components_from": one_of("noisy", "clean"),
    "ties": one_of("lowest", "correct", "wrong"),
}
SELECTABLE = ("c", "nu", "kappa", "radius", "r_a", "norm")
SIZE_AXES = {"examples": 2, "classes": 2, "kernels": 1}  # each with its least size
_GRID_KEYS = (*AXES, "kernels", "folds", "holdout", "repeats", "select", "inner_folds", "sizes")
_OWN_AXES = {"robust": ("radius",), "mkl": ("loss", "norm")}


@dataclass(frozen=True, kw_only=True)
class Grid:
    """The settings of one formulation on one dataset.

    Attributes:
        kernels: None means the family's default.
        sizes: The sizes on each scaling axis that has any.
        base: The size at which each scaling axis stays while another varies.
    """

    dataset: DatasetSpec
    formulation: Formulation
    axes: Mapping[str, tuple[Any, ...]]
    kernels: tuple[KernelSet, ...] | None
    split: Split
    repeats: int
    select: tuple[str, ...]
    inner_folds: int
    sizes: Mapping[str, tuple[int, ...]]
    base: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One sweep. ``config`` is the data that it was parsed from, for the record."""

    config: Mapping[str, Any]
    output: Path
    grids: tuple[Grid, ...]
    code_folders: tuple[Path, ...]
    refit: bool
    limits: Limits
    cluster: ClusterSettings
    tracking: Tracking | None


def parse_settings(sweep: Composed) -> Settings:
    grids = _grids(sweep.data)
    data = {**sweep.data, **_matched_blocks(sweep, grids)}
    if data["also"] is not None:
        grids += _grids({**defaults(text("also", data["also"])), "relative_to": data["relative_to"]})
    flag("rough", data["rough"])
    if data["study"] is not None:
        one_of(*STUDIES)("study", data["study"])
    name = sweep.name or "-".join(dict.fromkeys(grid.dataset.name for grid in grids))
    folder = "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)[:60]
    output = Path(data["output"] or Path.cwd() / "sweeps" / folder)
    return Settings(
        config={**data, "output": str(output)},
        output=output,
        grids=tuple(grids),
        code_folders=tuple(dict.fromkeys(map(Path, data["relative_to"].values()))),
        refit=flag("refit", data["refit"]),
        limits=_limits(data["limits"]),
        cluster=parse_cluster(data["cluster"]),
        tracking=parse_tracking(data["tracking"]),
    )


def parse_tracking(data: Mapping[str, Any]) -> Tracking | None:
    if not flag("tracking.enabled", data["enabled"]):
        return None
    uri = resolve_uri(None if data["uri"] is None else text("tracking.uri", data["uri"]))
    return Tracking(uri=uri, experiment=text("tracking.experiment", data["experiment"]))


def _grids(data: Mapping[str, Any]) -> list[Grid]:
    entries = data["datasets"]
    if entries is None:
        if not any(data["sizes"][axis] for axis in SIZE_AXES):
            raise InputError("the sweep names no datasets; add some, as in datasets=[iris,mine.csv]")
        entries = "synthetic"
    folder = Path(data["relative_to"]["datasets"])
    datasets = _named("datasets", [parse_dataset(entry, folder=folder) for entry in listed(entries)])
    formulations = _named("formulations", [_formulation(entry) for entry in listed(data["formulations"])])
    grid_defaults = {key: value for key, value in defaults().items() if key in _GRID_KEYS}
    for block in BLOCKS:
        for name, settings in data[block].items():
            check_keys({name: settings}, {name: grid_defaults}, f"{block}.")
    grids = []
    for dataset in datasets:
        for formulation in formulations:
            own = _merged(data, data["per_dataset"].get(dataset.name, {}))
            own = _merged(own, data["per_formulation"].get(formulation.name, {}))
            grids.append(_grid(dataset, formulation, own))
    return grids


def _matched_blocks(sweep: Composed, grids: Sequence[Grid]) -> dict[str, Any]:
    """The settings for one dataset or formulation that match one. Any other is a mistake, unless it was inherited."""
    names = {
        "per_dataset": dict.fromkeys(grid.dataset.name for grid in grids),
        "per_formulation": dict.fromkeys(grid.formulation.name for grid in grids),
    }
    for block, known in names.items():
        for name in sweep.data[block]:
            if name not in known and (block, name) not in sweep.optional:
                raise unknown(f"name under {block},", name, known)
    return {block: {n: own for n, own in sweep.data[block].items() if n in names[block]} for block in BLOCKS}


def _merged(general: Mapping[str, Any], special: Mapping[str, Any]) -> dict[str, Any]:
    nested = {"sizes", "base"} & special.keys()
    return {**general, **special, **{key: _merged(general[key], special[key]) for key in nested}}


def _named(key: str, entries: list[Any]) -> list[Any]:
    """The distinct entries. Names tell rows apart, so two different entries cannot share one."""
    if not entries:
        raise InputError(f"{key} is an empty list, so nothing would run; give it at least one value")
    by_name: dict[str, Any] = {}
    for entry in entries:
        if by_name.setdefault(entry.name, entry) != entry:
            raise InputError(f"two different {key} are called {entry.name!r}; give one of them another `name`")
    return list(by_name.values())


def _grid(dataset: DatasetSpec, formulation: Formulation, data: Mapping[str, Any]) -> Grid:
    kernels = None
    if data["kernels"] is not None:
        folder = Path(data["relative_to"]["kernels"])
        kernels = tuple(_named("kernels", [parse_kernels(entry, folder=folder) for entry in listed(data["kernels"])]))
    sizes, base = {}, {}
    for axis, least in SIZE_AXES.items():
        base[axis] = whole(least)(f"sizes.base.{axis}", data["sizes"]["base"][axis])
        if values := each(f"sizes.{axis}", data["sizes"][axis], whole(least), may_be_empty=True):
            sizes[axis] = values
    select = each("select", data["select"] or [], one_of(*SELECTABLE), may_be_empty=True)
    if select and sizes:
        raise InputError("select cannot be combined with sizes: an exponent is measured at fixed settings")
    holdout = number("above 0 and below 1", lambda x: 0 < x < 1, words=(None,))("holdout", data["holdout"])
    return Grid(
        dataset=dataset,
        formulation=formulation,
        axes={axis: each(axis, data[axis], check) for axis, check in AXES.items()},
        kernels=kernels,
        split=Split(folds=whole(2)("folds", data["folds"]), holdout=holdout),
        repeats=whole(1)("repeats", data["repeats"]),
        select=tuple(sorted(select)),
        inner_folds=whole(2)("inner_folds", data["inner_folds"]),
        sizes=sizes,
        base=base,
    )


def _formulation(entry: Any) -> Formulation:
    if isinstance(entry, dict) and list(entry) == ["name"]:
        entry = entry["name"]
    if not isinstance(entry, dict):
        return shipped_formulation(text("a formulation", entry))
    arguments = dict(entry)
    if "_target_" not in arguments:
        raise InputError(f"formulation {entry!r} needs a _target_; one of ours is given by its name alone")
    target = text("a formulation's _target_", arguments.pop("_target_"))
    name = text("a formulation's name", arguments.pop("name", target.rpartition(".")[2]))
    family = one_of("classifier", *_OWN_AXES)(f"family of {name!r},", arguments.pop("family", "classifier"))
    axes = listed(arguments.pop("axes", ["radius"] if family == "robust" else [])) if family in _OWN_AXES else []
    for axis in axes:
        if axis not in _OWN_AXES[family]:
            raise unknown(f"axis of {name!r},", axis, _OWN_AXES[family])
    return Formulation(name=name, family=family, target=target, axes=tuple(axes), arguments=arguments)


def _limits(data: Mapping[str, Any]) -> Limits:
    seconds = number("a positive number of seconds", lambda x: x > 0)("limits.seconds", data["seconds"])
    if (given := data["memory"]) is None:
        return Limits(seconds=seconds, memory=None)
    try:
        memory = parse_bytes(str(given))
    except (ValueError, OverflowError):
        memory = 0
    if memory < 10**6 or not any(letter.isdigit() for letter in str(given)):
        raise InputError(f"limits.memory must be a size such as 4GB or 500MB, or null, not {given!r}")
    return Limits(seconds=seconds, memory=memory)
