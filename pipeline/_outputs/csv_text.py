"""A table as CSV text: what ``DataFrame.to_csv`` gives, with text guarded against being run as a formula.

Most columns of a sweep hold few distinct values, so each is formatted once. That is several times as fast as pandas.
"""

import re

import numpy as np
import pandas as pd

_NEEDS_QUOTES = re.compile('[,"\n]')


def header_line(table: pd.DataFrame) -> str:
    return ",".join(map(_field, table.columns)) + "\n"


def lines(table: pd.DataFrame) -> str:
    columns = [_fields(column) for _, column in table.items()]
    return "".join([f"{','.join(row)}\n" for row in zip(*columns, strict=True)])


def _fields(column: pd.Series) -> list[str]:
    if column.dtype == np.float64:
        codes, bits = pd.factorize(column.to_numpy().view(np.int64))  # by their bits, to keep the sign of a zero
        texts = ["" if text == "nan" else text for text in map(repr, bits.view(np.float64).tolist())]
        return np.array(texts, dtype=object)[codes].tolist()
    # Not by `pd.factorize`, which takes texts to be equal if they agree up to a null character.
    values = column.to_numpy(dtype=object, na_value=None).tolist()
    fields = {value: _field(value) for value in set(values)}
    return list(map(fields.__getitem__, values))


def _field(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    # A lone carriage return would start a new row in some readers.
    text = value.replace("\r\n", "\n").replace("\r", "\n")
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
