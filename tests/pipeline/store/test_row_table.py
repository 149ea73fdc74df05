"""Rows come back from the table exactly as they went in, and reach a CSV file as text."""

import csv

from marginbench._outputs.tables import write_csv
from marginbench._store import results

TEXTS = [None, "", "a\0b", "a\0c", "\udcff undecodable", "葡萄", " =1+1", "a\rb"]


def test_any_text_and_structure_survives_in_any_part(monkeypatch):
    monkeypatch.setattr(results, "PART_ROWS", 3)
    chosen = [None, {"c": 1}, {"c": 1.0}, {"c": True}, {"c": float("inf")}, {}, {"c": [None]}, None]
    table = results.row_table({"message": text, "selected": choice} for text, choice in zip(TEXTS, chosen, strict=True))
    assert repr(table[["message", "selected"]].to_dict("list")) == repr({"message": TEXTS, "selected": chosen})
    assert table.loc[table["accuracy"].notna(), ["message", "fold"]].dtypes.tolist() == [object, "Int64"]


def test_no_text_becomes_a_formula_or_a_new_row(tmp_path):
    table = results.row_table({"message": text, "gap": -1.0} for text in TEXTS)[["message", "gap"]]
    write_csv(table.rename(columns={"gap": "@gap"}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert (header, {gap for _, gap in rows}) == (["message", "'@gap"], {"-1.0"})
    assert [text for text, _ in rows] == ["", "", "a\0b", "a\0c", "\\udcff undecodable", "葡萄", "' =1+1", "a\nb"]
