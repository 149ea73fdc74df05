"""Caveats: what a reader should know before quoting a number."""

from dataclasses import dataclass
from enum import StrEnum

from marginbench._analysis import caveats as scores
from marginbench._analysis.setups import timing_warnings
from marginbench._analysis.summary import outdated_warnings, summarize_for_metric
from marginbench._store.results import Results


class Topic(StrEnum):
    OUTDATED = "outdated results"
    COLLAPSE = "collapsed models"
    WORST_CASE = "worst cases"
    SCORES = "scores"
    GRID_EDGES = "the edges of grids"
    TIMING = "times"
    FONTS = "fonts"


@dataclass(frozen=True)
class Caveat:
    topic: Topic
    text: str


def caveats(results: Results, *topics: Topic) -> list[Caveat]:
    edges = list(scores.grid_edges(results.table))
    found = {
        Topic.OUTDATED: outdated_warnings(results),
        Topic.SCORES: [line for line in scores.caveats(results, summarize_for_metric(results)) if line not in edges],
        Topic.GRID_EDGES: edges,
        Topic.TIMING: timing_warnings(results.table),
    }
    return [Caveat(topic, line) for topic in topics or found for line in found.get(topic, ())]


def font_caveat(characters: set[str]) -> Caveat:
    from marginbench._outputs.html.fonts import missing_font_warning

    return Caveat(Topic.FONTS, missing_font_warning(characters))
