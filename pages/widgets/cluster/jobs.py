"""The Jobs tab: a scheduler's jobs by ending and size, and a form that opens a chain as a run."""

from typing import Any

import polars as pl
import streamlit as st

from pages.widgets.common import context
from pages.widgets.common.downloads import download
from pages.widgets.common.text import answer, badge, chart, plain
from trainledger.books import Analysis
from trainledger.errors import InputError
from trainledger.models import jobs as model
from trainledger.pipeline import narrow
from trainledger.units import counted, parse_duration
from trainledger.views.cluster import jobs as view
from trainledger.views.common.tables import to_csv
from trainledger.views.run.corrections import chain_remark, refusal_reason

_NUMBER = st.column_config.NumberColumn


@st.cache_data(max_entries=8, show_spinner=False)
def _endings(version: str, interval_s: float, _jobs: pl.DataFrame) -> pl.DataFrame:
    return model.by_ending(_jobs, interval_s)


@st.cache_data(max_entries=2, show_spinner=False)
def _shape(version: str, _jobs: pl.DataFrame) -> tuple[str | None, pl.DataFrame, int]:
    return model.size_column(_jobs), model.by_size(_jobs), model.unmeasured(_jobs)


@st.cache_data(max_entries=2, show_spinner="Looking for chains of jobs…")
def _chains(version: str, _jobs: pl.DataFrame) -> pl.DataFrame:
    return model.likely_chains(_jobs)


def jobs_overview(everything: Analysis) -> None:
    """Draws the Jobs tab. Synthetic jobs are left out unless they are the only ones."""
    analysis = narrow(everything)
    if analysis.jobs.is_empty():
        analysis = everything  # The only export is the demo's.
    top = st.container()
    if analysis.jobs.height < everything.jobs.height:
        top.caption("Synthetic jobs are left out.")
    elif analysis is everything and any(run.synthetic for run in analysis.runs):
        top.caption(":violet-badge[synthetic] These jobs are synthetic.")
    typed = st.text_input(
        f"Time between checkpoints {badge('assumed')}",
        "1h",
        key="saves",
        bind="query-params",
        width=320,
        help="A scheduler does not know when jobs saved. A job that did not complete is taken to "
        "lose half of this, or all of its time if it ran for less.",
    )
    try:
        interval_s = parse_duration(typed, "Time between checkpoints")
    except InputError as error:
        st.error(plain(error))
        interval_s = None
    endings = _endings(context.version(), interval_s or 0.0, analysis.jobs)
    size, sizes, unmeasured = _shape(context.version(), analysis.jobs)
    with top:
        _show_charts(endings, size, sizes, unmeasured)
    if interval_s is not None and context.can_edit():
        label, linked = "Open a chain of jobs as a run", "chain" in st.query_params
        opener = st.expander(label, linked, key="_chain", on_change="rerun")
        if opener.open:
            with opener:
                _open_chain(analysis, interval_s, view.unit(size))
    _list_chains(everything)
    _table(endings, size, estimated=interval_s is not None)


def _show_charts(
    endings: pl.DataFrame, size: str | None, sizes: pl.DataFrame, left_out: int
) -> None:
    answer(view.sentence(endings, size, left_out))
    if left_out:
        st.caption(f"The charts leave out {counted(left_out, 'job')} without an end or a size.")
    first, second = st.columns([2, 3])
    with first:
        chart(view.endings_figure(endings, size), key="job_endings")
    with second:
        if size and sizes.height:
            chart(view.sizes_figure(sizes, size), key="job_sizes")
        else:
            st.info("Sizes are unknown. Add NNodes and AllocTRES to the columns that sacct prints.")


