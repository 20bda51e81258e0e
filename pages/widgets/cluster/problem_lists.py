"""The Problems page's tiles and tables, and the interruptions behind the selected row."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl
import streamlit as st
from streamlit.column_config import (
    BarChartColumn,
    ButtonColumn,
    DatetimeColumn,
    MultiselectColumn,
    NumberColumn,
    TextColumn,
)

from pages.widgets.cluster.fleet import ROWS_SENT
from pages.widgets.cluster.problem_filters import Chosen, offer_reset
from pages.widgets.common.downloads import download
from pages.widgets.common.evidence import show_lines
from pages.widgets.common.layout import method
from pages.widgets.common.outdated import dropped_on_change
from pages.widgets.common.picking import pick, step_through
from pages.widgets.common.text import answer, chart, plain
from trainledger.arrays import as_text
from trainledger.models.cluster.facts import is_synthetic
from trainledger.models.problems import Filters, History, by_event, matching, ranking
from trainledger.units import counted
from trainledger.views.cluster import problems as views
from trainledger.views.common.tables import to_csv

_TIME = "YYYY-MM-DD HH:mm"
_HOURS = {
    "lost_h": NumberColumn(
        "Hours lost",
        format="%,.1f",
        help="Lost progress and restart overhead while servers were held, as trainers’ logs show.",
    ),
    "assumed_lost_h": NumberColumn(
        "Assumed lost",
        format="%,.1f",
        help="Jobs without logs are assumed to lose half a checkpoint interval.",
    ),
    "cost": NumberColumn("Cost", format="$%,.0f", help="Of both, at Overview’s prices."),
}
_PROBLEMS = {
    "problem": "Problem",
    "blame": "Whose",
    "count": NumberColumn("Count", format="%,d"),
    "runs": NumberColumn("Runs", format="%,d", help="Runs with logs."),
    **_HOURS,
    "bars": BarChartColumn("Over time", y_min=0, width=100, color="#0072B2"),
    "trend": MultiselectColumn(
        "Trend",
        options=list(views.TREND_LABELS.values()),
        color=["orange", "red", "green", "gray"],
        width=125,
    ),
    "change": TextColumn("Change", help="The count in the period before, and in the latest."),
}
_EVENTS = {
    "time": DatetimeColumn("Ended", format=_TIME),
    "problem": TextColumn("Problem", width=260),
    "hit": "Run or job",
    "evidence": "Joined because",
    "accelerators": NumberColumn("Accelerators", format="%,d"),
    **_HOURS,
}
_INTERRUPTIONS = {
    "open": ButtonColumn("", key="_open", type="secondary", width=110, pinned=True),
    "time": DatetimeColumn("Ended", format=_TIME),
    "name": "Run or job",
    "job_id": "Job",
    "team": "Team",
    "cause": "Cause",
    "node": "Server",
    "accelerators": NumberColumn("Accelerators", format="%,d"),
    **_HOURS,
}
_OPENERS = {False: ":material/arrow_forward: Open", True: ":material/table_rows: Job row"}
_METHOD = """
- **Interruptions** are the runs’ incidents, and the endings of jobs that have no logs. For such a
  job, the scheduler’s state and the servers’ faults give the cause.
- **Hours lost** are Overview’s: those in which servers were held. The Incidents page also counts
  the wait for the next launch. All of an interruption’s loss counts where it ended.
- **A problem** is one known cause, or one exception with its numbers, paths and hosts masked.
- **An outage** joins infrastructure failures of jobs that were running together, if they share a
  server or a rack, or if three or more came closer together than chance explains.
- **A trend** is rising or falling only if chance does not explain the change. An outage counts
  once, and a run’s own error once a day. It does not allow for more or fewer jobs being run.
"""


def _as_csv(history: History, filters: Filters) -> bytes:
    """Finds the rows on a click, since the session would else keep them in memory."""
    return to_csv(views.spreadsheet(ranking.matching(history, filters), history.facts.unit))


def show_summary(chosen: Chosen) -> None:
    """Draws the answer, the tiles and the chart."""
    rows, span = chosen.rows, ranking.window(chosen.history, chosen.filters)
    facts = chosen.history.facts
    answer(views.sentence(rows, chosen.problems, facts.unit))
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(_scope(chosen, span), width="stretch")
        offer_reset()
        if rows.is_empty():
            return
        download(
            "Download as CSV",
            partial(_as_csv, chosen.history, chosen.filters),
            "interruptions.csv",
            "text/csv",
            type="tertiary",
        )
    struck = rows.drop_nulls("joined_by")
    worse = chosen.problems["trend"].is_in(["new", "rising"]).sum()
    has_trends = ranking.compared_periods(chosen.history, chosen.filters) is not None
    unlogged = rows["run_id"].null_count()
    tiles = [
        (
            "Interruptions",
            f"{rows.height:,}",
            f"{unlogged:,} without logs" if unlogged else "all from logs",
        ),
        (
            "Problems",
            f"{chosen.problems.height:,}",
            f"{worse:,} new or rising" if has_trends else "too short a history for trends",
        ),
        (
            "Outages",
            f"{struck['event_id'].n_unique():,}",
            f"ended {counted(struck.height, 'job')}"
            if struck.height
            else "none ended several jobs",
        ),
        (f"{facts.unit.capitalize()}-hours lost", *views.lost_hours(rows)),
    ]
    for column, (label, value, note) in zip(st.columns(len(tiles)), tiles, strict=True):
        column.metric(label, value, note, delta_color="off", delta_arrow="off", border=True)
    if span and rows["time"].count():
        chart(views.over_time(rows, *span, chosen.zone))


def _scope(chosen: Chosen, span: tuple[float, float] | None) -> str:
    facts, filters = chosen.history.facts, chosen.filters
    parts = [plain(f"{views.period(*span, chosen.zone)}, {chosen.zone}.")] if span else []
    if is_synthetic(facts):
        parts.insert(0, ":violet-badge[synthetic]")
    elif any(notice.code == "synthetic_left_out" for notice in facts.analysis.notices):
        parts.append("Synthetic data is left out.")
    if filters.blame is None and filters.cause is None:
        planned = matching(chosen.history, replace(filters, blame="planned"), "lost_h")
        parts += views.planned_left_out(planned)
    if undated := chosen.history.packed["time"].null_count():
        is_whole = filters.since is None and filters.until is None
        where = "not in the chart or the trends" if is_whole else "in no window"
        parts.append(f"Interruptions without a date are {where}: {undated:,}.")
    return " ".join(parts)


def show_problems(chosen: Chosen) -> None:
    """Draws the problems, costliest first, and the selected one's interruptions."""
    listed = chosen.problems.head(ROWS_SENT)
    keys = [views.problem_key(name) for name in listed["problem"]]
    longest = max(map(len, listed["problem"]))
    columns = _PROBLEMS | {"problem": TextColumn("Problem", width=min(6 * longest + 20, 380))}
    for name in ("trend", "change") if not listed["trend"].count() else ():
        del columns[name]
    for name in ("runs",) * (not listed["runs"].sum()) + ("bars",) * (not listed["last"].count()):
        del columns[name]
    place = _pick(chosen, views.problem_table(listed), keys, "problem", columns)
    problem = listed["problem"][place]
    rows = matching(chosen.history, chosen.filters, problem=problem)
    _show_interruptions(chosen, problem, rows, keys, place, "problem")
    if chosen.problems.height > ROWS_SENT:
        st.caption(f"These are the first {ROWS_SENT:,} problems. The CSV file has all.")


