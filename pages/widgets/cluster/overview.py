"""Lays out Overview's panels. What they show is remembered for each window and filter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import polars as pl
import streamlit as st

from pages.widgets.cluster import facts, overview_filters
from pages.widgets.common import tables
from pages.widgets.common.layout import panel
from pages.widgets.common.text import plain
from trainledger.books import Analysis
from trainledger.models.cluster import Facts, Overview
from trainledger.models.cluster.attention import attention
from trainledger.views import notices
from trainledger.views.cluster import overview_answers as answers
from trainledger.views.cluster import overview_panels as panels
from trainledger.views.cluster import overview_weeks, overview_words
from trainledger.views.cluster.overview_links import OverviewLinks
from trainledger.workspace import Workspace
from trainledger.workspace.cache.keeper import Snapshot

T = TypeVar("T")
_MOST_ROWS = 200
_METHOD = """
**Hours** are those that jobs held, from the scheduler's rows, less any time suspended. A run
without such a row counts from its logs. Weeks, groups and accounts each add up to the total.

**Goodput** is productive hours over the hours that logs cover. A wait in the queue holds nothing,
so a run's own goodput, which counts that wait, is lower.

**Lost** hours are redone steps and restarts. For a job without a log they are assumed, marked ~
and hatched. **Infrastructure** is hardware, network and storage. A job that failed with no fault
on its servers counts as its own failure.

**Idle** is what remains of the installed hours, so the export must hold every user's jobs.