def _table(endings: pl.DataFrame, size: str | None, *, estimated: bool) -> None:
    shown = view.endings_table(endings).drop([] if estimated else ["Lost"])
    held, lost = f"Held ({view.unit(size)})", f"Lost since a save ({view.unit(size)}, assumed)"
    shown = shown.rename({"Held": held, "Lost": lost, "Share": "Share of hours (%)"}, strict=False)
    hours = _NUMBER(format="%,.1f")
    st.dataframe(
        shown,
        hide_index=True,
        placeholder="unknown",
        column_config={"Jobs": _NUMBER(format="%,d")} | dict.fromkeys(shown.columns[2:], hours),
    )
    download("Download CSV", to_csv(shown), "jobs.csv")


def _open_chain(analysis: Analysis, interval_s: float, unit: str) -> None:
    st.write(
        "Jobs that trained one model, one after another, can be booked without their logs. Waits "
        "and endings are measured; lost progress is assumed from the time between checkpoints."
    )
    chains = _chains(context.version(), analysis.jobs).to_dicts()

    def label(at: int) -> str:
        chain = chains[at]
        owner = "".join(f", {chain[key]}" for key in ("user", "cluster") if chain[key])
        held = f"{counted(chain['jobs'], 'job')}, {chain['held_h']:,.0f} {unit}"
        return f"{chain['name']}{owner}: {held}"

    at = st.selectbox(
        "Jobs of one name that never overlap",
        range(len(chains)),
        format_func=label,
        placeholder="None were found: type the ids below",
    )
    chain: dict[str, Any] = (
        {"name": "", "job_ids": [], "cluster": None} if at is None else chains[at]
    )
    clusters = analysis.jobs["cluster"].unique().sort().to_list()
    cluster = clusters[0]
    if len(clusters) > 1:
        first = clusters.index(chain["cluster"]) if chain["cluster"] in clusters else 0
        cluster = st.selectbox(
            "Cluster", clusters, first, format_func=lambda name: name or "Unnamed"
        )
    ids = st.text_area("Job ids", " ".join(chain["job_ids"]), height=68)
    name = st.text_input("Name of the run", chain["name"], max_chars=200)
    if st.button("Open as a run", type="primary"):
        try:
            _store_chain(analysis, model.chain_of(analysis.jobs, ids, cluster), name, interval_s)
        except InputError as error:
            st.error(plain(error))
        else:
            known = {run.id for run in analysis.runs}
            for run in context.books(anew=True).analysis.runs:
                if run.id not in known:
                    st.switch_page("pages/run.py", query_params={"run": run.id})
            st.rerun()


def _store_chain(analysis: Analysis, rows: pl.DataFrame, name: str, interval_s: float) -> None:
    """Stores a chain as a correction. Raises `InputError` if one of its jobs is in a run."""
    first = rows.row(0, named=True)
    booked = {
        attempt.job_id: run.name
        for run in analysis.runs
        if run.cluster == first["cluster"]
        for attempt in run.attempts
    }
    if taken := next((row for row in rows["job_id"] if row in booked), None):
        raise InputError(f"Job {taken} is already part of the run {booked[taken]}. Leave it out.")
    context.workspace().correct(
        kind="chain",
        author=context.author(),
        cluster=first["cluster"],
        job_id=first["job_id"],
        time=(first["start"] + first["seen_until"]) / 2,
        job_ids=tuple(rows["job_id"].unique(maintain_order=True)),
        text=name.strip() or first["name"] or f"job {first['job_id']}",
        checkpoint_interval_s=interval_s,
    )


def _list_chains(analysis: Analysis) -> None:
    for chain in (
        correction for correction in context.workspace().corrections() if correction.kind == "chain"
    ):
        with st.container(border=True, horizontal=True, vertical_alignment="center"):
            jobs = counted(len(chain.job_ids), "job")
            refusal = analysis.refused.get(chain.id)
            status = f"Not applied: {refusal_reason(refusal, analysis)}" if refusal else ""
            summary = f"{chain.text}: {jobs}, opened as a run by {chain.author}"
            st.text(
                f"{summary}\n{status or chain_remark(chain, analysis)}".strip(), width="stretch"
            )
            if context.can_edit() and st.button("Undo", key=f"_undo_{chain.id}"):
                context.workspace().undo(chain.id, context.author())
                st.rerun()
