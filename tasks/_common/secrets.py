"""Keeping credentials, and what a config reads from the environment, out of all that a sweep stores or shows."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from marginbench.tasks._common.nested import Place, texts, value_at

MASK = "***"
# Under these schemes a user's name is only a name. Under any other, such as http, it may be a token.
_WITH_USER_NAMES = ("postgres", "mysql", "mariadb", "mssql", "oracle", "ssh", "sftp", "ftp", "abfs", "wasb")
_HOST = r"(?:\$\{[^}]*\}|\[[^\]]*\]|[^\s/:@?#])*+"
# An @ in a path is no sign of a user. But only in a web address do we trust that the 2024 of ada:2024/x@h is a port.
_NO_USER = rf"{_HOST}(?:[/?#\s]|:\d+\s)|(?:(?<=http://)|(?<=https://)){_HOST}:\d+/"
_SCHEME = rf"(?P<scheme>[\w+.-]{{1,40}})://(?!{_NO_USER})"
# A URL ends at a space or a quote, unless it is the whole text.
_USER_AT_START = re.compile(rf"\A{_SCHEME}(?P<user>[^\n]*)@")
_USER = re.compile(rf'(?<![\w+.-]){_SCHEME}(?P<user>[^\s"<>]*)@')
_PARAMETER = re.compile(
    r"(?P<name>[?&;#](?:amp;)?(?:[\w.-]{0,40}(?:password|passwd|pwd|token|secret|signature|credential|api_?key)"
    r'|(?:[\w.-]{1,40}[_-])?(?:key|sig|auth|pass))=)(?P<secret>[^\s&;"\'<>]+)',
    re.I,
)
_INTERPOLATION = re.compile(r"\$\{.*\}")
_RESOLVER = re.compile(r"\$\{\s*[\w.]+\s*:")
_VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*(\w+)")
_SHORTEST = 4  # a shorter value would be found in any message by chance
# A word or a path, such as "linear", is a setting, unless the name of its variable or its argument says otherwise.
_ORDINARY_VALUE = re.compile(r"[A-Za-z_]{1,20}|[/~][^@?]*")
_TELLING_NAME = re.compile("pass|pw|secret|token|key|cred|auth|user|login", re.I)


def redact(words: str) -> str:
    """The text with ``***`` for the credentials of each URL in it. An interpolation in their place stays."""
    for pattern in (_USER_AT_START, _USER):
        words = pattern.sub(lambda url: f"{url['scheme']}://{_without_secret(url)}@", words)
    return _PARAMETER.sub(lambda found: found[0] if found["secret"].startswith("${") else found["name"] + MASK, words)


def _without_secret(url: re.Match[str]) -> str:
    name, colon, password = url["user"].partition(":")
    if _INTERPOLATION.fullmatch(url["user"]) or _INTERPOLATION.fullmatch(password):
        return url["user"]
    return name + (colon and f":{MASK}") if url["scheme"].startswith(_WITH_USER_NAMES) else MASK


def lacks_credentials(words: str) -> bool:
    """Whether ``redact`` has taken something out of the text."""
    filled = words.replace(MASK, "x")
    return filled != words and redact(filled) != filled


def reads_only_resolvers(written: str) -> bool:
    """Whether the text's interpolations read only the environment and users' resolvers, and so work in any config."""
    return not re.search(r"\$\{(?![\w.]+:)|\$\{(hydra:|now:|oc\.(?!env:))", written)


def variables_in(written: str) -> dict[str, str]:
    """The value of each environment variable that the text reads, with the interpolation that stands for it."""
    values = {os.environ.get(name, ""): f"${{oc.env:{name}}}" for name in _VARIABLE.findall(written)}
    return {value: interpolation for value, interpolation in values.items() if len(value) >= _SHORTEST}


@dataclass(frozen=True)
class Secrets:
    """What a config hands to users' code and does not record. That code may repeat it, as in an error's message.

    Attributes:
        stand_ins: Each such value, with what to show in its place.
    """

    stand_ins: Mapping[str, str] = field(default_factory=dict, repr=False)

    def replace(self, words: str) -> str:
        """The text with its stand-in for each value, unless that is only part of a word."""
        if not self.stand_ins:
            return words
        longest_first = "|".join(map(re.escape, sorted(self.stand_ins, key=len, reverse=True)))
        return re.sub(rf"(?<![^\W_])({longest_first})(?![^\W_])", lambda found: self.stand_ins[found[0]], words)

    def hide(self, words: str) -> str:
        return redact(self.replace(words))

    def are_in(self, content: bytes) -> bool:
        return any(value.encode(errors="surrogatepass") in content for value in self.stand_ins)


def is_argument(data: Mapping[str, Any], place: Place) -> bool:
    """Whether the place lies among the arguments of a ``_target_``."""
    entries = ((value_at(data, place[:depth]), key) for depth, key in enumerate(place))
    return any(
        isinstance(entry, Mapping) and "_target_" in entry and key not in ("_target_", "name") for entry, key in entries
    )


def secrets_of(data: Mapping[str, Any], written: Mapping[Place, str]) -> Secrets:
    """Those of a resolved config, given how each of its interpolations was ``written``."""
    found: dict[str, str] = {}
    for place, value in texts(data):
        if is_argument(data, place):
            found |= dict.fromkeys(_credentials(value), MASK)
            if _RESOLVER.search(spelling := written.get(place, "")):
                is_named_so = _TELLING_NAME.search(f"{spelling} {' '.join(map(str, place[2:]))}")
                read = {value: redact(spelling), **variables_in(spelling)}
                found |= {text: read[text] for text in read if is_named_so or not _ORDINARY_VALUE.fullmatch(text)}
    return Secrets(
        {form: shown for value, shown in found.items() if len(value) >= _SHORTEST for form in _spellings(value)}
    )


def _credentials(value: str) -> Iterator[str]:
    if (url := _USER_AT_START.search(value) or _USER.search(value)) and _without_secret(url) != url["user"]:
        name, _, password = url["user"].partition(":")
        yield password or name
    yield from (found["secret"] for found in _PARAMETER.finditer(value))


def _spellings(value: str) -> set[str]:
    """The value as it is, and as Python, JSON and a URL would quote it."""
    encoded = quote(value, safe="", errors="surrogatepass")
    return {value, repr(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], encoded, unquote(value)}
