"""Runs: what the workspace holds, and the way to add to it."""

import polars as pl
import streamlit as st

from pages.widgets import context, stored, upload
from pages.widgets.picking import dollars_column
from pages.widgets.text import answer, chart, warnings
from trainledger.books import Analysis
from trainledger.units import counted
from trainledger.views import run_list

_COLUMN = st.column_config.NumberColumn
_COLUMNS = {
    "Run": st.column_config.TextColumn(width=220),
    "Start (UTC)": st.column_config.DatetimeColumn(format="YYYY-MM-DD HH:mm"),
    "Hours": _COLUMN(format="%,.1f", help="From the first launch to the last sign of life."),
    "Size": _COLUMN(format="%,d", width=72, help="Accelerators."),
    "ETT": _COLUMN(format="%.1f%%"),
    "Goodput": _COLUMN(format="%.1f%%"),
}


@st.cache_data(max_entries=2, show_spinner=False)
def _listing(version: str) -> pl.DataFrame:
    return run_list.listing(context.workspace())


def _show_runs(analysis: Analysis, runs: pl.DataFrame, price: float) -> None:
    opener = st.column_config.ButtonColumn("", key="open_run", type="tertiary", width=56)
    table = run_list.table(runs, price)
    lost = dollars_column("Lost", table["Lost"], width=90, help="The hours not in the model.")
    st.dataframe(
        table.select(pl.lit("Open").alias("Open"), pl.all()),
        column_config={"Open": opener, "Lost": lost, **_COLUMNS},
        placeholder="unknown",
        hide_index=True,
    )
    if clicked := st.session_state.get("open_run"):
        st.switch_page("pages/run.py", query_params={"run": runs["run_id"][clicked.row]})
    st.caption(
        "**ETT** (Effective Training Time) is the share of time not lost to restarts and redone "
        "steps. **Goodput** is the share spent on steps that are in the final model. Both leave "
        "out time that the logs do not cover. **Lost** uses the price in the sidebar."
    )
    by_id = {run.id: run for run in analysis.runs}
    timed = runs.drop_nulls("wall_s")["run_id"]
    if drawn := [by_id[key] for key in timed.head(run_list.DRAWN) if key in by_id]:
        chart(run_list.shares(drawn))
    if len(timed) > run_list.DRAWN:
        st.caption(f"The latest {run_list.DRAWN} of {len(timed):,} runs that have a clock.")


def _without_runs(analysis: Analysis) -> str:
    if not analysis.sources:
        return "Drop in the logs you have, and see where each run's time and money went."
    found = {"job": analysis.jobs, "fault": analysis.faults, "server": analysis.servers}
    held = [counted(frame.height, noun) for noun, frame in found.items() if frame.height]
    what = f"The files hold {' and '.join(held)}, but" if held else "The files hold"
    chain = ", or open a chain of jobs as a run below" if analysis.jobs.height else ""
    return f"{what} no training steps. For goodput, add the jobs' own output{chain}."


st.title("Runs")
version, analysis = context.version(), context.analysis()
if analysis.runs:
    price, runs = context.price(), _listing(version)
    answer(run_list.headline(runs, price))
else:
    answer(_without_runs(analysis))
warnings(context.workspace().damage())
if context.can_edit():
    upload.drop_zone()
    if not analysis.runs:
        upload.first_steps()
elif not analysis.sources:
    st.caption("Nothing is imported yet, and only an editor can add files.")
if analysis.runs:
    _show_runs(analysis, runs, price)
stored.show(analysis)
