"""The manual's commands and examples run, and it names every key and column."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from marginbench._config.defaults import defaults
from marginbench._outputs.html.build import write_report
from marginbench._store.columns import COLUMNS
from marginbench.tasks._common.catalog import catalog

ROOT = Path(__file__).parents[2]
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


def save_files(page, lab):
    for text in blocks(page, "python") + blocks(page, "yaml"):
        if name := re.match(r"# (\w+\.(py|yaml))\n", text):
            (lab.folder / name[1]).write_text(text)


def follow(page, lab, running):
    """Save the page's files and run its commands. A shipped experiment takes minutes, so it is only planned."""
    save_files(page, lab)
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


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands(p) and p.stem not in ("extending", "guide")], ids=lambda page: page.name
)
def test_commands_run(page, lab, running):
    follow(page, lab, running)


@pytest.mark.slow
def test_the_examples_of_extending_do_what_it_says(lab, running):
    follow(ROOT / "docs/extending.md", lab, running)
    rows = lab.table(output="sweeps/own").fillna({"kernel": ""}).groupby(["formulation", "kernel"])
    assert rows["status"].agg(set)["mean_dual"].to_dict() == {"rbf": {"solved"}, "rbf_bank": {"inaccurate"}}
    objectives = rows["objective"].sum()
    assert objectives["mean_dual", "rbf"] == pytest.approx(objectives["mkl_newton", "rbf"], rel=1e-3)
    assert rows["accuracy"].mean()["centroids", ""] > 0.85
    tuned = lab.table(output="sweeps/tuned")
    assert tuned["formulation"].value_counts().to_dict() == {"tree": 6, "svc": 3, "reduced": 3}
    assert tuned["selected"].iloc[-1].count(":") == 2


@pytest.mark.slow
def test_the_guide_leads_from_a_csv_file_to_a_table(lab, running, monkeypatch):
    monkeypatch.setattr("marginbench._outputs.html.build.write_report", write_report)
    save_files(page := ROOT / "docs/guide.md", lab)
    for program, *arguments in map(shlex.split, "".join(blocks(page, "sh")).splitlines()):
        if program == "python":
            runpy.run_path(*arguments)
        else:
            here = [f"cluster.address='{running['address']}'", "tracking.enabled=false"] * (arguments[0] == "run")
            assert lab(*arguments, *here).status == 0, arguments
    assert (lab.folder / "diagnoses.csv").read_text().startswith("patient,predicted,")
    table = (lab.folder / "table.tex").read_text()
    assert len(re.findall(r"^[\w\\]+( & \d+\.\d{3}){3} ", table, re.M)) == 5
    assert "Is the difference real?" in (lab.folder / "sweeps/visits/report.html").read_text(encoding="utf-8")
    assert all((lab.folder / "sweeps/visits/tables" / name).is_file() for name in ("accuracy.tex", "paired.tex"))
    assert "mean rank" in (lab.folder / "sweeps/visits/tables/paper_balanced_accuracy.tex").read_text(encoding="utf-8")


def test_every_key_column_and_formulation_is_documented():
    def keys(node, prefix=""):
        for key, value in node.items():
            yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [prefix + key]

    text = "".join(
        (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
        for name in ("sweeps", "clusters", "formulations", "timing")
    )
    axes = {"dataset", "kernel", "formulation"}
    names = {*keys(defaults()), *COLUMNS, *catalog("formulations")} - axes - {"trace", "has_model", "collapsed"}
    assert {name for name in names if f"`{name}`" not in text} == set()


@pytest.mark.parametrize("page", [*PAGES, *sorted((ROOT / "reports").glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
