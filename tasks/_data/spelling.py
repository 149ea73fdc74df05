"""When two spellings are one class, category, group or column name."""

import re
import unicodedata
from collections.abc import Iterable

# A whole number such as +1, 1.0 or 1,00. Three zeros after a comma are left out, as 1,000 may be a thousand.
_WHOLE = re.compile(r"\+?(-?[0-9]+)(?:\.0*|,0{0,2})?")
# A number as numpy.savetxt writes it, such as 1.000e+00.
_SAVETXT = re.compile(r"-?[0-9]\.[0-9]+e\+0[0-9]")
# The full-width forms of ASCII's characters, each with its plain one.
PLAIN_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
# What joins the parts of a word. A sign stays, and so does a mark between two digits, so A+ and A-, -1 and 1, and 1.5
# and 15 all differ.
_JOINING = re.compile(r"(?<=[^\W\d_])[ _.'-]++(?=[^\W_])|(?<=\d)[ _.-]++(?=[^\W\d_])|(?<!\d) | (?!\d)")
# What a word that was pasted may bring along: a terminal's colours, HTML's tags and Markdown's bold.
_MARKUP = re.compile(r"\x1b\[[0-9;]*m|</?[a-z]+>|\*\*")


def canonical(word: str) -> str:
    """One spelling for those that nobody would tell apart: 1 and 1.0, TRUE and true, any width and kind of space."""
    if not word.isascii():
        visible = "".join(character for character in word if unicodedata.category(character) != "Cf")
        word = unicodedata.normalize("NFC", visible).translate(PLAIN_WIDTH)
    word = " ".join(word.split())
    if whole := _WHOLE.fullmatch(word):
        return whole[1]
    if _SAVETXT.fullmatch(word) and float(word).is_integer():
        return str(int(float(word)))
    return word.lower() if word.lower() in ("true", "false") else word


def loose_spelling(word: str) -> str:
    """One spelling for those that differ only in letter case, spacing or punctuation, such as Oak, oak and "oak."."""
    word = unicodedata.normalize("NFKC", canonical(word)).casefold()
    return _JOINING.sub("", _MARKUP.sub("", word).lstrip("'\"").rstrip(".,;:!'\"")) or word


def matches(words: Iterable[str], known: Iterable[str], *, exact: bool = False) -> dict[str, str]:
    """Each of the ``words`` that is a ``known`` one, with that one.

    Unless ``exact``, a word that is not known also stands for the only one that it is spelt almost like.
    """
    same = {canonical(word): word for word in known}
    alike: dict[str, list[str]] = {}
    for word in () if exact else same.values():
        alike.setdefault(loose_spelling(word), []).append(word)
    found = {}
    for word in words:
        if (key := canonical(word)) in same:
            found[word] = same[key]
        elif len(candidates := alike.get(loose_spelling(word), [])) == 1:
            found[word] = candidates[0]
    return found