**What changed** deals the 14 days into two weeks in every possible way. A difference is within
chance unless under 5% of those deals give one as large, allowing for the number of figures tested.
"""


@st.cache_resource(max_entries=400, show_spinner=False)
def _remembered(key: str, _compute: Callable[[], Any]) -> Any:
    return _compute()


def remember(version: object, key: object, compute: Callable[[], T]) -> T:
    """Caches a small result for one `facts.key()`. Every viewer shares it."""
    return cast(T, _remembered(repr((version, key)), compute))


def filter_values(
    version: object, found: Facts, cluster: str | None, analysis: Analysis
) -> dict[str, list[str]]:
    """Returns what each filter can be set to."""
    return remember(version, ("values", cluster), lambda: answers.filter_values(found, analysis))


def prepare(workspace: Workspace, books: Snapshot) -> None:
    """Works out the unfiltered page, which is the first that anyone sees, before they ask."""
    version, found = facts.prepare(workspace, books)
    filter_values(version, found, None, books.analysis)
    if found.span is not None:
        board = Board(Overview(found), OverviewLinks(found, {}), version)
        if board.has_jobs():
            board.prepare()


@dataclass(frozen=True)
class Board:
    """The panels of one selection."""

    overview: Overview
    links: OverviewLinks
    version: tuple[str, str]

    def _kept(self, name: object, compute: Callable[[], T]) -> T:
        return remember(self.version, (name, self.links.kept), compute)

    def prepare(self) -> None:
        """Works out every panel without drawing it."""
        self.headline()
        for draw in (panels.tiles, panels.flow, panels.causes, panels.queue_waits):
            self._panel(draw)
        for part in (self._omissions, self._changes_title, self._changes, self._chart, self._needs):
            self._part(part)
        self._group_sums(self._groupings()[0])

    def _part(self, compute: Callable[[], T]) -> T:
        return self._kept(compute.__name__, compute)

    def _panel(self, draw: Callable[[Overview, OverviewLinks], str]) -> str:
        return self._kept(draw.__name__, lambda: draw(self.overview, self.links))

    def _groupings(self) -> list[str]:
        key = "groupings", self.overview.selection.only.get("cluster")
        return remember(self.version, key, lambda: answers.groupings(self.overview.facts))

    def _group_sums(self, by: str) -> pl.DataFrame:
        return self._kept(by, lambda: self.overview.groups(by))

    def _omissions(self) -> str:
        return " ".join(overview_words.omissions(self.overview))

    def _html(self, draw: Callable[[Overview, OverviewLinks], str]) -> None:
        st.html(self._panel(draw))

    def headline(self) -> str:
        return self._kept("headline", lambda: overview_words.headline(self.overview))

    def has_jobs(self) -> bool:
        return self._kept("has_jobs", lambda: bool(self.overview.total["jobs"]))

    def show(self) -> None:
        groupings = self._groupings()
        unit = overview_words.unit_hours(self.overview.facts)
        by = st.query_params.get("by")
        by = by if by in groupings else groupings[0]
        self._html(panels.tiles)
        if omitted := self._part(self._omissions):
            st.caption(f":material/info: {plain(omitted)}")
        with panel(f"From capacity to useful work, in {unit}"):
            self._html(panels.flow)
        left, right = st.columns(2)
        with right, panel(self._part(self._changes_title), stretch=True):
            st.html(self._part(self._changes))
        with panel("By week"):
            self._weeks()
        lost, causes = st.columns(2)
        with lost, st.container(border=True, height="stretch"):
            self._groups(by, groupings)
        with causes, panel("Costliest causes, in hours lost", stretch=True):
            self._html(panels.causes)
            st.html(self.links.to_page("problems", "Problems and outages, with their trends"))
        with panel("Median wait in the queue, by size"):
            self._html(panels.queue_waits)
        self._folded(by)
        with left, panel("Needs a person", stretch=True):  # Last, as scoring servers is slow.
            st.html(self._part(self._needs))

    def _needs(self) -> str:
        overview, until = self.overview, answers.drain_time(self.overview)
        cluster = overview.selection.only.get("cluster")
        drain = facts.to_drain(self.version[0], cluster, until, overview.facts.analysis)
        return panels.needs(attention(overview), drain, self.links)

    def _changes_title(self) -> str:
        found, zone = self.overview.comparison, self.overview.facts.settings.timezone
        week = f" in the week of {overview_words.day(found.start, zone, '%-d %b')}" if found else ""
        return f"What changed{week}"

    def _changes(self) -> str:
        if found := self.overview.comparison:
            return panels.changes(found, self.links)
        return panels.note(overview_words.unknowns(self.overview)["changes"])

    def _chart(self) -> tuple[Any, Any, bool]:
        overview = self.overview
        partial = overview.weeks["partial"].any()
        queries = [list(map(self.links.query, own)) for own in overview_weeks.figures(overview)]
        return overview_weeks.by_week(overview), queries, partial

    def _weeks(self) -> None:
        drawn, queries, partial = self._part(self._chart)
        if drawn is None:
            st.html(panels.note("No job in this window has a size."))
            return
        # A new key forgets the selection, so that the same point can be opened again.
        key = f"weeks-{st.session_state.setdefault('weeks_opened', 0)}"

        def open_week() -> None:  # The session keeps it, so it must not refer to the board's rows.
            for point in st.session_state[key]["selection"]["points"][:1]:
                st.query_params.from_dict(queries[point["curve_number"]][point["point_index"]])
                st.session_state["weeks_opened"] += 1

        config = {"displayModeBar": False}
        st.plotly_chart(drawn, key=key, on_select=open_week, selection_mode="points", config=config)
        if partial:
            st.caption("Hatched and hollow weeks are only partly covered, and are never compared.")

    def _groups(self, by: str, groupings: list[str]) -> None:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.subheader("Hours lost by", anchor=False, width="content")
            st.session_state["_overview_by"] = by
            st.selectbox(
                "Group by",
                groupings,
                format_func=overview_words.grouping_label,
                key="_overview_by",
                on_change=lambda: overview_filters.go_to(by=st.session_state["_overview_by"]),
                label_visibility="collapsed",
                width=170,
            )
        st.html(panels.groups(self._group_sums(by), by, self.links))

    def _folded(self, by: str) -> None:
        overview, words = self.overview, overview_words
        box = st.expander("Tables", icon=":material/table:", on_change="rerun", key="tables")
        if box.open:
            with box:
                groups = self._group_sums(by)
                tables.records([words.group_row(r, by) for r in groups.head(_MOST_ROWS).to_dicts()])
                if groups.height > _MOST_ROWS:
                    st.caption(f"`trainledger cluster --by {by} --json` lists all.")
                zone = overview.facts.settings.timezone
                tables.records([words.week_row(row, zone) for row in overview.weeks.to_dicts()])
        box = st.expander(
            "Method, assumptions and warnings",
            icon=":material/menu_book:",
            on_change="rerun",
            key="how",
        )
        if box.open:
            box.markdown(_METHOD)
            unknown = words.unknowns(overview).items()
            said = [*words.cautions(overview)]
            said += [f"{words.UNKNOWN_LABELS[name]}: {why}" for name, why in unknown]
            said += notices.across_files(overview.facts.analysis, on_page=True)
            box.text("\n\n".join(said[:_MOST_ROWS]))
