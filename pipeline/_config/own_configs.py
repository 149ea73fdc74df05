"""Merging a sweep file with the configs that its ``defaults`` list names, and those that ``+group=option`` adds.

Hydra composes these apart from the rest, and the result counts as the file. With the file's folder on the search path
of the whole config, a folder of data called ``datasets`` would turn that key into a group.
"""

import itertools
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml
from hydra.core.override_parser.types import Override

from marginbench._config import hydra_calls, hydra_plugins, spelling
from marginbench._config.defaults import GROUPS, check_keys, defaults
from marginbench._config.search_path import SearchPath
from marginbench._config.sweep_file import check_spaces
from marginbench.tasks._common.checks import listed
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import value_at
from marginbench.tasks._common.yaml_aliases import check_aliases

_SELF = "_self_"


@dataclass(frozen=True, kw_only=True)
class FileLayer:
    """What a sweep file and its configs set.

    Attributes:
        chosen: The experiment and the cluster that they choose, which Hydra merges below ``content``.
        choices: The option of each of the user's own groups.
    """

    content: dict[str, Any]
    chosen: Mapping[str, str]
    choices: Mapping[str, str] = field(default_factory=dict)


def chooses_own_config(override: Override, search: SearchPath, has_defaults: bool) -> bool:
    """Whether the override is about one of the user's groups. One may have a key's name, such as ``limits``."""
    group = override.key_or_group
    if group in GROUPS or group.startswith("hydra") or "." in group or not (has_defaults or override.is_add()):
        return False
    if group not in defaults():
        return search.has_group(group)
    return all(search.find(f"{group}/{option}") for option in options_of(override))


def check_included(content: Mapping[str, Any], overrides: Sequence[Override], search: SearchPath) -> None:
    """Check the aliases of each config that the file or an override names. Hydra would expand them as it reads."""
    named = [{group: content.get(group)} for group in GROUPS]
    named += [{own.key_or_group: options_of(own)} for own in overrides if search.has_group(own.key_or_group)]
    waiting, seen = [("", entry) for entry in (*listed(content.get("defaults") or []), *named)], set()
    while waiting:
        parent, entry = waiting.pop()
        pairs = entry.items() if isinstance(entry, Mapping) else [("", entry)]
        for name in (posixpath.join(str(group), str(option)) for group, own in pairs for option in listed(own)):
            config = posixpath.join(parent, re.sub("^(override|optional) +|@[^/]*", "", name)).lstrip("/")
            if (file := search.find(config)) and file.resolve() not in seen:
                seen.add(file.resolve())
                with suppress(OSError, UnicodeError, yaml.YAMLError):  # Hydra reports these
                    check_aliases(text := file.read_text(encoding="utf-8-sig"), file)
                    included = value_at(yaml.safe_load(text), ("defaults",)) or []
                    waiting += [(posixpath.dirname(config), own) for own in listed(included)]


def options_of(override: Override) -> list[Any]:
    """The override's value, or each of those that it lists for --multirun."""
    return list(override.sweep_string_iterator()) if override.is_discrete_sweep() else [override.value()]


def file_layers(
    content: dict[str, Any], search: SearchPath, own: Sequence[Override], overridden: Collection[str]
) -> list[FileLayer]:
    """A layer for each combination of the options in the ``own`` overrides. ``overridden`` are the other keys."""
    if "defaults" not in content and not own:
        return [_layer(content, {}, {})]
    node = {**content, "defaults": _defaults_list(content, search)}
    for group in GROUPS:
        if isinstance(node.get(group), str):
            node["defaults"].append({f"override {group}": node.pop(group)})
    return [_composed(node, search, texts, overridden) for texts in itertools.product(*map(_single_overrides, own))]


def _single_overrides(override: Override) -> list[str]:
    text = override.input_line or ""
    if not override.is_discrete_sweep():
        return [text]
    return [f"{text.partition('=')[0]}={option}" for option in override.sweep_string_iterator()]


def _defaults_list(content: Mapping[str, Any], search: SearchPath) -> list[Any]:
    """The file's list, in which the experiment and the cluster can be chosen with or without ``override``."""
    if not isinstance(given := content.get("defaults") or [], list):
        raise InputError(f"defaults must be a list, as in [base, _self_], not {given!r}")
    entries, replacing = [], []
    for entry in given:
        if isinstance(entry, Mapping) and len(entry) == 1:
            ((key, option),) = entry.items()
            group = str(key).removeprefix("override ").lstrip("/")
            if group in GROUPS or str(key).startswith("override "):
                replacing.append({f"override {group}": option})
                continue
        # Every sweep starts from our own config anyway.
        if entry not in ("config", "/config") or search.find("config"):
            entries.append(entry)
    return [*({group: None} for group in GROUPS), *entries, *([] if _SELF in entries else [_SELF]), *replacing]


def _composed(node: dict[str, Any], search: SearchPath, texts: Sequence[str], overridden: Collection[str]) -> FileLayer:
    merged = hydra_calls.compose_apart(node, search.folder, search.added, texts)
    hydra_plugins.check_sweep_file(choices := merged.choices)
    # The experiment and the cluster are left to the whole config, which finds any but those beside the file.
    chosen = {
        group: option
        for group, option in choices.items()
        if group in GROUPS and (group in overridden or not (search.folder / group / f"{option}.yaml").is_file())
    }
    if chosen:
        merged = hydra_calls.compose_apart(node, search.folder, search.added, [*texts, *(f"{g}=[]" for g in chosen)])
    content = merged.content
    included = [file for name in merged.configs if (file := search.find(name))]
    for file in included:
        check_spaces(file)
    own_choices = {group: option for group, option in choices.items() if group not in GROUPS and "hydra/" not in group}
    strange = content.keys() - defaults().keys()
    for name in merged.configs:
        # Hydra puts the keys of a config in a folder under that folder's name.
        if "/" in name and (key := name.partition("/")[0].strip(".")) in strange:
            raise InputError(
                f"the config {name} would set its keys under {key!r}; make '# @package _global_' its first line"
            )
    options = value_at(content, ["cluster", "options"])
    for name in spelling.TEXT_OPTIONS:
        if spelling.is_number(value := value_at(options, [name])):
            options[name] = spelling.written_in(included, spelling.option_places(name), value) or value
    return _layer(content, chosen, own_choices)


def _layer(content: dict[str, Any], chosen: Mapping[str, str], choices: Mapping[str, str]) -> FileLayer:
    named = {group: content.pop(group) for group in GROUPS if isinstance(content.get(group), str)}
    check_keys(content, defaults())
    return FileLayer(content=content, chosen={**chosen, **named}, choices=choices)
