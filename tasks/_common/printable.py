"""Text that a terminal shows and does not obey."""

# Each control character but the tab and the line break, as Unicode's picture of it. The upper ones have none.
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}
_PICTURES |= dict.fromkeys(range(127, 160), ord("\N{REPLACEMENT CHARACTER}"))


def printable(words: str) -> str:
    return words.translate(_PICTURES)
