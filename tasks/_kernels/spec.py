"""Kernels as the user describes them, before any data is seen."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._common.checks import positive, shown
from marginbench.tasks._common.errors import InputError, unknown
from marginbench.tasks._data.formats.options import format_of_name
from marginbench.tasks._data.settings import check_keys
from marginbench.tasks._kernels.settings import as_list, check_count, is_whole, kappa_value, setting_values

BANK = "rbf_bank"  # the catalogue's set of RBF kernels at several widths
EVERY_VIEW = "*"
NORMALIZATIONS = ("none", "cosine", "trace", "variance")
VECTOR_TYPES = ("rbf", "linear", "poly")

_COMMON_KEYS = ("name", "type", "normalize", "center")
_KEYS_BY_TYPE = {
    "rbf": ("kappa", "widths", "columns", "view"),
    "linear": ("columns", "view"),
    "poly": ("degree", "columns", "view"),
    "spectrum": ("pattern", "region", "feature_radius"),
    "precomputed": ("path", "feature_radius"),
    "function": ("_target_", "arguments", "columns", "view", "feature_radius"),
}
# The keys that may hold several values, each with the word that stands for it in a member's name.
_LIST_KEYS = {"kappa": "kappa", "widths": "x", "degree": "degree", "pattern": "", "region": "", "view": ""}
# A set without a name is named after its entries, or after the first alone if it has more than this many.
_NAMED_ENTRIES = 4


@dataclass(frozen=True, kw_only=True)
class KernelSpec:
    """The settings of one kernel. ``binding.bind`` resolves those that refer to a dataset, which makes it bound.

    Attributes:
        kappa: An RBF's width. None is ``scale``: the mean squared distance between training rows.
        width: A factor on ``kappa``.
        pattern: The letters that a sequence kernel counts together: ``x`` is a letter, ``.`` a gap.
        region: ``whole``, ``firstN`` or ``lastN`` letters of the sequence.
        columns: Names or positions of the dataset's columns; positions alone once bound. None is all of them.
        digest: Once bound, a precomputed kernel's key in ``Examples.matrices``.
        target: A user's ``f(X, Y, **arguments)``, or its dotted name.
        feature_radius: The user's bound on a move in the feature space of the kernel before it is normalised.
        trusted: Whether a user's function is taken to be a kernel without a check.
    """

    name: str
    type: str
    kappa: float | None = None
    width: float = 1.0
    degree: int = 3
    pattern: str = "xxx"
    region: str = "whole"
    normalize: str = "none"
    center: bool = False
    columns: tuple[str | int, ...] | None = None
    view: str | None = None
    path: Path | None = None
    digest: str | None = None
    target: str | Callable[..., Any] | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    feature_radius: float | None = None
    trusted: bool = False

    @property
    def needs_features(self) -> bool:
        return self.type in (*VECTOR_TYPES, "function")

    @property
    def has_kappa(self) -> bool:
        """Whether this is an RBF that leaves its width to the axis ``kappa``."""
        return self.type == "rbf" and self.kappa is None


@dataclass(frozen=True)
class KernelSet:
    """One entry of the axis ``kernels``: a kernel, or several with unique names."""

    name: str
    members: tuple[KernelSpec, ...]

    @property
    def has_kappa(self) -> bool:
        """Whether the axis ``kappa`` applies. An RBF that states its own number keeps it."""
        return any(member.has_kappa for member in self.members)

    def with_kappa(self, kappa: float | str | None, factor: float = 1.0) -> "KernelSet":
        """The set with ``factor`` times ``kappa`` in place of ``scale``. A bank's widths become multiples of that."""
        value = kappa_value(kappa)
        members = (replace(m, kappa=value, width=m.width * factor) if m.has_kappa else m for m in self.members)
        return replace(self, members=tuple(members))

    @property
    def needs_features(self) -> bool:
        return any(member.needs_features for member in self.members)

    @property
    def bounded(self) -> bool:
        """Whether a radius in input space gives one in feature space."""
        return all(member.type in VECTOR_TYPES or member.feature_radius is not None for member in self.members)

    @property
    def targets(self) -> tuple[str, ...]:
        """The dotted names of the users' functions in the set."""
        return tuple(dict.fromkeys(member.target for member in self.members if isinstance(member.target, str)))

    def identity(self) -> list[dict[str, Any]]:
        """A bound set's part of a result's key. Defaults are left out, so that a new setting changes no key."""
        default = KernelSpec(name="", type="")
        keys = [item.name for item in fields(KernelSpec) if item.name not in ("name", "path")]
        return [
            {key: getattr(m, key) for key in keys if getattr(m, key) != getattr(default, key)} for m in self.members
        ]


