"""Each decision about the label, classes, groups or features is settled, or stops with its likeliest answer."""

import numpy as np
import pandas as pd
import pytest

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._data.spelling import canonical, loose_spelling, matches

ROWS = 60
RNG = np.random.default_rng(0)
CODES = RNG.permutation(np.arange(ROWS) % 3)
KINDS = np.array(["ash", "elm", "oak"])[CODES]
CLEAN = pd.DataFrame({"a": RNG.normal(5, 1, ROWS).round(2), "b": RNG.normal(5, 1, ROWS).round(2), "kind": KINDS})
STEMS = RNG.integers(1, 5, ROWS)
BARK = RNG.choice(["grey", "red", "green"], ROWS)
SCATTERED = RNG.permutation(900)[:ROWS]
BY_CLASS = SCATTERED + 1000 * (CODES + 1)
DAYS = pd.Timestamp("2024-01-10") + pd.to_timedelta(CODES * 30 + STEMS, unit="D")
SERIALS = (DAYS - pd.Timestamp("1899-12-30")).days
# Fifteen plants, each of one class and with four rows.
PLANTS = np.array([f"{'xyz'[code]}{at // 4}" for code, at in zip(CODES, CLEAN.groupby("kind").cumcount(), strict=True)])


def text(frame):
    return frame.to_csv(index=False)


def beside(**columns):
    """The clean table with these columns before its label."""
    return CLEAN[["a", "b"]].assign(**columns, kind=KINDS)


def edited(column, cells, frame=CLEAN):
    return frame.assign(**{column: [*cells, *frame[column][len(cells) :]]})


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"bark": BARK, "a": CLEAN.a, "tree": KINDS}, "tree"),
        ({"a": CLEAN.a, "bark": BARK, "k": CODES}, "k"),
        ({"bark": BARK, "a": CLEAN.a, "tree_type": CODES}, "tree_type"),
        ({"a": CLEAN.a, "type": BARK, "tree": KINDS}, "tree"),
        ({"species": KINDS, "a": CLEAN.a, "bark": BARK}, "species"),
        ({"a": CLEAN.a, "species": KINDS, "remark": ["check", "bent", *[""] * (ROWS - 2)]}, "species"),
        ({"blood_type": BARK, "a": CLEAN.a, "stroke": CODES // 2}, "stroke"),
        ({"a": CLEAN.a, "Class": CODES, "bark": BARK}, "Class"),
        ({"a": CLEAN.a, "tree": KINDS, "b": CLEAN.b}, "tree"),
        ({"a": CLEAN.a, "k": CODES, "date": SERIALS}, "k"),
    ],
    ids=list,
)
def test_a_label_that_nothing_contradicts_is_settled(read, columns, expected):
    assert [use.name for use in read(text(pd.DataFrame(columns))).columns if use.role == "label"] == [expected]


@pytest.mark.parametrize(
    ("columns", "likeliest"),
    [
        ({"tree": KINDS, "a": CLEAN.a, "stems": STEMS}, "tree"),
        ({"id": range(ROWS), "tree": KINDS, "a": CLEAN.a, "stems": STEMS}, "tree"),
        ({"a": CLEAN.a, "type": CODES, "stems": STEMS}, "type"),
        ({"kind": KINDS, "a": CLEAN.a, "bark": BARK}, "kind"),
        ({"a": CLEAN.a, "tree": KINDS, "age": 20 + np.arange(ROWS) % 25}, "tree"),
        ({"k": CODES, "a": CLEAN.a, "age": 20 + np.arange(ROWS) % 25}, "k"),
        ({"a": CLEAN.a, "tree": KINDS, "checked": ["yes"] * ROWS}, "tree"),
        ({"a": CLEAN.a, "k": CODES, "split": np.where(STEMS > 1, "train", "test")}, "k"),
        ({"a": CLEAN.a, "tree_status": KINDS, "sex": np.where(STEMS > 2, "f", "m")}, "tree_status"),
        ({"label": STEMS, "class": KINDS, "a": CLEAN.a}, "class"),
        ({"a": CLEAN.a, "diagnosis": KINDS, "bark": BARK}, "diagnosis"),
        ({"bark": BARK, "tree": KINDS, "a": CLEAN.a}, "tree"),
        ({"k": CODES, "a": CLEAN.a, "b": CLEAN.b}, "k"),
        ({"a": CLEAN.a, "tree": KINDS, "remark": ["check", "bent", *[""] * (ROWS - 2)]}, "tree"),
    ],
    ids=list,
)
def test_two_plausible_labels_are_a_doubt(read, answers, columns, likeliest):
    assert answers(read, text(pd.DataFrame(columns)), match="set label") == {"path": "table.csv", "label": likeliest}


