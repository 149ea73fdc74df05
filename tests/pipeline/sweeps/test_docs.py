"""The manual's commands and examples run, and it names every key and column."""

import re
import shlex
from pathlib import Path

import pytest

from marginbench._config.defaults import defaults
from marginbench._store.columns import COLUMNS
from marginbench.tasks._common.catalog import catalog

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    indented = re.findall(r"^    (marginbench .*\n)", page.read_text(encoding="utf-8"), re.M)
    lines = "".join(blocks(page, "sh") + indented).splitlines()
    return [
        shlex.split(line, comments=True)[1:]
        for line in lines
        if line.startswith("marginbench ") and "FOLDER" not in line
    ]


def follow(page, lab, running):
    """Save the page's files and run its commands. A shipped experiment takes minutes, so it is only planned."""
    for text in blocks(page, "python") + blocks(page, "yaml"):
        if name := re.match(r"# (\w+\.(py|yaml))\n", text):
            (lab.folder / name[1]).write_text(text)
    for command, *arguments in commands(page):
        if command == "ui":
            continue
        if command == "run" and any(argument.startswith("experiment=") for argument in arguments):
            command = "plan"
        if command == "run":
            arguments += [f"cluster.address='{running['address']}'", "tracking.enabled=false"]
        ran = lab(command, *arguments)
        # These two read files that the user supplies, so here they get as far as looking for them.
        absent = {"experiment=protein", "experiment=mfeat"} & set(arguments) and "there is no file" in ran.err
        assert ran.status == 0 or absent, (command, arguments, ran.err)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands(p) and p.stem != "extending"], ids=lambda page: page.name
)
def test_commands_run(page, lab, running):
    follow(page, lab, running)


def test_the_examples_of_extending_do_what_it_says(lab, running):
    follow(ROOT / "docs/extending.md", lab, running)
    rows = lab.table(output="sweeps/own").fillna({"kernel": ""}).groupby(["formulation", "kernel"])
    assert rows["status"].agg(set)["mean_dual"].to_dict() == {"rbf": {"solved"}, "rbf_bank": {"inaccurate"}}
    objectives = rows["objective"].sum()
    assert objectives["mean_dual", "rbf"] == pytest.approx(objectives["mkl_newton", "rbf"], rel=1e-3)
    assert rows["accuracy"].mean()["centroids", ""] > 0.85


def test_every_key_column_and_formulation_is_documented():
    def keys(node, prefix=""):
        for key, value in node.items():
            yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [prefix + key]

    text = "".join(
        (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
        for name in ("sweeps", "clusters", "formulations", "timing")
    )
    axes = {"dataset", "kernel", "formulation"}
    names = {*keys(defaults()), *COLUMNS, *catalog("formulations")} - axes - {"trace", "has_model"}
    assert {name for name in names if f"`{name}`" not in text} == set()


@pytest.mark.parametrize("page", [*PAGES, *sorted((ROOT / "reports").glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
