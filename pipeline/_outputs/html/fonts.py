"""Installed fonts for the characters that matplotlib's own font lacks."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

MAIN_FONT = "DejaVu Sans"  # it comes with matplotlib, and has Latin, Greek and Cyrillic
_UNASSIGNED = "\u0378"  # only a font of placeholder boxes claims to have this character


@cache
def fallback_fonts(characters: frozenset[str]) -> tuple[list[FT2Font], frozenset[str]]:
    """The fonts that these characters need besides ``MAIN_FONT``, and the characters that no font has.

    The folders are searched again, since matplotlib's stored list lacks any font that was installed after it was made.
    """
    missing = characters - _held(FT2Font(font_manager.findfont(MAIN_FONT)), characters)
    ranked = []
    for path in font_manager.findSystemFonts() if missing else ():
        with suppress(OSError, RuntimeError):  # a file that FreeType cannot read
            font = FT2Font(path)
            if font.scalable and not font.get_char_index(ord(_UNASSIGNED)):
                held, is_sans = _held(font, missing), any(kind in font.family_name for kind in ("Sans", "Gothic"))
                ranked.append(
                    (-len(held), font.style_name != "Regular", not is_truetype(font), not is_sans, path, held)
                )
    fonts = []
    for *_, path, held in sorted(ranked):
        if held & missing:
            font_manager.fontManager.addfont(path)
            fonts.append(FT2Font(path))
            missing -= held
    return fonts, missing


def _held(font: FT2Font, characters: frozenset[str]) -> set[str]:
    return {character for character in characters if font.get_char_index(ord(character))}


def is_truetype(font: FT2Font) -> bool:
    """Whether the font's outlines are TrueType. PostScript outlines have version 0.5 of the table ``maxp``."""
    table = font.get_sfnt_table("maxp")
    return table is not None and table["version"][0] >= 1
