"""Where the table is in a text file, and how it writes numbers: what is settled, and what is in doubt."""

from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.formats.dispatch import read_table
from marginbench.tasks._data.formats.options import ColumnHints, Dialect

ROWS = [
    f"{at * 7 % 24 / 4 + 0.1:.2f},{at * 5 % 24 / 8 + 0.1:.2f},{('oak', 'elm', 'ash')[at % 3]}\n" for at in range(24)
]
BODY = "".join(ROWS)
CLEAN = "a,b,kind\n" + BODY
FULL_WIDTH = {code: code + 0xFEE0 for code in map(ord, "0123456789.abdikn")}


@pytest.fixture
def table(tmp_path):
    def table(content, known_names=(), *, new_rows=False, **keys):
        (path := tmp_path / "t.csv").write_text(content, encoding="utf-8")
        hints = ColumnHints(label=None, groups=None, drop=(), markers=(), new_rows=new_rows)
        return read_table(path, Dialect(**keys), hints, known_names)

    return table


def cells(table):
    return [",".join(row) for row in zip(*map(table.words, range(len(table.names))), strict=True)]


SETTLED = {
    "a title of two cells": "Trees,spring,\n" + CLEAN,
    "details of an export": "Made by,Bo,\nRows,24,\nSpecies,several,\n,,\n" + CLEAN,
    "names of groups": "size,size,about\n" + CLEAN,
    "a hint for Excel": "sep=,\n" + CLEAN,
    "a title and units": "Trees,spring,\na,b,kind\ncm,kg,\n" + BODY,
    "remarks below": CLEAN + "\nSource: the survey,,\n# made on Monday, by Bo\n(24 rows)\n",
    "a code fence": f"```csv\n{CLEAN}```\n",
    "notes in the margin": "a,b,kind,,Notes\n" + BODY.replace("\n", ",,\n").replace(",,\n", ",,in m\n", 1) + ",,,,ok\n",
    "invisible characters": CLEAN.replace("kind", "\u200bkind")
    .replace("oak", "o\u00adak\u200d", 2)
    .replace("1", "\u200e1"),
    "full width": CLEAN.translate(FULL_WIDTH),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
}


@pytest.mark.parametrize("change", SETTLED)
def test_what_is_plainly_no_data_changes_nothing(read, change):
    dataset = read(SETTLED[change])
    assert (dataset.digest, dataset.feature_names) == (read(CLEAN).digest, ("a", "b"))
    assert dataset.class_names == ("oak", "elm", "ash")


def test_a_title_above_columns_of_words(table):
    found = table("Trees,spring,\nbark,leaf,kind\n" + "red,flat,elm\ngrey,lobed,oak\n" * 3)
    assert (found.names, len(found)) == (("bark", "leaf", "kind"), 6)


def test_a_first_row_of_words_is_data_if_its_date_is_like_the_others(table):
    assert len(table("2024-01-10,oak\n2024-02-11,elm\n2024-03-12,ash\n")) == 3


def test_text_in_other_scripts_stays_as_it_is(table):
    words = ["\u5e83\u8449\uff08\uff21\uff09", "\U0001f469\u200d\U0001f3a8"]
    assert table(f"a,class\n1,{words[0]}\n2,{words[1]}\n").words(1) == words


def test_a_name_is_found_in_any_case_or_width(table):
    found = table("Mass,\u8449\uff21,ab,AB\n1,2,3,4\n")
    assert [found.look_up(name) for name in ("\uff4d\uff41ss\u200b", "\u8449a", "AB", "Ab")] == [0, 1, 3, None]


@pytest.mark.parametrize("header", ["", "a,b,kind\n"])
def test_the_layout_does_not_depend_on_the_order_of_the_rows(table, header):
    rows = [*ROWS, ",,elm\n", "0.5,,\n", "90,80,oak\n", "NA,NA,ash\n", "1,2,yew\n", "3,4,yew\n"]
    for first in range(len(rows)):
        turned = rows[first:] + rows[:first]
        assert cells(table(header + "".join(turned))) == "".join(turned).split()


