import random

from rich.cells import cell_len

from marginbench._outputs.shortening import abbreviations


def test_names_that_differ_only_in_the_middle_stay_whole():
    names = [f"measurements_of_the_northern_site_{year}_after_cleaning_and_balancing_v2" for year in (2019, 2021)]
    short = abbreviations([*names, "iris"], 30)
    assert short == {name: name for name in [*names, "iris"]}
    assert abbreviations(names[:1], 20) == {names[0]: "measureme...ncing_v2"}


def test_short_forms_fit_and_differ_whatever_the_names():
    rng = random.Random(0)
    for _ in range(300):
        width, stem = rng.randint(16, 40), rng.choices("ab.あд #1", k=rng.randint(5, 90))
        names = set()
        for _ in range(rng.randint(1, 30)):
            letters = stem.copy()
            for _ in range(rng.randint(0, 3)):
                letters[rng.randrange(len(letters))] = rng.choice("abあ")
            names.add("".join(letters))
        short = abbreviations(names, width)
        assert len(set(short.values())) == len(names)
        assert all(cell_len(form) <= width or form == name for name, form in short.items())
        assert all(short[name] == name for name in names if cell_len(name) <= width)
        assert short == abbreviations(sorted(names), width)
