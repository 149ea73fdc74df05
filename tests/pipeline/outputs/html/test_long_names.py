"""A report with long, Japanese and Russian names: its figures' fonts, and the page in a browser."""

import base64
import io
import random
from itertools import combinations

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from rich.cells import cell_len

from marginbench._outputs.html.build import write_report
from marginbench._outputs.html.figures import PanelFigure, plotting, save
from marginbench._outputs.shortening import wrapped

DATASETS = [
    *(f"measurements_of_the_northern_site_{year}_after_cleaning_and_balancing_v2" for year in (2019, 2021)),
    "手書き数字の認識に関する大規模な実験データセット第二版",
    "РЕЗУЛЬТАТЫ_КЛИНИЧЕСКИХ_ИСПЫТАНИЙ_ВТОРОЙ_ФАЗЫ",
]
METHODS = [
    *(f"logistic_regression_with_a_{kind}_l2_penalty_and_the_lbfgs_solver_v1_x" for kind in ("strong", "gentle")),
    "最近傍法による分類器",
    *(f"method_{number}" for number in range(7)),
]
# Each text of an SVG image, as [text, left, top, right, bottom, font size], in pixels of the image at its own size.
TEXTS = """() => [...document.querySelectorAll("text")].map(text => {
    const box = text.getBoundingClientRect();
    const size = parseFloat(getComputedStyle(text).fontSize) * document.querySelector("svg").getScreenCTM().a;
    return [text.textContent, box.left, box.top, box.right, box.bottom, size];
})"""


@pytest.fixture(scope="module")
def report(scored, installed_fonts, tmp_path_factory):
    rng = np.random.default_rng(0)
    accuracies = {
        (data, name, noise): rng.normal(0.8, 0.03, 5) for data in DATASETS for name in METHODS for noise in (0, 0.3)
    }
    others = ("balanced_accuracy", "f1_macro", "matthews_corrcoef", "roc_auc", "attacked_accuracy", "gap")
    results = scored(tmp_path_factory.mktemp("long"), accuracies, **dict.fromkeys(others, lambda _, value: value))
    return write_report(results)


@pytest.fixture(scope="module", params=[1280, 900, 390])
def page(request, browser, report):
    with browser.new_page(offline=True, viewport={"width": request.param, "height": 900}) as page:
        page.goto(report.as_uri())
        yield page


@pytest.mark.slow
def test_every_cell_is_within_the_window_and_no_table_scrolls_sideways(page):
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    rights = page.locator("td:visible").evaluate_all("all => all.map(cell => cell.getBoundingClientRect().right)")
    assert len(rights) > 1000
    assert max(rights) <= width
    assert page.locator(".scroll").evaluate_all("all => all.every(box => box.scrollWidth <= box.clientWidth)")


def test_the_answer_is_on_the_first_screen_and_each_value_has_its_heading(page):
    verdict = page.locator('#best td[data-column="verdict"]').first
    assert verdict.bounding_box()["y"] < page.viewport_size["height"]
    own_heading = verdict.evaluate("cell => getComputedStyle(cell, '::before').content")
    assert page.locator("#best thead").is_visible() != ("verdict" in own_heading)
    assert page.locator("#accuracy td[data-column=accuracy] b").count() == 2 * len(DATASETS)


def test_the_figures_have_readable_text_that_neither_overlaps_nor_is_cut(browser, page):
    images = page.evaluate("[...document.images].map(own => [own.currentSrc, own.width / own.naturalWidth])")
    assert len(images) == 3
    with browser.new_page(offline=True) as alone:
        for address, scale in images:
            alone.set_content(base64.b64decode(address.partition(",")[2]).decode().partition('svg11.dtd">')[2])
            frame, texts = alone.locator("svg").bounding_box(), alone.evaluate(TEXTS)
            assert min(text[5] for text in texts) * scale >= 9
            assert all(frame["x"] <= left and right <= frame["x"] + frame["width"] for _, left, _, right, *_ in texts)
            for first, second in combinations(texts, 2):
                across, down = (min(first[end], second[end]) - max(first[end - 2], second[end - 2]) for end in (3, 4))
                assert min(across, down) < 3, (first, second)