@dropped_on_change
@st.cache_resource(max_entries=4, show_spinner=False)
def _events(key: str, _chosen: Chosen) -> pl.DataFrame:
    return by_event(matching(_chosen.history, _chosen.filters))


def show_events(chosen: Chosen) -> None:
    """Draws the events, costliest first, and all of the selected one's interruptions."""
    events = _events(chosen.key, chosen)
    only = st.toggle("Only outages that ended several jobs", key="outages", bind="query-params")
    events = events.drop_nulls("joined_by") if only else events
    if events.is_empty():
        st.caption("No outage ended several of these jobs.")
        return
    listed = events.head(ROWS_SENT)
    keys = listed["event_id"].to_list()
    place = _pick(chosen, views.event_table(listed, chosen.zone), keys, "event", _EVENTS)
    event = listed.row(place, named=True)
    title = " · ".join(
        filter(None, [event["problem"], views.evidence(event["joined_by"], event["shared"])])
    )
    members = as_text(chosen.history.packed.filter(event_id=keys[place]))
    _show_interruptions(chosen, title, members, keys, place, "event")
    if events.height > ROWS_SENT:
        st.caption(f"These are the costliest {ROWS_SENT:,} events. The CSV file has all.")


def _with_values(frame: pl.DataFrame, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the columns that hold nothing, such as hours lost where no job has logs."""
    return {
        name: config
        for name, config in columns.items()
        if (frame[name].ne("").any() if frame[name].dtype == pl.String else frame[name].count())
    }


def _pick(
    chosen: Chosen,
    table: pl.DataFrame,
    keys: Sequence[str],
    parameter: str,
    columns: Mapping[str, Any],
) -> int:
    linked = st.query_params.get(parameter)
    place = keys.index(linked) if linked in keys else 0
    shown, about = _with_values(table, columns), views.problem_key(f"{chosen.key}{len(keys)}")
    rows = table.select(list(shown))
    pick(rows, keys, place, parameter=parameter, columns=shown, about=about, placeholder="–")
    return place


def _show_interruptions(
    chosen: Chosen, title: str, rows: pl.DataFrame, keys: Sequence[str], place: int, parameter: str
) -> None:
    listed = rows[rows["time"].arg_sort(descending=True, nulls_last=True).head(ROWS_SENT)]
    action = pl.col("run_id").is_null().replace_strict(_OPENERS)
    table = views.interruption_table(listed, chosen.zone).with_columns(open=action)
    columns = _with_values(table, _INTERRUPTIONS)
    if table["cause"].n_unique() == 1:
        del columns["cause"]
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            latest = f", the latest {ROWS_SENT:,}" * (rows.height > ROWS_SENT)
            count = counted(rows.height, "interruption")
            st.markdown(f"**{plain(title)}** · {count}{latest}", width="stretch")
            step_through(keys, place, parameter)
        st.dataframe(table.select(list(columns)), column_config=columns, placeholder="–")
    if clicked := st.session_state.get("_open"):
        _open(listed.row(clicked.row, named=True))


def _open(row: Mapping[str, Any]) -> None:
    if row["run_id"]:
        link = {"run": row["run_id"], "incident": row["id"]}
        st.switch_page("pages/incidents.py", query_params=link)
    _show_job(row)


@st.dialog("A job without logs", width="large")
def _show_job(row: Mapping[str, Any]) -> None:
    st.write(plain(f"Job {row['job_id']}: {row['cause']}."))
    show_lines(row["source_id"], row["line"], around=0)
    st.caption("Import the job’s output to see its error and what it lost.")


def show_method(chosen: Chosen) -> None:
    """Folds away the definitions, and the periods that the trends compare."""
    with method():
        st.markdown(_METHOD)
        if edges := ranking.compared_periods(chosen.history, chosen.filters):
            earlier, later = (views.period(*pair, chosen.zone) for pair in pairwise(edges))
            st.caption(f"Trends compare {later} with {earlier}.")