@cache  # each grid with auto sizes asks for dozens
def bank(count: int) -> KernelSet:
    """``rbf_bank`` with ``count`` widths."""
    return parse_kernels({"type": BANK, "widths": count})


def parse_kernels(entry: str | Mapping | Sequence, *, folder: Path | None = None) -> KernelSet:
    """Read a catalogue name, a file name, a kernel's mapping, a list of these, or ``{name, kernels}``."""
    known = isinstance(entry, str) and entry in catalog("kernels")
    return _parse_name(str(entry)) if known else _parse(entry, folder or Path(), {})


@cache  # an estimator asks at every fit
def _parse_name(name: str) -> KernelSet:
    return _parse(name, Path(), {})


def named_set(name: str, members: Iterable[KernelSpec]) -> KernelSet:
    """The set of ``members``, numbering any that share a name."""
    unique: dict[str, KernelSpec] = {}
    copies: Counter[str] = Counter()
    for member in members:
        label = member.name
        while label in unique:
            copies[member.name] += 1
            label = f"{member.name}_{copies[member.name] + 1}"
        unique[label] = replace(member, name=label)
        check_count(len(unique))
    return KernelSet(name, tuple(unique.values()))


def _parse(entry: Any, folder: Path, inherited: Mapping[str, Any]) -> KernelSet:
    """Read any form of entry. ``inherited`` holds the ``normalize`` and ``center`` of the sets around it."""
    if isinstance(entry, str):
        entry = {"path": entry} if _is_file_name(entry) else {"type": entry}
    elif callable(entry):
        entry = {"_target_": entry}
    elif isinstance(entry, Sequence):
        entry = {"kernels": entry}
    if not isinstance(entry, Mapping):
        raise InputError(f"a kernel is a name, a mapping or a list of them, not {entry!r}")
    entry = {**inherited, **entry}
    return _parse_set(entry, folder) if "kernels" in entry else _parse_kernel(entry, folder)


def _is_file_name(text: str) -> bool:
    return text.lower().endswith(".npy") or format_of_name(Path(text)) in ("npz", "libsvm")


def _parse_set(entry: dict[str, Any], folder: Path) -> KernelSet:
    check_keys(entry, ("name", "kernels", "normalize", "center"), "key of a set of kernels,")
    name, entries = entry.pop("name", None), entry.pop("kernels")
    if not isinstance(entries, list | tuple) or not entries:
        raise InputError(f"a set of kernels needs a list of at least one kernel, not {entries!r}")
    parts = [_parse(part, folder, entry) for part in entries]
    if name is None:
        name = (
            "+".join(part.name for part in parts)
            if len(parts) <= _NAMED_ENTRIES
            else f"{parts[0].name}+{len(parts) - 1}_more"
        )
    return named_set(str(name), (member for part in parts for member in part.members))


def _parse_kernel(given: dict[str, Any], folder: Path) -> KernelSet:
    """Read one kernel's mapping, which gives a member for each combination of the values that it lists."""
    kind = _kind(given)
    entry = {**catalog("kernels").get(kind, {"type": kind}), **{k: v for k, v in given.items() if k != "type"}}
    entry.pop("about", None)
    base = _shared_settings(entry, folder)
    axes = {
        key: setting_values(key, entry[key]) for key in _LIST_KEYS if key in entry and key in _KEYS_BY_TYPE[base.type]
    }
    check_count(math.prod(map(len, axes.values())))
    members = []
    for values in product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        shown = {key: value for key, value in chosen.items() if len(axes[key]) > 1 or "name" not in given}
        settings = {"width" if key == "widths" else key: value for key, value in chosen.items()}
        members.append(replace(base, name=_name_with(base.name, shown), **settings))
    if "name" in given:
        return named_set(base.name, members)
    stem = kind if kind in catalog("kernels") else base.name
    return named_set(_set_name(stem, base, {key: axes.get(key) for key in given}), members)


