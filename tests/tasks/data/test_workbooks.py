"""Excel's sheets, merged cells, formulas and errors."""

import re
import zipfile
from io import BytesIO

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from marginbench.tasks._common.errors import InputError

DATA = [
    ["a", "b", "kind"],
    *([at * 7 % 24 / 4 + 0.1, at * 5 % 24 / 8, ("oak", "elm", "ash")[at % 3]] for at in range(24)),
]
OTHER = [["c", "d", "sort"], *([at / 2, at % 5 / 2, "xy"[at % 2]] for at in range(12))]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(buffer := BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [[f"Remark {at}"] for at in range(30)] + [["oak", "Quercus", 8], ["elm", "Ulmus", 8]],
        [["kind", "mean"], ["oak", 1.5], ["elm", 2.5]],
        [[f"Question {at}", f"Answer {at}"] for at in range(12)],
        [["name", "type"], *([name, "number"] for name in ["a", "b", "kind", *"defghijk"])],
    ],
    ids=["empty", "remarks", "summary", "questions", "list of columns"],
)
def test_a_sheet_that_describes_is_passed_over(read, rows):
    for book in (workbook(about=rows, data=DATA), workbook(data=DATA, about=rows)):
        assert read(saved(book), "t.xlsx").features.shape == (24, 2)


def test_a_summary_with_a_column_for_each_class_does_not_hide_the_data(read):
    label_first = [[row[2], at % 5, at % 7] for at, row in enumerate(DATA[1:])]
    book = workbook(counts=[["oak", "elm", "ash"], [8, 8, 8]], data=[["class", "a", "b"], *label_first])
    assert read(saved(book), "t.xlsx").features.shape == (24, 2)


def test_two_tables_are_a_doubt_unless_one_is_hidden(read, answers):
    book = workbook(old=OTHER, data=DATA)
    assert answers(read, saved(book), "t.xlsx", match="'old', 'data'") == {"path": "t.xlsx", "sheet": "data"}
    book["old"].sheet_state = "hidden"
    assert read(saved(book), "t.xlsx").feature_names == ("a", "b")
    assert read(saved(book), "t.xlsx", sheet="old").feature_names == ("c", "d")


def test_merged_cells_are_filled_and_a_merged_title_stays_one(read):
    sites = ["site", "north", *[None] * 11, "south", *[None] * 11]
    book = workbook(
        data=[["Trees"], [None, "size", None, None], *([site, *row] for site, row in zip(sites, DATA, strict=True))]
    )
    for cells in ("A1:D1", "B2:C2", "A4:A15", "A16:A27"):
        book["data"].merge_cells(cells)
    dataset = read(saved(book), "t.xlsx", label="kind", keep=["site"])
    assert (dataset.feature_names, dataset.features[:, 0].tolist()) == (("site", "a", "b"), [0] * 12 + [1] * 12)


@pytest.mark.parametrize(("value", "is_saved"), [(b"", False), (b"<v>0</v>", False), (b"<v>2.5</v>", True)])
def test_a_formula_needs_a_saved_value(read, value, is_saved):
    book = workbook(data=[["ratio", *DATA[0]], *(["=B2/C2", *row] for row in DATA[1:])])
    with zipfile.ZipFile(BytesIO(saved(book))) as source, zipfile.ZipFile(buffer := BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f>" + value, source.read(name)))
    if is_saved:
        assert set(read(buffer.getvalue(), "t.xlsx").features[:, 0]) == {2.5}
    else:
        with pytest.raises(InputError, match="cell A2: a formula whose value was never saved"):
            read(buffer.getvalue(), "t.xlsx")
    assert read(buffer.getvalue(), "t.xlsx", drop=["ratio"]).feature_names == ("a", "b")


def test_an_error_is_a_missing_cell(read):
    book = workbook(data=DATA)
    book["data"]["A2"], book["data"]["C3"] = "#DIV/0!", "#REF!"
    dataset = read(saved(book), "t.xlsx", unlabelled="drop")
    assert_array_equal(dataset.features[:2, 0], [np.nan, DATA[3][0]])
    assert sorted(dataset.class_names) == ["ash", "elm", "oak"]


def test_only_numbers_typed_as_text_can_be_in_doubt(read, answers):
    def content(first):
        return saved(workbook(data=[["a", "class"], [first, "x"], [310, "y"], [2.125, "x"]]))

    assert read(content(1.064), "t.xlsx").features[:, 0].tolist() == [1.064, 310, 2.125]
    assert answers(read, content("1.064"), "t.xlsx") == {"path": "t.xlsx", "decimal": "comma"}
    assert read(content("1.064"), "t.xlsx", decimal="comma").features[:, 0].tolist() == [1064, 310, 2.125]
