import html
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from marginbench._analysis.comparisons import competitors, paired_comparisons
from marginbench._outputs.html.latex import as_latex
from marginbench._outputs.html.paper_tables import paper_section
from marginbench._outputs.text_table import Bold, Table
from marginbench._store.row_table import RowTable

WOBBLE = np.tile([-0.01, 0.01], 5)
AWKWARD = [
    "a&b 50% $x_1$ #2 {y} ~^",
    r"\input{missing} \end{tabular}",
    "[1] *starred <|> --- !` ''",
    '"quoted" ^^41',
    "dataset",
    "手書き数字の認識に関する大規模な実験データセット",
    "Результаты_клинических_испытаний",
    "wstępne «þ» é α 🙂 ± †",  # noqa: RUF001
    "W" * 300,
    "two\nlines\x00",
]


def tables_of(results):
    compared = competitors(results)
    section = paper_section(results, compared, list(paired_comparisons(compared, results.table, results.metric)))
    return {table.name: table for table in section.blocks}


def shown(table):
    """The table's lines, with a bold cell in angle brackets."""
    rows = [[row[name] for name in table.header] for row in (*table.rows, *table.footer)]
    return [table.header, *([f"<{cell}>" if isinstance(cell, Bold) else cell for cell in row] for row in rows)]


def test_datasets_go_down_and_methods_across_with_the_best_the_close_and_the_ranks(scored, tmp_path):
    accuracies = {
        ("iris", "a"): 0.9 + WOBBLE,
        ("iris", "b"): 0.89 - WOBBLE,
        ("iris", "c"): 0.5 + WOBBLE,
        ("wine", "a"): [None] * 10,
        ("wine", "b"): 0.8 + WOBBLE,
        ("wine", "c"): 0.8 - WOBBLE,
        ("glass", "b"): 0.7 + WOBBLE,
    }
    (table,) = tables_of(scored(tmp_path, accuracies)).values()
    assert shown(table) == [
        ["dataset", "a", "b", "c"],
        ["iris", "<90.0 ± 1.1>", "89.0 ± 1.1†", "50.0 ± 1.1"],
        ["wine", "error", "<80.0 ± 1.1>", "<80.0 ± 1.1>"],
        ["glass", "-", "70.0 ± 1.1", "-"],
        ["mean rank", "2.00", "<1.75>", "2.25"],
    ]
    assert "The mean ranks leave out glass" in table.caption
    assert all(note in table.caption for note in ("A word in place of a mean", "- marks what was not run"))
    assert r"iris & \textbf{90.0{\scriptsize\,$\pm$\,1.1}} & 89.0{\scriptsize\,$\pm$\,1.1}$^\dagger$" in as_latex(table)
    assert "**90.0 ± 1.1**" in table.markdown()


def test_each_condition_has_its_table_and_an_attack_has_one_for_each_bound(scored, tmp_path):
    means = {"bounded": 0.8, "unbounded": 0.9}
    results = scored(
        tmp_path,
        {("iris", name, noise): mean - noise + WOBBLE for name, mean in means.items() for noise in (0, 0.3)},
        certified_accuracy=lambda method, accuracy: accuracy - 0.2 if method == "bounded" else None,
        attacked_accuracy=lambda _, accuracy: accuracy - 0.1,
    )
    assert {name: shown(table)[1][1:] for name, table in tables_of(results).items()} == {
        "paper_accuracy_noise_0": ["80.0 ± 1.1", "<90.0 ± 1.1>"],
        "paper_accuracy_noise_0.3": ["50.0 ± 1.1", "<60.0 ± 1.1>"],
        "paper_certified_accuracy_noise_0.3_attack_radius_0.3": ["30.0 ± 1.1", "none"],
        "paper_attacked_accuracy_noise_0.3_attack_radius_0.3": ["40.0 ± 1.1", "<50.0 ± 1.1>"],
    }