def _set_name(stem: str, base: KernelSpec, given: Mapping[str, list[Any] | None]) -> str:
    """A name for an entry that has none, from the settings that it gives."""
    parts = [_name_with(stem, {key: values[0] for key, values in given.items() if values and len(values) == 1})]
    parts += [f"{len(values)}{key.rstrip('s')}s" for key, values in given.items() if values and len(values) > 1]
    parts += ["centred"] * base.center + [base.normalize] * ("normalize" in given)
    return "_".join(parts)


def _kind(entry: Mapping[str, Any]) -> str:
    """The entry's type, which may be a catalogue name whose settings the entry overrides."""
    implied = "function" if "_target_" in entry else "precomputed" if "path" in entry else entry.get("name")
    kind, allowed = entry.get("type", implied), list(dict.fromkeys([*catalog("kernels"), *_KEYS_BY_TYPE]))
    if "type" not in entry and kind not in allowed:
        raise InputError(f"kernel {dict(entry)!r} needs a path, a _target_ or a type: one of {', '.join(allowed)}")
    if kind not in allowed:
        raise unknown("kernel", kind, allowed)
    return kind


def _shared_settings(entry: Mapping[str, Any], folder: Path) -> KernelSpec:
    """The settings that all of an entry's members share."""
    kind = entry["type"]
    allowed = (*_COMMON_KEYS, *_KEYS_BY_TYPE[kind])
    fields: dict[str, Any] = {"name": kind}
    if kind == "function":
        target, arguments = entry.get("_target_"), entry.get("arguments", {})
        if not (isinstance(target, str) or callable(target)) or not isinstance(arguments, Mapping):
            raise InputError("a kernel function needs _target_: module.function, and its arguments as a mapping")
        name = re.split("[.:]", target)[-1] if isinstance(target, str) else getattr(target, "__name__", kind)
        inline = {key: value for key, value in entry.items() if key not in allowed}
        fields = {"name": name, "target": target, "arguments": {**inline, **arguments}}
    else:
        check_keys(entry, allowed, f"key of a kernel of type {kind},")
    if kind == "precomputed":
        if not isinstance(entry.get("path"), str | Path):
            raise InputError("a precomputed kernel needs the path of an NPY, NPZ or LIBSVM file")
        fields = {"name": Path(entry["path"]).stem, "path": folder / Path(entry["path"]).expanduser()}
    normalize, center = entry.get("normalize") or KernelSpec.normalize, entry.get("center", KernelSpec.center)
    if normalize not in NORMALIZATIONS:
        raise unknown("kernel normalize", normalize, NORMALIZATIONS)
    if not isinstance(center, bool):
        raise InputError(f"a kernel's center is true or false, not {shown(center)}")
    if entry.get("feature_radius") is not None:
        fields["feature_radius"] = positive("feature_radius", entry["feature_radius"])
    fields["name"] = str(entry.get("name", fields["name"]))
    return KernelSpec(type=kind, normalize=normalize, center=center, columns=_columns(entry), **fields)


def _columns(entry: Mapping[str, Any]) -> tuple[str | int, ...] | None:
    if (columns := entry.get("columns")) is None:
        return None
    if "view" in entry:
        raise InputError("a kernel takes columns or a view, not both")
    columns = as_list(columns)
    if not columns or not all(isinstance(column, str) or is_whole(column) for column in columns):
        raise InputError(f"a kernel's columns are names, or positions from 0, not {columns!r}")
    return tuple(column if isinstance(column, str) else int(column) for column in columns)


def _name_with(stem: str, settings: Mapping[str, Any]) -> str:
    """``stem`` followed by the settings, as in ``rbf_kappa0.5``."""
    shown = {key: value for key, value in settings.items() if value not in (None, EVERY_VIEW)}
    parts = [_LIST_KEYS[key] + (value if isinstance(value, str) else f"{value:.4g}") for key, value in shown.items()]
    return "_".join([stem, *parts])