@pytest.mark.parametrize(
    ("content", "answer", "other"),
    [
        (
            "400,410,0\n" + BODY.replace("oak", "1").replace("elm", "2").replace("ash", "3"),
            {"header": True},
            {"header": False},
        ),
        ("height,girth,tree\n" + CLEAN, {"header": 2}, None),
        ("a,kind\n" + BODY, {"header": 1}, {"header": False}),
        (
            "a\tb\tkind\n" + "1.064\t1\toak\n310\t2\telm\n2.500\t2\toak\n" * 3,
            {"decimal": "comma"},
            {"decimal": "point"},
        ),
        ('a,b,kind\n"1,064",0.5,oak\n310,2,elm\n"2,500",2,oak\n', {"decimal": "point"}, None),
        ("a;kind\n1,064;oak\n3,100;elm\n2,500;oak\n", {"decimal": "comma"}, {"decimal": "point"}),
        ('a,note,class\n0.5,wet,x\n1.5,",x\n2.5,dry,y\n3.5,",y\n4.5,wet,y\n', {"quotes": False}, {"quotes": True}),
    ],
    ids=["numbers as names", "two headers", "short header", "1.064", "1,064 in quotes", "1,064", "ditto marks"],
)
def test_a_doubt_has_a_likeliest_answer_and_keys_settle_it(read, answers, content, answer, other):
    assert answers(read, content) == {"path": "table.csv", **answer}
    likeliest = read(content, **answer)
    if other:
        second = read(content, **other)
        assert (second.digest, second.feature_names) != (likeliest.digest, likeliest.feature_names)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,kind\n1.064,oak\n310,elm\n", [1.064, 310]),
        ("a\tkind\n1.064\toak\n310.000\telm\n", [1.064, 310]),
        ("a\tb\tkind\n1.064\t0.5\toak\n310\t2\telm\n", [1.064, 310]),
        ("a\tb\tkind\n1.064\t1.000,5\toak\n310\t2\telm\n", [1064, 310]),
    ],
)
def test_the_separator_or_another_cell_settles_the_decimal_mark(table, content, expected):
    assert table(content).numbers(0)[0].tolist() == expected


@pytest.mark.parametrize("row_names", [range(1, 25), range(5, 125, 5), [f"t{at}" for at in range(24)]])
def test_row_names_as_r_writes_them_settle_a_short_header(table, row_names):
    content = "a,b,kind\n" + "".join(f'"{name}",{row}' for name, row in zip(row_names, ROWS, strict=True))
    assert table(content).names == ("Unnamed: 0", "a", "b", "kind")


@pytest.mark.parametrize("row", ['"plot\tN"\t{}\toak\n', 'plot\t{}\t"oak\ttree"\n'])
def test_quotes_hold_a_tab_in_every_row(table, row):
    found = table("site\ta\tkind\n" + "".join(map(row.format, range(5))))
    assert (found.names, found.words(1)) == (("site", "a", "kind"), list("01234"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "a,stems,kind\n" + "6,71,2,elm\n1,83,4,oak\n" * 3, "line 1: .*decimal comma"),
        ("t.csv", "a,b,kind\n" + BODY.replace(".", ","), "line 1: .*decimal comma"),
        ("t.csv", "".join(f'"{line}"\n' for line in CLEAN.split()), "remove the quotes around each line"),
        ("t.csv", "kind,a,b\n" + "oak,1,2\nelm,3,4\n" * 3 + "oa", "line 8: 1 cells"),
        ("t.csv", 'a,b,kind\n\n1,2,"x,\ny"\n\n3,4,z\n5,z\n6,7,z\n', "line 7: 2 cells"),
        ("t.mat", b"MATLAB 5.0 MAT-file\0\xff", "MATLAB files cannot be read"),
    ],
    ids=["one decimal comma", "two", "quoted lines", "cut short", "after a quoted line end", "MATLAB"],
)
def test_a_refusal_names_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n1,2\n", ["1,2"]),
        ("a,b\nred,flat\n", ["red,flat"]),
        ("red,flat\n", ["red,flat"]),
        ("5,1.5,\n", ["5,1.5,"]),
        ("a,b,c\n,,\n1,2,3\n\n,,\ndark red,,\n,,\n", [",,", "1,2,3", ",,", "dark red,,"]),
        ('a\n1\n""\n\n2\n', ["1", "", "2"]),
    ],
)
def test_every_new_row_counts(table, content, expected):
    assert cells(table(content, ("a", "b", "c", "kind"), new_rows=True)) == expected


def test_oranges_tilde_is_a_missing_cell(read):
    dataset = read("a\tkind\nc\td\n\tclass\n~\tx\n1\ty\n2\t~\n3\tx\n", "t.tab", unlabelled="drop")
    assert_array_equal(dataset.features[:, 0], [np.nan, 1, 3])


def test_a_pandas_index_is_no_feature_but_may_be_the_label(read, answers):
    frame = pd.read_csv(BytesIO(CLEAN.encode()))
    digest = read(CLEAN).digest
    for indexed in (frame.set_index(frame["a"].rename("depth") ** 2), frame.set_index("kind")):
        assert read(indexed.to_parquet(), "t.parquet").digest == digest
    by_site = frame.set_index(pd.Index(["north", "south"] * 12, name="site")).to_parquet()
    assert answers(read, by_site, "t.parquet") == {"path": "t.parquet", "label": "kind"}
    assert read(by_site, "t.parquet", label="kind").digest == digest
    assert read(by_site, "t.parquet", groups="site").groups.tolist() == [0, 1] * 12
    assert read(by_site, "t.parquet", label="site").class_names == ("north", "south")
    assert read(by_site, "t.parquet", label="kind", keep=["site"]).feature_names == ("site", "a", "b")
