"""Reading a config's YAML file. Every sweep file, included config, experiment and cluster is read here."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import value_at
from marginbench.tasks._common.yaml_aliases import check_aliases

# A job queue's options that go into its script as text. Without quotes, YAML would read the wall time 12:00:00 in
# base 60 as 43200, the account 0123 in base 8 as 83, and the queue `on` as true.
TEXT_OPTIONS = ("walltime", "queue", "account", "project", "job_name")

_RECORDED = "# The config of the latest run in this folder."  # how the config.yaml of a sweep's folder starts
_PACKAGE = re.compile(r"(?:\s*+#.*+\n)*?\s*+#\s*@package\s+(\S+)")
_QUOTED_OR_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*+"|'[^']*+'|(?<![^ ])#.*""")
# YAML takes any space but the plain one and the tab as a letter. That is meant only between the words of a value.
_ODD_SPACE = r"([^\S \t]|\u200b)"
_MISPLACED_SPACE = re.compile(rf"(?:^ *+-?|[:,\[\]{{}}]) *+{_ODD_SPACE}|{_ODD_SPACE}(?= *+(?:[:,\]}}#]|$))")


@dataclass(frozen=True, kw_only=True)
class ConfigFile:
    """A config as plain data, with its interpolations unresolved.

    Attributes:
        package: What its ``# @package`` line names.
        is_recorded: Whether it is the config.yaml that a sweep's folder recorded.
    """

    content: dict[str, Any]
    package: str | None = None
    is_recorded: bool = False


def read_config(path: Path) -> ConfigFile:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if not (is_recorded := text.startswith(_RECORDED)):
            _check_spaces(text, path)
        check_aliases(text, path)
        content: Any = OmegaConf.to_container(OmegaConf.create(text))
    except InputError:
        raise
    except (OSError, ValueError, AssertionError, RecursionError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"cannot read {path}: {str(error) or 'it is not a mapping'}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must be a mapping of keys to values")
    for place in (["options"], ["cluster", "options"]):  # in a cluster's config, and in any other
        options = value_at(content, place)
        for name in TEXT_OPTIONS:
            # A recorded wall time may have been misread before it was recorded, so it stays a number, to be checked.
            if isinstance(value_at(options, [name]), int | float) and not (name == "walltime" and is_recorded):
                options[name] = value_at(as_written(text), [*place, name])
    package = _PACKAGE.match(text)
    return ConfigFile(content=content, package=package[1] if package else None, is_recorded=is_recorded)


class _TextLoader(yaml.SafeLoader):
    """Leaves numbers and Booleans as text."""


for _kind in ("int", "float", "bool"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)
_TextLoader.add_multi_constructor("", lambda *_: None)  # other tags, such as the paths that OmegaConf reads


def as_written(text: str) -> Any:
    """The data of a YAML text, with each number and Boolean as the text that was typed."""
    return yaml.load(text, _TextLoader)


def _check_spaces(text: str, path: Path) -> None:
    """Refuse a no-break space or the like where YAML needs a plain one. Text copied from a web page often has them."""
    for number, line in enumerate(text.split("\n"), 1):
        unquoted = "" if line.isascii() else _QUOTED_OR_COMMENT.sub(lambda found: "_" * len(found[0]), line)
        if found := _MISPLACED_SPACE.search(unquoted):
            at = found.start(found.lastindex or 0)
            name = unicodedata.name(line[at], "control character").lower()
            raise InputError(
                f"{path}, line {number}, column {at + 1}: YAML does not take a {name} (U+{ord(line[at]):04X}) for a "
                "space; type a plain space in its place, or put a value that needs it in quotes"
            )
