"""The list of runs, with its search and filters."""

from typing import Any

import polars as pl
import streamlit as st

from pages.widgets.common.layout import panel
from pages.widgets.common.picking import dollars_column, grid_height
from pages.widgets.common.text import TRUST_COLOURS, plain, trust_badge
from trainledger.books import Analysis, Run
from trainledger.units import counted
from trainledger.views.notices import TRUST_MEANINGS, of_trust
from trainledger.views.run import run_list
from trainledger.views.run.headline import RATIO_MEANINGS
from trainledger.views.run.outcomes import Kind

_ALL = "All"
_UNFILTERED = 8
"""Up to this many runs are all listed at first, trials included."""
_ROWS_IN_VIEW = 25
_PAGE_ROWS = 500
_MOST_REASONS = 3
_COLUMN = st.column_config.NumberColumn
_COLUMNS = {
    "Start": st.column_config.DatetimeColumn(
        format="YYYY-MM-DD HH:mm",
        help="In UTC. Where the notes say “zone assumed”, as the log prints it.",
    ),
    "Hours": _COLUMN(
        format="%,.2f", width=70, help="From the first launch to the last sign of life."
    ),
    "Size": _COLUMN(format="%,d", width=70, help="Accelerators."),
    "Goodput": _COLUMN(format="%.1f%%", help=RATIO_MEANINGS["goodput"]),
    "Trust": st.column_config.MultiselectColumn(
        options=list(TRUST_COLOURS),
        color=list(TRUST_COLOURS.values()),
        width=100,
        help="\n\n".join(f"**{level}**: {meaning}." for level, meaning in TRUST_MEANINGS.items()),
    ),
    "ETT": _COLUMN(format="%.1f%%", help=RATIO_MEANINGS["ett"]),
    "Last step": _COLUMN(format="%,d"),
    "Ending": st.column_config.TextColumn(help="How its last attempt ended."),
}


def show(analysis: Analysis, every: pl.DataFrame, price: float) -> None:
    """Draws the filters, the table, the reasons for trust and the chart."""
    found = _filtered(analysis, every) if every.height > 1 else every
    if found.is_empty():
        return
    grid = st.container()
    runs = _page_of(found)
    opener = st.column_config.ButtonColumn(
        "", key="open_run", type="tertiary", width=80 if runs["offers"].sum() else 56
    )
    table = run_list.table(runs, price)
    # A grid would cut long names, whose ends often tell runs apart.
    longest = max(map(len, table["Run"]))
    name = st.column_config.TextColumn(width=min(max(7 * longest, 120), 420))
    lost = dollars_column(
        "Lost", table["Lost"], width=80, help="The cost of the hours not in the model."
    )
    labels = [":material/link: " * bool(offers) + "Open" for offers in runs["offers"]]
    grid.dataframe(
        table.select(pl.Series("Open", labels), pl.all()),
        column_config={"Open": opener, "Run": name, "Lost": lost, **_COLUMNS},
        placeholder="unknown",
        hide_index=True,
        height=grid_height(table.height, _ROWS_IN_VIEW),
    )
    if clicked := st.session_state.get("open_run"):
        st.switch_page("pages/run.py", query_params={"run": runs["run_id"][clicked.row]})
    stepped = pl.col("kind") != Kind.NO_STEP
    timed = runs.filter(stepped, pl.col("wall_s") > 0)
    labelled = dict(timed.head(run_list.DRAWN).select("run_id", "label").iter_rows())
    doubted = found.filter(stepped, pl.col("trust") != "measured")["run_id"].to_list()
    wanted = {*labelled, *doubted}
    by_id = {run.id: run for run in analysis.runs if run.id in wanted}
    if labelled:
        with panel("Where the time went"):
            st.html(run_list.shares([by_id[key] for key in labelled], labelled))
    if timed.height > run_list.DRAWN:
        listed = " on this page" * (runs.height < found.height)
        st.caption(f"The first {run_list.DRAWN} of the {timed.height:,} with timed steps{listed}.")
    if doubted:
        _reasons([by_id[key] for key in doubted], analysis)


def _page_of(runs: pl.DataFrame) -> pl.DataFrame:
    """A year's runs would be megabytes for the browser, at every change."""
    if runs.height <= _PAGE_ROWS:
        return runs
    with st.container(horizontal=True, vertical_alignment="center"):
        page = st.pagination(-(-runs.height // _PAGE_ROWS), key="page", bind="query-params")
        shown = runs.slice(before := (page - 1) * _PAGE_ROWS, _PAGE_ROWS)
        st.caption(
            f"Runs {before + 1:,} to {before + shown.height:,} of {runs.height:,}. "
            "“Sort by” orders them all, and a column’s heading only these."
        )
    return shown


def _to_first_page() -> None:
    st.session_state["page"] = 1


def _reasons(runs: list[Run], analysis: Analysis) -> None:
    """Says why some goodputs are not measured, the commonest reason first."""
    reasons = of_trust(runs, analysis.sources_by_id, on_page=True)
    for level, why in reasons[:_MOST_REASONS]:
        st.caption(f"{trust_badge(level)} {plain(why)}")
    if reasons[_MOST_REASONS:]:
        st.caption("The table’s last column gives every run’s reason.")


def _filtered(analysis: Analysis, runs: pl.DataFrame) -> pl.DataFrame:
    kept: dict[str, Any] = {"bind": "query-params", "on_change": _to_first_page}
    kinds = [kind.value for kind in Kind if kind in runs["kind"]]
    row = st.container(horizontal=True, vertical_alignment="bottom")
    kind = _ALL
    if len(kinds) > 1:
        kind = row.segmented_control(
            "Show",
            [*kinds, _ALL],
            default=kinds[0] if runs.height > _UNFILTERED else _ALL,
            required=True,
            key="show",
            **kept,
            help="A short trial has under an hour of steps, and under a tenth of the longest "
            "run’s. Runs with no step died before one, or are other kinds of job.",
        )
    words = row.text_input(
        "Search",
        placeholder="Name, job id, cluster, file or cause",
        key="search",
        **kept,
    )
    trust = row.selectbox(
        "Trust",
        TRUST_MEANINGS,
        None,
        placeholder="Any",
        key="trust",
        width=150,
        **kept,
    )
    waiting = bool(runs["offers"].sum()) and row.toggle("With a likely join", key="joins", **kept)
    order = row.selectbox("Sort by", run_list.ORDERS, key="sort", width=170, **kept)
    found = run_list.ordered(
        run_list.matching(runs, analysis.sources, words, trust, waiting), order
    )
    shown = found if kind == _ALL else found.filter(kind=kind)
    others = found.height - shown.height
    more = f" “{_ALL}” shows {others:,} more{' that match' * (found.height < runs.height)}."
    if shown.height < runs.height:
        st.caption(
            plain(f"{shown.height:,} of {counted(runs.height, 'run')}.{more * bool(others)}")
        )
    return shown
