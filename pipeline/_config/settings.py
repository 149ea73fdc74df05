"""A composed config, checked once and frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marginbench._config import names
from marginbench._config.cluster import ClusterSettings, memory_bytes, parse_cluster
from marginbench._config.compose import Composed
from marginbench._config.defaults import BLOCKS, defaults, implied, studies
from marginbench._config.grids import Grid, parse_grids, with_label_blind_rules
from marginbench._config.recording import recorded_config
from marginbench._config.tracking import Tracking, parse_tracking
from marginbench.tasks._common.checks import each, flag, one_of, positive, text
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._common.nested import value_at
from marginbench.tasks._common.secrets import Secrets, secrets_of
from marginbench.tasks._declarations.measures import Measure
from marginbench.tasks._worker.job import SAVED_KINDS
from marginbench.tasks._worker.records import parse_equivalence, parse_metric
from marginbench.tasks._worker.supervisor import Limits

_FOLDER_NAME_LENGTH = 60
_FOR_ANY_DATA = "compare"  # the experiment that names no datasets, and so has a folder for each list of them


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One sweep.

    Attributes:
        config: The data that it was parsed from, as its folder records it.
        caveats: What was done about names that stood for two things.
    """

    config: Mapping[str, Any]
    output: Path
    keep_earlier: bool
    grids: tuple[Grid, ...]
    data_folder: Path
    code_folders: tuple[Path, ...]
    metric: Measure
    refit: bool
    save: frozenset[str]
    limits: Limits
    cluster: ClusterSettings
    tracking: Tracking | None
    secrets: Secrets
    caveats: tuple[str, ...]


def parse_settings(sweep: Composed) -> Settings:
    data, ignored = names.without_misdirected_settings(sweep)
    first, first_renamed = names.with_distinct_kernels(parse_grids(data), data)
    data |= _matched_blocks(data, sweep, first)
    others = []
    if (also := data["also"]) is not None:
        # The folder records only this experiment's name, so a new default must not change what a resumed run plans.
        keys = {**implied(text("also", also)), "relative_to": data["relative_to"]}
        # It does record `copies`, which holds for the experiment too unless that sets `apart`.
        others = parse_grids(keys if defaults(also)["copies"] == "apart" else {**keys, "copies": data["copies"]})
    grids, renamed = names.joined(first, others, also)
    if refit := flag("refit", data["refit"]):
        grids = list(map(with_label_blind_rules, grids))
    flag("rough", data["rough"])
    parse_equivalence(data["equivalence"])
    if data["study"] is not None:
        one_of(*studies())("study", data["study"])
    name, datasets = sweep.name, "-".join(dict.fromkeys(grid.dataset.name for grid in (*first, *others)))
    is_for_any_data = name == _FOR_ANY_DATA == value_at(sweep.runtime, ("runtime", "choices", "experiment"))
    name = datasets if name is None else f"{name}-{datasets}" if is_for_any_data else name
    folder = "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in name)[:_FOLDER_NAME_LENGTH]
    output = Path(data["output"] or Path.cwd() / "sweeps" / folder)
    tracking = parse_tracking(data["tracking"])
    return Settings(
        config=recorded_config({**data, "output": str(output)}, sweep.written, tracking.uri if tracking else None),
        output=output,
        keep_earlier=flag("keep_earlier", data["keep_earlier"]),
        grids=tuple(grids),
        data_folder=Path(data["relative_to"]["datasets"]),
        code_folders=tuple(dict.fromkeys(map(Path, data["relative_to"].values()))),
        metric=parse_metric(data["metric"]),
        refit=refit,
        save=frozenset(each("save", data["save"] or [], one_of(*SAVED_KINDS), may_be_empty=True)),
        limits=_limits(data["limits"]),
        cluster=parse_cluster(data["cluster"]),
        tracking=tracking,
        secrets=secrets_of(data, sweep.written),
        caveats=(*ignored, *first_renamed, *renamed),
    )


def _matched_blocks(data: Mapping[str, Any], sweep: Composed, grids: Sequence[Grid]) -> dict[str, Any]:
    """The settings for a dataset or formulation of the sweep. Any other is refused, unless its list was replaced."""
    present = {
        "per_dataset": dict.fromkeys(grid.dataset.name for grid in grids),
        "per_formulation": dict.fromkeys(grid.formulation.name for grid in grids),
    }
    for block, known in present.items():
        for name in data[block]:
            if name not in known and sweep.last_source(BLOCKS[block]) <= sweep.last_source(block, name):
                raise unknown(f"name under {block},", name, known)
    return {block: {n: keys for n, keys in data[block].items() if n in present[block]} for block in BLOCKS}


def _limits(data: Mapping[str, Any]) -> Limits:
    seconds = positive("limits.seconds", data["seconds"])
    if (given := data["memory"]) is None:
        return Limits(seconds=seconds, memory=None)
    if (memory := memory_bytes(given)) is None or not any(letter.isdigit() for letter in str(given)):
        raise InputError(f"limits.memory must be a size such as 4GB or 500MB, or null, not {given!r}")
    return Limits(seconds=seconds, memory=memory)
