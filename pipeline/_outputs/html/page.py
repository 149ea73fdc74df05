"""Filling in the report's template, and its figures as images that the page holds."""

import base64
import hashlib
import io
from typing import Any, NamedTuple

import jinja2

from marginbench._outputs.html.blocks import Bold, PaperTable, Plot
from marginbench._outputs.html.style import save

# MLflow shows the page in a sandboxed frame, where a link cannot lead even to a part of the same page. This is the
# page's only script, and its security policy allows no other.
_FOLLOW_LINKS = (
    "const link = event.target.closest('a'); if (link && window !== top) "
    "{ event.preventDefault(); document.getElementById(link.hash.slice(1)).scrollIntoView(); }"
)


class Pictures(NamedTuple):
    """A figure as ``data:`` addresses, laid out for each kind of screen."""

    wide: str
    phone: str


def pictures(plot: Plot) -> Pictures:
    """As images and not inline, so that figures cannot clash over ids or run anything. It rearranges the figure."""
    wide = _image(plot)
    plot.figure.arrange(for_phone=True)
    return Pictures(wide=wide, phone=_image(plot))


def _image(plot: Plot) -> str:
    svg = io.BytesIO()
    save(plot.figure, svg, "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode("ascii")


def render_page(**content: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("marginbench._outputs.html", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.tests["bold"] = lambda cell: isinstance(cell, Bold)
    templates.tests["for_a_paper"] = lambda table: isinstance(table, PaperTable)
    digest = base64.b64encode(hashlib.sha256(_FOLLOW_LINKS.encode()).digest()).decode("ascii")
    return templates.get_template("report.html.jinja").render(script=_FOLLOW_LINKS, script_digest=digest, **content)
