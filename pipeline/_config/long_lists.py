"""Keeping an axis's long list of numbers away from Hydra, which takes half a minute over 100,000 values.

A list with one marker takes its place while the config is composed.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from marginbench.tasks._families.registry import AXES

_LONG = 200
# JSON's numbers, which YAML reads alike. A list with anything else in it is left to Hydra.
_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?"
_IN_BRACKETS = rf" +\[\s*+{_NUMBER}(?:\s*+,\s*+{_NUMBER})*+\s*+\]"
_IN_LINES = rf" *+\n(?P<indent> *+)- {_NUMBER}(?:\n(?P=indent)- {_NUMBER})*+(?=\n[A-Za-z_]|\s*+\Z)"
_AXIS = re.compile(rf"^(?P<name>{'|'.join(AXES)}):(?P<values>{_IN_BRACKETS}|{_IN_LINES})", re.MULTILINE)


class LongLists:
    """The lists that one config had taken out. Unless ``enabled``, it takes none."""

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._lists: dict[str, list[Any]] = {}

    def out_of_text(self, text: str) -> str:
        """A sweep file with markers for its long lists. An interpolation may point into one, so none may be there."""

        def shortened(found: re.Match[str]) -> str:
            if len(numbers := re.findall(_NUMBER, found["values"])) < _LONG:
                return found[0]
            marker = self._marker(found["name"], json.loads(f"[{','.join(numbers)}]"))
            return f"{found['name']}: [{marker}]" + "\n" * found[0].count("\n")  # errors name the same lines

        return _AXIS.sub(shortened, text) if self._enabled and "${" not in text else text

    def out_of_data(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """The same for a config that was given in Python."""
        long = {name: values for name, values in content.items() if name in AXES and _is_long(values)}
        if not long or not self._enabled or "${" in repr(content):
            return dict(content)
        return {**content, **{name: [self._marker(name, values)] for name, values in long.items()}}

    def restored(self, node: Any) -> Any:
        """Composed data with each list in place of its marker."""
        if isinstance(node, dict):
            return {key: self.restored(value) for key, value in node.items()}
        if not isinstance(node, list):
            return node
        if len(node) == 1 and isinstance(node[0], str) and node[0] in self._lists:
            return list(self._lists[node[0]])
        return list(map(self.restored, node))

    def _marker(self, name: str, values: list[Any]) -> str:
        self._lists[marker := f"_long_list_of_{name}_"] = values
        return marker


def _is_long(values: object) -> bool:
    return isinstance(values, list) and len(values) >= _LONG and set(map(type, values)) <= {int, float}