def test_many_whole_numbers_are_classes_if_they_count_them(read, answers):
    frame = pd.DataFrame({"a": RNG.normal(size=160), "q": np.arange(160) % 40})
    assert len(read(text(frame)).class_names) == 40
    assert answers(read, text(frame.assign(q=frame.q + 20)), match="quantity")["label"] == "q"


@pytest.mark.parametrize(("last", "likeliest"), [("n integer", "kind"), ("tree {0,1}", None)])
def test_an_arff_label_comes_last_unless_that_holds_numbers(read, answers, last, likeliest):
    header = f"@relation r\n@attribute a real\n@attribute kind {{0,1}}\n@attribute {last}\n@data\n"
    content = header + "".join(f"{at}.5,{at % 2},{at // 3 if likeliest is None else at // 2}\n" for at in range(6))
    if likeliest:
        assert answers(read, content, "t.arff")["label"] == likeliest
    else:
        assert read(content, "t.arff").feature_names == ("a", "kind")


def test_samples_in_columns_are_refused_with_the_layout(read):
    names = [f"s{at}" for at in range(12)]
    genes = pd.DataFrame(RNG.integers(3, size=(40, 12)), columns=names, index=[f"g{at}" for at in range(40)])
    with_classes = pd.concat([pd.DataFrame([KINDS[:12]], columns=names, index=["class"]), genes + RNG.random((40, 12))])
    for frame in (genes, with_classes, genes + RNG.random((40, 12))):
        with pytest.raises(InputError, match="transpose"):
            read(frame.to_csv(index_label="gene"))
    assert len(read(genes.to_csv(index_label="gene"), label="s11").labels) == 40