def test_the_lowest_exponent_is_bold_and_one_that_could_be_as_low_is_marked(sweep, tmp_path):
    results = sweep(tmp_path, datasets=(), sizes=(10, 20, 40, 80, 160, 320))
    powers = {"steep": 1, "flat": 0, "close": 0.01, "unsettled": -1.5}

    def copies(frame):
        return [frame.assign(formulation=name, configuration=frame["configuration"] + name) for name in powers]

    rows = pd.concat(copies(results.rows), ignore_index=True)
    rows["solve_seconds"] *= rows["size"].astype(float) ** rows["formulation"].map(powers)
    planned = pd.concat(copies(results.configurations), ignore_index=True)
    table = tables_of(replace(results, configurations=planned, table=RowTable([rows])))["paper_exponents"]
    header, (data, steep, flat, close, unsettled), ranks = shown(table)
    assert (header[1:], data) == (["steep/scs", "flat/scs", "close/scs", "unsettled/scs"], "synthetic: examples")
    assert re.fullmatch(
        r"(2\.9|3\.0)\d ± 0\.\d\d <(1\.9|2\.0)\d ± 0\.\d\d> (1\.9|2\.0)\d ± 0\.\d\d†",
        f"{steep} {flat} {close}".replace(" (20 to 320)", ""),
    )
    assert unsettled == "at least 0.4, not settled (20 to 320)"  # the lowest of all, yet neither bold nor ranked
    assert ranks == ["mean rank", "3.00", "<1.00>", "2.00", "-"]


def test_a_listing_escapes_text():
    name = "[a](b) | *c* _d_ e_f <i> 5% $x$ \\input{z}"
    table = Table(name="t", caption="one\ntwo", rows=[{"name": name, "empty": "", "n": "1.10"}], words=["name"])
    rendered = MarkdownIt().enable("table").render(table.markdown())
    assert [html.unescape(cell) for cell in re.findall("<td[^>]*>(.*?)</td>", rendered)] == [name, "1.10"]
    assert as_latex(table).splitlines() == [
        *("% one two", r"\begin{tabular}{lr}", r"\toprule", r"name & n \\", r"\midrule"),
        r"{[}a{]}(b) \textbar{} {*}c{*} \_d\_ e\_f \textless{}i\textgreater{} 5\% \$x\$ "
        r"\textbackslash{}input\{z\} & 1.10 \\",
        *(r"\bottomrule", r"\end{tabular}"),
    ]


@pytest.fixture
def pdflatex(tmp_path):
    """Compiles an article with these packages and tables, and returns its log."""
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX is not installed: pdflatex is not on PATH")

    def compile_(packages, tables):
        for table in tables:
            (tmp_path / f"{table.name}.tex").write_text(as_latex(table), encoding="utf-8")
        body = "".join(rf"\par\noindent\input{{{table.name}.tex}}" for table in tables)
        document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "article.tex").write_text(document)
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "article.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        assert (tmp_path / "article.pdf").read_bytes().startswith(b"%PDF")
        return done.stdout

    return compile_


def test_awkward_names_compile_with_booktabs_alone(scored, tmp_path, pdflatex):
    accuracies = {(data, name): 0.5 + at / 50 + WOBBLE for data in AWKWARD for at, name in enumerate(AWKWARD)}
    rows = [{AWKWARD[0]: name, "other": Bold(name)} for name in AWKWARD]
    listing = Table(name="listing", caption=" ".join(AWKWARD), rows=rows, words=[AWKWARD[0]])
    log = pdflatex("booktabs", [*tables_of(scored(tmp_path, accuracies)).values(), listing])
    assert "Package marginbench Warning: The font lacks 手" in log


@pytest.mark.parametrize("methods", [2, 50])
def test_a_table_fits_the_width_of_a_page(scored, tmp_path, pdflatex, methods):
    names = [f"a_method_with_a_very_long_name_that_differs_{number}_only_in_its_middle" for number in range(methods)]
    accuracies = {(data, name, 0.3): 0.8 + WOBBLE for data in ("iris", AWKWARD[0], "x" * 70) for name in names}
    (table,) = tables_of(scored(tmp_path, accuracies)).values()
    parts = table.parts(lambda columns: len(columns) <= 9)
    assert [name for part in parts for name in part[1:]] == names
    assert max(map(len, parts)) <= 9
    assert as_latex(table).count(r"\toprule") <= 1 + methods // 3
    assert r"Overfull \hbox" not in pdflatex("booktabs,graphicx", [table])
    # The article's line of 345 points is narrower than most papers'. Even there, nothing is shrunk to under 85%.
    excess = re.findall(r"Overfull \\hbox \(([\d.]+)pt", pdflatex("booktabs", [table]))
    assert all(345 / (345 + float(points)) > 0.85 for points in excess)
