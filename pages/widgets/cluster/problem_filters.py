"""The Problems page's filters, which are kept in the address, and the rows that pass them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
import streamlit as st

from pages.widgets.cluster.facts import facts
from pages.widgets.common import context
from pages.widgets.common.outdated import dropped_on_change
from pages.widgets.common.text import missing, plain
from trainledger.arrays import as_text
from trainledger.models import problems
from trainledger.models.cluster import Facts
from trainledger.models.endings import BLAMES
from trainledger.models.fleet import clusters
from trainledger.models.problems import Filters, History
from trainledger.views.cluster.overview_answers import window
from trainledger.views.cluster.overview_words import BLAME_LABELS

_FILTERS = ("since", "until", "team", "blame", "cause", "search")


@dataclass(frozen=True, kw_only=True, eq=False)
class Chosen:
    """What the page is about."""

    key: str
    """Changes whenever `rows` do."""
    history: History
    filters: Filters
    problems: pl.DataFrame

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The interruptions that pass, with the columns that the summary needs."""
        summed = ("time", "blame", "run_id", "joined_by", "event_id", "lost_h", "assumed_lost_h")
        return problems.matching(self.history, self.filters, *summed)

    @property
    def zone(self) -> str:
        return self.history.facts.settings.timezone


@st.cache_resource(max_entries=1, show_spinner=False)
def _clusters(version: str) -> list[str]:
    return clusters(context.analysis())


@dropped_on_change
@st.cache_resource(max_entries=2, show_spinner="Listing the interruptions…")
def _history(key: str, _facts: Facts) -> History:
    return problems.history(_facts)


@dropped_on_change
@st.cache_resource(max_entries=4, show_spinner=False)
def _problems(key: str, _history: History, _filters: Filters) -> pl.DataFrame:
    return problems.by_problem(_history, _filters)


def choose() -> Chosen:
    """Draws the filters in a row. Without any run or job, ends the page saying what to import."""
    version, everything = context.version(), context.analysis()
    if not (everything.runs or everything.has_jobs):
        missing(
            "There are no runs or jobs yet.",
            "This page lists what stopped them. Import trainers' logs, or a scheduler's export:",
            "trainledger import /path/to/logs sacct.txt",
        )
    row = st.container(horizontal=True, vertical_alignment="bottom")
    cluster = None
    if len(names := _clusters(version)) > 1 or "cluster" in st.query_params:
        with row:
            cluster = _select("Cluster", "cluster", names, persist_state="session")
    found = facts(cluster)
    history = _history(key := repr((version, cluster, found.settings)), found)
    with row:
        since, until = _window(history)
        teams = history.packed["team"].drop_nulls().unique().cast(pl.String).sort()
        team = _select("Team", "team", teams) if len(teams) or "team" in st.query_params else None
        blame = _blame()
        causes = as_text(history.packed["cause"].value_counts())
        causes = causes.sort("count", "cause", descending=True)
        cause = _select("Cause", "cause", causes["cause"], width=220)
        words = st.text_input(
            "Search",
            placeholder="Error, run, job, server or user",
            key="search",
            bind="query-params",
        )
    filters = Filters(since=since, until=until, team=team, cause=cause, blame=blame, words=words)
    key = f"{key}{filters}"
    return Chosen(
        key=key, history=history, filters=filters, problems=_problems(key, history, filters)
    )


def _select(label: str, key: str, names: Iterable[str], width: int = 150, **options: Any) -> Any:
    """A name from a link stays a choice even if nothing has it, or the page would show all."""
    choices = dict.fromkeys(filter(None, [*names, st.query_params.get(key)]))
    return st.selectbox(
        label,
        choices,
        None,
        key=key,
        placeholder="All",
        bind="query-params",
        width=width,
        **options,
    )


def _blame() -> str | None:
    """The address holds the key, where a bound widget would put the label."""
    linked = st.query_params.get("blame")
    st.session_state["_blame"] = linked if linked in BLAMES else None
    return st.selectbox(
        "Whose failure",
        BLAMES,
        None,
        BLAME_LABELS.__getitem__,
        key="_blame",
        placeholder="Any unplanned",
        on_change=lambda: _set(blame=st.session_state["_blame"]),
        width=170,
    )


def _set(**values: str | None) -> None:
    for name, value in values.items():
        if value is None:
            st.query_params.pop(name, None)
        else:
            st.query_params[name] = value


def _window(history: History) -> tuple[float | None, float | None]:
    """A link may give any two times. The control shows their days, and chooses whole days."""
    zone = history.facts.settings.timezone
    since, until = window(st.query_params.get("since"), st.query_params.get("until"), zone)
    if history.span is None:
        return since, until
    covered = [_day(time, zone) for time in history.span]
    days = [
        covered[0] if since is None else _day(since, zone),
        covered[1] if until is None else _day(until - 1, zone),
    ]
    # While only the first of two days has been clicked, the control must keep it.
    if not st.session_state.pop("_half_chosen", False):
        st.session_state["_days"] = tuple(sorted(days))
    st.date_input(
        plain(f"Days ({zone})"),
        min_value=min(*covered, *days),
        max_value=max(*covered, *days),
        format="YYYY-MM-DD",
        key="_days",
        on_change=_choose_days,
        width=215,
    )
    return since, until


def _day(time: float, zone: str) -> date:
    return datetime.fromtimestamp(time, ZoneInfo(zone)).date()


def _choose_days() -> None:
    match st.session_state["_days"]:
        case (first, last):
            _set(since=f"{first}", until=f"{last + timedelta(1)}")
        case (_,):
            st.session_state["_half_chosen"] = True
        case _:
            _set(since=None, until=None)


def offer_reset() -> None:
    """Draws a button that clears the filters, if any is set."""
    if any(name in st.query_params for name in _FILTERS):
        st.button("Clear the filters", on_click=_reset, type="tertiary", icon=":material/close:")


def _reset() -> None:
    st.session_state.update(team=None, cause=None, search="")
    _set(since=None, until=None, blame=None)