# A table, the answers that it needs, and the table that they make of it.
DOUBTFUL = {
    "class in another case": (edited("kind", np.char.title(KINDS[:9])), {"spelling": "loose"}, CLEAN),
    "class with a dot": (edited("kind", np.char.add(KINDS[:9], ".")), {"spelling": "loose"}, CLEAN),
    "category in another case": (
        edited("bark", np.char.upper(BARK[:9]), beside(bark=BARK)),
        {"spelling": "loose"},
        beside(bark=BARK),
    ),
    "short words": (CLEAN.assign(kind=np.array(["no", "No", "yes", "Yes"])[STEMS - 1]), {"spelling": "loose"}, None),
    "numbered groups": (beside(q=SCATTERED[pd.factorize(PLANTS)[0]]), {"groups": "q"}, None),
    "few repeated patients": (beside(patient_id=np.minimum(np.arange(ROWS), 56)), {"groups": "patient_id"}, None),
    "amounts at a date": (beside(owed_at_date=SCATTERED + 100.25), {"drop": ["owed_at_date"]}, CLEAN),
    "two classes": (CLEAN.replace({"ash": "hid", "elm": "hId"}), {"spelling": "exact"}, CLEAN),
    "genotypes": (beside(g=np.array(["AA", "Aa", "aa", "AB"])[STEMS - 1]), {"spelling": "exact"}, None),
    "no label": (edited("kind", ["", "?"]), {"unlabelled": "drop"}, CLEAN[2:]),
    "NA": (edited("kind", ["NA", "?"]), {"unlabelled": "drop", "missing": {"kind": ["NA", "?"]}}, CLEAN[2:]),
    "#REF!": (edited("kind", ["#REF!", "~"]), {"unlabelled": "drop", "missing": {"kind": ["#REF!", "~"]}}, CLEAN[2:]),
    "total": (edited("kind", ["Total"]), {"unlabelled": "drop", "missing": {"kind": ["Total"]}}, CLEAN[1:]),
    "summed label": (
        pd.DataFrame({"name": ["Total", *(f"t{at}" for at in range(1, ROWS))], **CLEAN, "kind": [57, *CODES[1:]]}),
        {"unlabelled": "drop", "missing": {"kind": ["57"]}},
        CLEAN[1:],
    ),
    "code of the label": (beside(q=CODES * 7), {"drop": ["q"]}, CLEAN),
    "name of the label": (beside(q=np.char.add(KINDS, " tree")), {"drop": ["q"]}, CLEAN),
    "id issued by class": (beside(q=BY_CLASS), {"drop": ["q"]}, CLEAN),
    "id by name": (beside(**{"case number": SCATTERED}), {"drop": ["case number"]}, CLEAN),
    "id without repeats": (beside(q=RNG.permutation(80)[:ROWS]), {"drop": ["q"]}, CLEAN),
    "groups by name": (beside(patient=np.arange(ROWS) // 3), {"groups": "patient"}, None),
    "groups by effect": (beside(plant=PLANTS), {"groups": "plant"}, None),
    "time stamps": (beside(time=DAYS.astype("int64") // 10**6 % 10**10), {"drop": ["time"]}, CLEAN),
    "sentinel": (edited("a", [-999]), {"missing": {"a": ["-999"]}}, edited("a", [np.nan])),
    "high sentinel": (edited("a", [9999.9]), {"missing": {"a": ["9999.9"]}}, edited("a", [np.nan])),
    "several sentinels": (
        edited("a", [-999, 9999, -9999]),
        {"missing": {"a": ["-9999", "-999", "9999"]}},
        edited("a", [np.nan] * 3),
    ),
    "many totals": (edited("kind", ["Total"] * 5), {"unlabelled": "drop", "missing": {"kind": ["Total"]}}, CLEAN[5:]),
    "dots": (
        edited("n", ["."] * 40, beside(n=STEMS)),
        {"missing": {"n": ["."]}},
        edited("n", [np.nan] * 40, beside(n=STEMS)),
    ),
    "NA as a region": (
        edited("zone", ["NA", ""], beside(zone=BARK)),
        {"missing": {"zone": []}},
        edited("zone", ["north", ""], beside(zone=BARK)),
    ),
    "few percentages": (beside(q=[f"{n}0%" for n in STEMS]), {"categorical": ["q"]}, None),
    "long units": (beside(q=[f"{n} mg/kg/day" for n in SCATTERED]), {"drop": ["q"]}, CLEAN),
    "durations": (beside(q=[f"0:{n // 60:02}:{n % 60:02}" for n in SCATTERED]), {"drop": ["q"]}, CLEAN),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_doubt_stops_with_an_entry_that_reads_the_file_rightly(read, load, answers, case):
    frame, expected, meant = DOUBTFUL[case]
    entry = answers(read, text(frame))
    assert entry == {"path": "table.csv", **expected}
    if meant is not None:
        assert load(entry).digest == read(text(meant), "meant.csv").digest


@pytest.mark.parametrize(
    ("case", "keys", "shape", "classes"),
    [
        ("class in another case", {"spelling": "exact"}, (60, 2), 6),
        ("two classes", {"spelling": "loose"}, (60, 2), 2),
        ("NA", {"categorical": ["kind"], "unlabelled": "drop"}, (59, 2), 4),
        ("total", {"categorical": ["kind"]}, (60, 2), 4),
        ("code of the label", {"keep": ["q"]}, (60, 3), 3),
        ("id issued by class", {"keep": ["q"]}, (60, 3), 3),
        ("groups by effect", {"keep": ["plant"]}, (60, 3), 3),
        ("sentinel", {"keep": ["a"]}, (60, 2), 3),
    ],
)
def test_a_doubt_can_be_settled_the_other_way(read, case, keys, shape, classes):
    dataset = read(text(DOUBTFUL[case][0]), **keys)
    assert (dataset.features.shape, len(dataset.class_names)) == (shape, classes)


def test_a_category_that_gives_the_class_is_a_doubt_once_the_rows_are_many(read, answers):
    frame = beside(q=np.array(["fraxinus", "ulmus", "quercus"])[CODES])
    assert read(text(frame)).feature_names == ("a", "b", "q")
    assert answers(read, text(pd.concat([frame, frame.assign(a=frame.a + 1)])))["drop"] == ["q"]


def test_a_measurement_that_separates_the_classes_is_no_group(read):
    assert read(text(beside(q=CODES * 10 + STEMS))).feature_names == ("a", "b", "q")


def test_values_below_a_limit_are_not_offered_as_missing(read):
    with pytest.raises(InputError, match=r"^\S+, line 2, column 'a': '<0.01' is not a number"):
        read(text(edited("a", ["<0.01"] * 20)))


def test_one_column_for_each_class_is_a_doubt(read, answers):
    frame = pd.get_dummies(CLEAN, prefix="", prefix_sep="", dtype=int)
    assert answers(read, text(frame), match="one column for each class")["drop"] == ["elm", "ash"]


def test_all_doubts_are_listed_at_once(read, load, answers):
    frame = pd.DataFrame({"tree": KINDS, "patient": np.arange(ROWS) // 3, "a": CLEAN.a, "q": CODES, "stems": STEMS})
    frame = edited("a", [5, -99], edited("tree", ["NA", KINDS[1].upper()], frame))
    entry = answers(read, text(frame), match="has 6 doubts", rows=30)
    assert entry == {
        "path": "table.csv",
        "rows": 30,
        "label": "tree",
        "missing": {"tree": ["NA"], "a": ["-99"]},
        "unlabelled": "drop",
        "spelling": "loose",
        "groups": "patient",
        "drop": ["q"],
    }
    assert (load(entry).feature_names, sorted(load(entry).class_names)) == (("a", "stems"), ["ash", "elm", "oak"])


@pytest.mark.parametrize("name", ["mass (g)", "größe", "it's", "${x}", "a, b", 'a"b', "yes", "2", "a: b", "#", "\\"])
def test_the_entry_survives_any_name(read, load, answers, name):
    frame = beside(q=CODES).assign(b=[-999, *CLEAN.b[1:]])
    for old in ("b", "q"):
        entry = answers(read, text(frame.rename(columns={old: name})), header=True)
        assert load(entry).digest == read(text(edited("b", [np.nan])), "meant.csv").digest


def test_answers_join_the_keys_that_are_given(read, answers):
    frame = beside(q=CODES, r=STEMS, patient=np.arange(ROWS) // 3).assign(a=["-", *CLEAN.a[1:]])
    entry = answers(read, text(frame), drop="r", missing="?", groups=False)
    assert entry == {"path": "table.csv", "drop": ["r", "q"], "missing": ["?", "-"], "groups": "patient"}


def test_a_marker_in_many_columns_is_answered_once(read, answers):
    frame = pd.DataFrame(RNG.random((ROWS, 40)).round(2)).add_prefix("v").assign(kind=KINDS)
    frame.iloc[5, :40] = -999
    assert answers(read, text(frame), match="and 10 more") == {"path": "table.csv", "missing": ["-999"]}


def test_groups_that_differ_in_spelling_are_a_doubt(read, load, answers):
    frame = beside(patient=[f"{'Pp'[at % 2]}{at // 2:02}" for at in range(ROWS)])
    assert load(answers(read, text(frame), groups="patient")).groups.max() == 29


def test_a_test_file_may_spell_names_classes_and_categories_its_own_way(tmp_path, read):
    frame = beside(bark=BARK)
    (tmp_path / "same.csv").write_text(text(frame[40:]))
    other = frame[40:].assign(kind=frame.kind + ".", bark=frame.bark.str.title()).rename(columns=str.upper)
    (tmp_path / "other.csv").write_text(text(other))
    dataset = read(text(frame[:40]), test="other.csv")
    assert (dataset.digest, set(dataset.class_names)) == (read(text(frame[:40]), test="same.csv").digest, set(KINDS))
    with pytest.raises(InputError, match="shares no class"):
        read(text(frame[:40]), test="other.csv", spelling="exact")


@pytest.mark.parametrize(
    "cells",
    [
        SERIALS,
        SERIALS + 0.5,
        DAYS.astype("int64") // 10**6,
        *(DAYS.strftime(spelling) for spelling in ("%d%m%Y", "%y%m%d", "%m%d", "%Y%m%d_0000", "%G-W%V", "Q1 %Y")),
    ],
    ids=lambda cells: str(cells[0]),
)
@pytest.mark.parametrize("name", ["date", "SampleDate", "Date of visit"])
def test_a_date_under_a_dates_name_is_left_out_in_any_spelling(read, cells, name):
    assert read(text(beside(**{name: cells}))).feature_names == ("a", "b")


@pytest.mark.parametrize("name", ["sales to date", "days_since_date", "candidate", "updates"])
def test_other_names_are_no_dates(read, name):
    assert read(text(beside(**{name: STEMS * 11000}))).feature_names == ("a", "b", name)


@pytest.mark.parametrize("seed", range(10))
def test_the_features_do_not_depend_on_the_order_of_the_rows(read, seed):
    rng = np.random.default_rng(seed)
    days = [*DAYS.strftime("%d %b %Y")[:-5], "unknown", "", "3-5", "?", "soon"]
    columns = {"mass": BY_CLASS, "p": SCATTERED, "n": rng.permutation(ROWS), "day": days, "bark": BARK, "stems": STEMS}
    frame = pd.DataFrame(columns)[rng.permutation(list(columns))].assign(kind=KINDS)
    orders = (
        frame,
        frame.sort_values(frame.columns[0]),
        frame.sort_values("kind"),
        frame.sample(frac=1, random_state=rng),
    )
    assert {frozenset(read(text(order)).feature_names) for order in orders} == {
        frozenset({"mass", "p", "bark", "stems"})
    }


def test_views_whose_ids_disagree_are_a_doubt(tmp_path, read, load, answers):
    frame = CLEAN.assign(id=[f"s{at}" for at in range(ROWS)]).sort_values("kind")
    shuffled = frame.sample(frac=1, random_state=0).sort_values("kind", kind="stable")
    (tmp_path / "a.csv").write_text(text(frame[["id", "a", "kind"]]))
    (tmp_path / "b.csv").write_text(text(shuffled[["id", "b", "kind"]]))
    views = {"views": ["a.csv", "b.csv"], "drop": ["id"]}
    entry = answers(load, views, match="the id is")
    assert (entry["join"], load(entry).digest) == ("id", read(text(frame.drop(columns="id"))).digest)
    assert load({**views, "join": "position"}).features[:, 1].tolist() == shuffled["b"].tolist()
    (tmp_path / "b.csv").write_text(text(frame.assign(id=frame.id + ".wav")[["id", "b", "kind"]]))
    assert answers(load, views)["join"] == "position"
    with pytest.raises(InputError, match="the same, unique ids"):
        load(entry)


@pytest.mark.parametrize(
    "words", [("elm", "elm\u200b", "\ufeffelm", "\uff45\uff4c\uff4d"), ("1", "+1", "1.0", "\uff11")]
)
def test_what_looks_the_same_is_the_same(words):
    assert len(set(map(canonical, words))) == 1


@pytest.mark.parametrize(
    "words",
    [("red oak", "Red_Oak", "red-oak.", "redoak", "'red oak'"), ("type 1", "Type-1", "**type 1**", "<b>type 1</b>")],
)
def test_case_spacing_and_punctuation_are_spelling(words):
    assert len(set(map(loose_spelling, words))) == 1


def test_signs_and_numbers_are_no_spelling():
    words = ["A", "A+", "A-", "C#", "<=50K", ">50K", "1", "-1", "1.5", "15", "1-5", "1 5", "+", "-", ".", "01"]
    assert len(set(map(loose_spelling, words))) == len(words)
    assert matches(["OWN", "HID", "hId", "new"], ["own", "hid", "hId"]) == {"OWN": "own", "hId": "hId"}
