"""The width of text in a figure, and fonts for the characters that matplotlib's own font lacks."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_OWN_FONT = "DejaVu Sans"  # it comes with matplotlib, and has Latin, Greek and Cyrillic
_UNASSIGNED = 0x378  # only a font of placeholder boxes claims to have this character
_WIDEST_ADVANCE = 1.15  # that of matplotlib's box for a missing character. A Japanese character has 1
_MOST_NAMED = 12


class FontChoice(NamedTuple):
    """The characters of a figure that no installed font has, and whether its fonts are all TrueType."""

    missing: set[str]
    all_truetype: bool


def text_inches(words: str, points: float) -> float:
    """The width of one line in a font of this size."""
    return sum(map(_advance, words)) * points / 72


@cache
def _advance(character: str) -> float:
    """A character's width as a share of the font's size."""
    font = _own_font()
    if not font.get_char_index(ord(character)):
        return _WIDEST_ADVANCE
    font.set_size(72, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 2**16 / 72


@cache
def _own_font() -> FT2Font:
    return font_manager.get_font(font_manager.findfont(_OWN_FONT))


def choose_fonts(figure: Figure) -> FontChoice:
    """Give the figure's texts the installed fonts that they need."""
    lacking = {
        words: own
        for words in figure.findobj(Text)
        if (own := {c for c in words.get_text() if not c.isascii() and not _own_font().get_char_index(ord(c))})
    }
    fonts, missing = _cover(set().union(*lacking.values()))
    for words in lacking:
        words.set_fontfamily([_OWN_FONT, *(font.family_name for font in fonts), "sans-serif"])
    return FontChoice(missing=missing, all_truetype=all(map(_is_truetype, fonts)))


def missing_font_warning(characters: set[str]) -> str:
    shown = "".join(sorted(characters)[:_MOST_NAMED]) + "..." * (len(characters) > _MOST_NAMED)
    return (
        f"No font on the machine that made the figures has the characters {shown}, so the figures' files show boxes "
        "for them. Install a font that has them, such as Noto, and run `marginbench report` on the sweep's folder."
    )


def _cover(characters: set[str]) -> tuple[list[FT2Font], set[str]]:
    """The fonts that have these characters, the one with most of them first, and the characters left over."""
    fonts = []
    while characters:
        if not (found := _installed_fonts(frozenset(characters))):
            break
        best = max(found, key=lambda path: len(found[path]))
        fonts.append(_register(best))
        characters = characters - found[best]
    return fonts, characters


@cache
def _installed_fonts(characters: frozenset[str]) -> dict[str, set[str]]:
    """The font files that have any of the characters, the most suitable first, each with those that it has.

    The folders are searched again, since matplotlib's stored list lacks any font that was installed after it was made.
    """
    found = []
    for path in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError):  # a file that FreeType cannot read
            font = FT2Font(path)
            own = {character for character in characters if font.get_char_index(ord(character))}
            if own and font.scalable and not font.get_char_index(_UNASSIGNED):
                name = font.family_name.lower()
                is_sans = "sans" in name or "gothic" in name
                drawbacks = (font.style_name != "Regular", not _is_truetype(font), not is_sans)
                found.append((drawbacks, path, own))
    return {path: own for _, path, own in sorted(found)}


@cache
def _register(path: str) -> FT2Font:
    font_manager.fontManager.addfont(path)
    return FT2Font(path)


def _is_truetype(font: FT2Font) -> bool:
    """Fonts with PostScript outlines have version 0.5 of this table."""
    table = font.get_sfnt_table("maxp")
    return table is not None and table["version"][0] >= 1
