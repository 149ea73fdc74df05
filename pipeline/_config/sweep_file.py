"""Reading a sweep file's YAML as plain data."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marginbench._config import spelling
from marginbench._config.long_lists import LongLists
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import value_at
from marginbench.tasks._common.yaml_aliases import check_aliases

_RECORDED = "# The config of the latest run in this folder."  # how the config.yaml of a sweep's folder starts
_QUOTED_OR_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*+"|'[^']*+'|(?<![^ ])#.*""")
# YAML takes any space but the plain one and the tab as a letter. That is meant only between the words of a value.
_ODD_SPACE = r"([^\S \t]|\u200b)"
_MISPLACED_SPACE = re.compile(rf"(?:^ *+-?|[:,\[\]{{}}]) *+{_ODD_SPACE}|{_ODD_SPACE}(?= *+(?:[:,\]}}#]|$))")


def read_sweep_file(path: Path, lists: LongLists) -> tuple[dict[str, Any], bool]:
    """The file's content, and whether it is the config that a sweep's folder recorded."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if not (is_recorded := text.startswith(_RECORDED)):
            check_spaces(path)
        check_aliases(text := lists.out_of_text(text), path)
        content = OmegaConf.to_container(OmegaConf.create(text))
    except InputError:
        raise
    except (OSError, ValueError, AssertionError, RecursionError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"cannot read the sweep file {path}: {error or 'it is not a mapping'}") from error
    if not isinstance(content, dict):
        raise InputError(f"the sweep file {path} must be a mapping of keys to values")
    options = value_at(content, ["cluster", "options"])
    for name in spelling.TEXT_OPTIONS:
        # A recorded wall time may have been misread before it was recorded, so it stays a number, to be checked.
        if spelling.is_number(value_at(options, [name])) and not (name == "walltime" and is_recorded):
            options[name] = spelling.written(text, ["cluster", "options", name]) or options[name]
    return {str(key): value for key, value in content.items()}, is_recorded


def check_spaces(path: Path) -> None:
    """Refuse a no-break space or the like where YAML needs a plain one. Text copied from a web page often has them."""
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        bare = "" if line.isascii() else _QUOTED_OR_COMMENT.sub(lambda found: "_" * len(found[0]), line)
        if found := _MISPLACED_SPACE.search(bare):
            at = found.start(found.lastindex or 0)
            name = unicodedata.name(line[at], "control character").lower()
            raise InputError(
                f"{path}, line {number}, column {at + 1}: YAML does not take a {name} (U+{ord(line[at]):04X}) for a "
                "space; type a plain space in its place, or put a value that needs it in quotes"
            )
