"""SQL: the workspace's tables, for questions that no page foresaw."""

import tempfile
from pathlib import Path

import polars as pl
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from pages.widgets.common import context
from pages.widgets.common.downloads import download
from pages.widgets.common.layout import header
from pages.widgets.common.tables import table
from pages.widgets.common.text import answer, missing
from trainledger.errors import InputError
from trainledger.units import counted, duration
from trainledger.views.common.tables import to_csv
from trainledger.views.sql import database, engine, tables
from trainledger.workspace import Workspace

_SHOWN_ROWS = 1000
_SHOWN_BYTES = 1 << 20
_SHOWN_CHARACTERS = 2000


def _use_example() -> None:
    if chosen := st.session_state["_example"]:
        st.session_state["q"] = engine.EXAMPLES[chosen]


def _heed_stop() -> None:
    """Lets Streamlit stop the script, which it does only when the session's state is read."""
    st.session_state.get("_sql")


def _result(
    text: str, again: bool, stop: DeltaGenerator
) -> tuple[str, engine.QueryResult | str | None]:
    """Runs the query, or reuses its last outcome. A new import does not rerun a query.

    Returns the workspace's version at the time, and the result, the error's text, or None if the
    query was stopped.
    """
    kept = st.session_state.get("_sql")
    if again or kept is None or kept[0] != text:
        version = context.version()
        # This stays if Streamlit ends the script, so that the next click does not run it again.
        st.session_state["_sql"] = (text, version, None)
        stop.button("Stop", icon=":material/stop:", key="_stop")
        with st.spinner("Running the query…", show_time=True):
            try:
                kept = (
                    text,
                    version,
                    engine.query(
                        context.workspace(), text, books=context.books(), waiting=_heed_stop
                    ),
                )
            except InputError as error:
                kept = (text, version, error.for_page())
            st.session_state["_sql"] = kept
        stop.empty()
    return kept[1], kept[2]


def _show(result: engine.QueryResult) -> None:
    frame = result.frame
    shown = frame.head(_SHOWN_ROWS).with_columns(pl.col(pl.String).str.head(_SHOWN_CHARACTERS))
    while shown.height > 1 and shown.estimated_size() > _SHOWN_BYTES:
        shown = shown.head(shown.height // 2)
    st.dataframe(shown, hide_index=True, placeholder="null")
    caption = f"{counted(frame.height, 'row')} in {duration(result.seconds)}."
    if result.truncated:
        most = f"{engine.ROWS:,}"
        caption = f"The query has more than {most} rows; the CSV holds the first {most}."
    if shown.height < frame.height:
        caption += f" The first {shown.height:,} are shown."
    with st.container(horizontal=True, vertical_alignment="center"):
        download("Download CSV", lambda: to_csv(frame), "query.csv", "text/csv")
        st.caption(caption)


def _exported(workspace: Workspace) -> bytes:
    with tempfile.TemporaryDirectory(prefix="trainledger-") as folder:
        database.export(workspace, file := Path(folder) / "trainledger.duckdb")
        return file.read_bytes()


def _show_tables(workspace: Workspace) -> None:
    st.subheader("Tables")
    described = tables.catalogue()
    name = st.pills(
        "Table",
        list(described),
        default="runs",
        required=True,
        label_visibility="collapsed",
        key="table",
        bind="query-params",
    )
    st.write(described[name].about)
    columns = [(column, *about) for column, about in described[name].columns.items()]
    table(("Column", "Type", "Meaning"), columns)
    st.caption(
        "Times are in UTC, and null where the files give no date. Shares are fractions. A query "
        f"cannot reach files or the network, and is stopped after {engine.SECONDS} s or "
        f"{engine.MEMORY_BYTES >> 30} GB. For heavier work, take the tables with you:"
    )
    download(
        "Download as a DuckDB file",
        lambda: _exported(workspace),
        "trainledger.duckdb",
        icon=":material/database:",
        help="The same as `trainledger export --output FILE`.",
    )


header("SQL")
analysis = context.analysis()
if not analysis.sources:
    missing(
        "There is nothing to query yet.",
        "The tables are made from the files in the workspace: trainers' output, scheduler "
        "exports and fault tables. Drop them on the Runs page, or import them in place:",
        "trainledger import /path/to/logs",
    )
steps = sum(run.outline.step_records for run in analysis.runs)
answer(
    f"Ask anything of {counted(len(analysis.runs), 'run')}, {counted(steps, 'logged step')}, "
    f"{counted(analysis.count('jobs'), 'job')} and {counted(analysis.faults.height, 'fault')}, "
    "in DuckDB's SQL."
)
st.selectbox(
    "Examples",
    engine.EXAMPLES,
    None,
    placeholder="Start from an example",
    label_visibility="collapsed",
    key="_example",
    on_change=_use_example,
)
text = st.text_area(
    "Query", engine.first_example(analysis), height="content", key="q", bind="query-params"
)
st.html("<style>.st-key-q textarea { font-family: 'Source Code Pro', monospace }</style>")
with st.container(horizontal=True):
    again = st.button("Run", type="primary", icon=":material/play_arrow:")
    stop = st.empty()
above = st.container()
_show_tables(context.workspace())  # First, so that they can be read while the query runs.
with above:
    version, outcome = _result(text, again, stop)
    if outcome is None:
        st.info(
            "The query was stopped. Press Run to start it again.", icon=":material/stop_circle:"
        )
    elif isinstance(outcome, str):
        st.error("The query did not finish.", icon=":material/error:")
        st.code(outcome, language=None, wrap_lines=True)
    else:
        _show(outcome)
    if version != context.version():
        st.caption("The workspace has changed since this ran. Run it again for the latest figures.")