def test_each_panel_names_its_dataset_and_noise_in_full(browser, report):
    with browser.new_page(offline=True) as page:
        page.goto(report.as_uri())
        address = page.get_attribute("#accuracy_by_time img", "src")
        page.set_content(base64.b64decode(address.partition(",")[2]).decode())
        words = "".join(page.locator("text").all_text_contents()).replace(" ", "")
    assert all(f"{data}noise={noise}" in words for data in DATASETS for noise in (0, 0.3))
    assert all(name in words for name in METHODS)


def test_a_link_scrolls_in_a_sandboxed_frame_like_mlflows(browser, report, tmp_path):
    (tmp_path / "outer.html").write_text('<iframe sandbox="allow-scripts" width="1000" height="600"></iframe>')
    with browser.new_page(offline=True) as page:
        page.goto((tmp_path / "outer.html").as_uri())
        page.locator("iframe").evaluate(
            "(frame, html) => { frame.src = URL.createObjectURL(new Blob([html], {type: 'text/html'})); }",
            report.read_text(encoding="utf-8"),
        )
        frame = page.frame_locator("iframe")
        frame.get_by_role("link", name="Speed and reliability").click()
        heading = frame.get_by_role("heading", name="Speed and reliability")
        assert heading.evaluate("heading => heading.getBoundingClientRect().top") == pytest.approx(0, abs=50)


@pytest.mark.slow
def test_a_caption_names_the_characters_that_no_font_has(report):
    assert "file shows boxes for き" in report.read_text(encoding="utf-8").partition('id="accuracy_by_time"')[2]


def font_with(characters, path):
    """A font in which each character is a triangle: TrueType for a .ttf file, and otherwise PostScript outlines."""
    is_truetype = path.suffix == ".ttf"
    builder, pen = (
        FontBuilder(1000, isTTF=is_truetype),
        TTGlyphPen(None) if is_truetype else T2CharStringPen(1000, None),
    )
    pen.moveTo((0, 0)), pen.lineTo((500, 800)), pen.lineTo((1000, 0)), pen.closePath()
    names = [".notdef", *(f"uni{ord(character):X}" for character in characters)]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict(zip(map(ord, characters), names[1:], strict=True)))
    if is_truetype:
        builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    else:
        builder.setupCFF(path.stem, {}, dict.fromkeys(names, pen.getCharString()), {})
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular", "psName": path.stem})
    builder.setupOS2(), builder.setupPost(), builder.save(path)
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize(("file", "characters"), [("Triangles.ttf", "鯨鮫"), ("Outlines.otf", "鰯鰹")])
def test_a_pdf_uses_an_installed_font_that_has_the_characters(installed_fonts, tmp_path, file, characters):
    (tmp_path / "broken.ttf").write_text("not a font")
    installed_fonts[:] = [str(tmp_path / "broken.ttf"), font_with(characters, tmp_path / file)]
    with plotting():
        figure = PanelFigure([f"{characters[0]} данные"], {f"{characters[1]}鱈": {"color": "black"}})
        missing = save(figure, pdf := io.BytesIO(), "pdf")
    installed_fonts.clear()
    assert "boxes for 鱈, which" in missing
    assert file.partition(".")[0].encode() in pdf.getvalue()
    assert (b"/Type3" in pdf.getvalue()) == file.endswith(".otf")


def test_a_word_is_broken_only_if_it_fits_no_line_and_then_at_a_separator():
    names = ["mkl_newton r_a=0.7 kernel=rbf_bank", "qcqp_unfolded/clarabel"]
    assert list(wrapped(names, 15, 8).values()) == ["mkl_newton\nr_a=0.7\nkernel=rbf_bank", "qcqp_unfolded/\nclarabel"]


def test_wrapped_names_fit_lose_nothing_while_there_is_room_and_stay_distinct():
    rng = random.Random(0)
    for _ in range(100):
        stem = "".join(rng.choices("abcd_ =あ", k=rng.randint(1, 300)))
        names = [f"{stem[: len(stem) // 2]}{number}{stem[len(stem) // 2 :]}" for number in range(5)]
        lines = {name: short.split("\n") for name, short in wrapped(names, 30, most_lines=4).items()}
        assert all(max(map(cell_len, own)) <= 31 for own in lines.values())
        assert len({tuple(own) for own in lines.values()}) == len(names)
        if cell_len(stem) < 120:
            assert all("".join(own).replace(" ", "") == name.replace(" ", "") for name, own in lines.items())
