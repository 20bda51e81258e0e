"""Writes and reads the addresses of Overview's figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from urllib.parse import urlencode

from trainledger.errors import InputError
from trainledger.models.cluster import GROUPINGS, Facts
from trainledger.models.cluster.behind import FIGURES, Figure
from trainledger.models.endings import BLAMES
from trainledger.views.cluster.overview_words import day

FILTERS = ("cluster", "team", "user", "partition", "size")
PARAMETERS = ("open", "of", "week", "whole", "blame", "cause", "named")
"""Those that name the open figure. The others select the window and the jobs."""


@dataclass(frozen=True)
class OverviewLinks:
    """Makes links that keep the page's present window and filters."""

    facts: Facts
    kept: Mapping[str, str]

    def query(self, figure: Figure) -> dict[str, str]:
        week = None if figure.week is None else _monday(self.facts, figure.week)
        values = (
            figure.name,
            figure.group and ":".join(figure.group),
            week,
            "1" * figure.whole_week,
        )
        named = zip(PARAMETERS, (*values, figure.blame, figure.cause, figure.named), strict=True)
        return {**self.kept, **{name: value for name, value in named if value}}

    def to(self, figure: Figure, content: str, looks: str = "", **attributes: str) -> str:
        """Returns a link that opens the figure, around HTML."""
        return link("", self.query(figure), content, looks, **attributes)

    @property
    def shared(self) -> dict[str, str]:
        """The window, the cluster and the team, which other pages take too."""
        taken = ("since", "until", "cluster", "team")
        return {name: value for name, value in self.kept.items() if name in taken}

    def to_page(self, page: str, label: str) -> str:
        return link(page, self.shared, escape(label), "tl-more")


def link(page: str, query: Mapping[str, str], content: str, looks: str = "", **more: str) -> str:
    """Returns a link to a page of the dashboard, around HTML."""
    attributes = {"href": f"{page}?{urlencode(query)}", "class": f"tl-go {looks}", **more}
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {written}>{content}</a>"


def _monday(facts: Facts, week: int) -> str:
    return day(facts.week_edges[week], facts.settings.timezone, "%Y-%m-%d")


def figure_in(query: Mapping[str, str], facts: Facts) -> Figure | None:
    """Returns the figure that an address opens. Raises `InputError` if there is no such figure."""
    if not query.get("open"):
        return None
    by, _, key = query.get("of", "").partition(":")
    weeks = {_monday(facts, week): week for week in range(len(facts.week_edges) - 1)}
    for value, known in (
        (query["open"], FIGURES),
        (by, GROUPINGS),
        (query.get("week"), weeks),
        (query.get("blame"), BLAMES),
    ):
        if value and value not in known:
            raise InputError(f"This link opens {value!r}, which is not among these figures.")
    return Figure(
        name=query["open"],
        group=(by, key) if by else None,
        week=weeks.get(query.get("week", "")),
        whole_week="whole" in query,
        blame=query.get("blame"),
        cause=query.get("cause"),
        named=query.get("named"),
    )
