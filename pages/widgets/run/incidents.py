"""The ranking of a run's incidents, one of them in full, and their causes."""

import polars as pl
import streamlit as st
from streamlit.column_config import DatetimeColumn, NumberColumn

from pages.widgets.common import context
from pages.widgets.common.downloads import download
from pages.widgets.common.evidence import show_lines
from pages.widgets.common.picking import dollars_column, pick, step_through
from pages.widgets.common.text import answer, badge, chart, plain
from pages.widgets.common.window import window_key
from pages.widgets.run import corrections, novel_lines
from trainledger import hosts
from trainledger.books import Incident, Run
from trainledger.diagnosis.causes import shares
from trainledger.diagnosis.causes.shares import IncidentGroup
from trainledger.errors import InputError
from trainledger.units import HOUR, UNKNOWN, counted, duration, money, when
from trainledger.views.common import theme
from trainledger.views.common.tables import to_csv
from trainledger.views.run import incidents as views
from trainledger.views.run.corrections import attempt_label
from trainledger.views.run.window import Window

_MOST_ROWS = 2000
_COLUMNS = {
    "cause": "Cause",
    "category": "Category",
    "server": "Server",
    "lost_h": NumberColumn("Hours", format="%.2f"),
    "cost": "Cost",
    "lost_steps": NumberColumn("Steps lost", format="%,d"),
    "confidence": "Confidence",
    "time": DatetimeColumn("Ended (UTC)", format="YYYY-MM-DD HH:mm"),
}
_PHASES = (
    "Lost progress: finished steps that had to be done again. Detect: from the last logged work "
    "until the job ended. Wait: until the next launch. Initialise, restore and warm-up: until "
    "steps ran at normal speed again."
)


@st.cache_resource(max_entries=4, show_spinner=False)
def _events(key: str, _run: Run) -> list[IncidentGroup]:
    return shares.events(_run)


def show_ranking(window: Window, price: float) -> None:
    """Draws the incidents, costliest first, and the selected one with its evidence."""
    run, key = window.cut, window_key(window)
    events = _events(key, run)
    if not (events or window.is_whole):
        answer("No attempt was interrupted in this window.")
        return
    answer(views.sentence(run, events, price))
    if not events:
        st.caption("A log that merely stops counts as still running, not as an interruption.")
        return
    if events[0].lost_s:
        chart(views.ranking(events))
    place, incident = _linked(run, events)
    listed = events[:_MOST_ROWS]
    frame, keys = views.event_frame(run, listed, price), [event.first.id for event in listed]
    pick(
        frame,
        keys,
        place,
        parameter="incident",
        columns=_COLUMNS | {"cost": dollars_column("Cost", frame["cost"])},
        about=key,
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        step_through(keys, place, "incident")
        cut = f" These are the costliest {_MOST_ROWS:,}; the file has all." * (events != listed)
        scope = (
            "The Run page's loss also counts start-up, saves, evaluation and idling."
            if run.from_logs
            else "Lost progress is assumed, and hangs and start-up are not seen."
        )
        if not window.is_whole:
            scope += " An incident's whole cost counts in the window in which its attempt ended."
        st.caption(f"Click a row for its evidence.{cut} {scope}", width="stretch")
        download(
            "Download as CSV",
            lambda: to_csv(views.event_frame(run, events, price)),
            "incidents.csv",
            "text/csv",
            type="tertiary",
        )
    with st.container(border=True):
        _show_event(window.run, events[place], incident, price)


def follow_link() -> None:
    """Chooses the run of the incident in the address, which a split may have put in another."""
    if key := st.query_params.get("incident"):
        try:
            run, incident = context.analysis().incident(key)
        except InputError as error:
            # Choosing the run says so, if the link's run was pruned.
            if not context.analysis().why_pruned(st.query_params.get("run", "")):
                st.warning(plain(error), icon=":material/link_off:")
            del st.query_params["incident"]
            return
        for name, present in (("run", run.id), ("incident", incident.id)):
            if st.query_params.get(name) != present:
                st.query_params[name] = present


def _linked(run: Run, events: list[IncidentGroup]) -> tuple[int, Incident]:
    """Returns the rank of the event and the incident that the URL names, or else the costliest."""
    key = st.query_params.get("incident")
    for incident in run.incidents:
        if incident.id == key:
            groups = [event.first.group or event.first.id for event in events]
            return groups.index(incident.group or incident.id), incident
    return 0, events[0].first


def _show_event(run: Run, event: IncidentGroup, incident: Incident, price: float) -> None:
    st.subheader(plain(event.title), anchor=False)
    with st.container(horizontal=True):
        st.metric("Time lost", duration(event.lost_s), help=_PHASES)
        st.metric(
            "Cost",
            money(views.cost(event.accelerator_hours, price)),
            help="Accelerator-hours times the price. Unknown where the logs do not "
            "say how many accelerators the run had.",
        )
        st.metric(
            "Steps lost",
            f"{event.lost_steps:,}" if run.from_logs else UNKNOWN,
            help="Steps after the last logged one are not seen, so it can be a few more.",
        )
        st.metric("Server at fault", plain(incident.node or "none named"))
        st.metric("Next action", incident.action.capitalize())
    parts = [f"{theme.label(p)} {duration(s)}" for p, s in event.parts.items() if s >= 0.5]
    if parts:
        st.caption(" · ".join(parts), help=_PHASES)
    if len(event.incidents) > 1:
        incident = _choose_member(run, event, incident)
    _show_verdict(run, incident)
    _show_evidence(incident)
    novel_lines.show(run, incident)
    corrections.show_for(run, incident)


def _choose_member(run: Run, event: IncidentGroup, incident: Incident) -> Incident:
    members = {incident.id: incident for incident in event.incidents}
    st.session_state["_member"] = incident.id
    st.selectbox(
        f"Which of its {counted(len(members), 'incident')}",
        members,
        format_func=lambda key: attempt_label(run, members[key].attempt),
        key="_member",
        on_change=lambda: st.query_params.update(incident=st.session_state["_member"]),
    )
    return incident


def _show_verdict(run: Run, incident: Incident) -> None:
    attempt = run.attempts[incident.attempt]
    corrected = any(correction.kind == "cause" for correction in incident.corrections)
    basis = (
        badge("assumed") if corrected else f"{badge('inferred')} {incident.confidence} confidence"
    )
    kind = f"{incident.category.capitalize()}, {'planned' if incident.planned else 'a failure'}."
    st.markdown(f"{basis} · **{kind}** {plain(incident.explanation)}")
    if incident.suspects:
        st.markdown(f"**Suspected, not blamed:** {plain(hosts.compress(incident.suspects))}")
    facts = [
        f"Attempt {incident.attempt + 1:,} of {len(run.attempts):,}",
        f"job {attempt.job_id}" if attempt.job_id else None,
        f"island {attempt.lane}" if attempt.lane else None,
        "no step logged" if attempt.last_step is None else f"last step {attempt.last_step:,}",
        f"ended {when(incident.time)}" if run.dated else None,
    ]
    st.caption(plain(", ".join(filter(None, facts))))


def _show_evidence(incident: Incident) -> None:
    sources = {source.id: source for source in context.analysis().sources}
    more = None
    for place, line in enumerate(incident.evidence):
        if place == 1:
            label = f"{counted(len(incident.evidence) - 1, 'more line')} of evidence"
            more = st.expander(label, key="_more-evidence", on_change="rerun")
            if not more.open:
                return
        with more or st.container():
            source = sources.get(line.source_id)
            if source is not None and source.format == "flight-recorder":
                st.caption(plain(source.path))
                st.code(line.text, language=None)
            else:
                show_lines(line.source_id, line.line, around=3)


def show_causes(window: Window) -> None:
    """Draws the run's failures by category and by component, beside published figures."""
    if not (run := window.cut).failures:
        subject = "This run has had" if window.is_whole else "This window has"
        answer(f"{subject} no failure, so there are no causes to compare.")
        return
    answer(views.shares_sentence(run))
    chart(views.cause_shares(run))
    published = shares.published()
    st.caption(
        plain(
            "Planned interruptions are left out, and each failure of a crash loop counts. "
            f"Llama 3: {published['llama3']['source']}, whose categories are model-labelled. "
            f"{published['meta']['source']}."
        )
    )
    st.subheader("By component", anchor=False)
    st.dataframe(
        shares.by_component(run).with_columns(pl.col("lost_s") / HOUR),
        column_config={
            "component": "Component",
            "count": NumberColumn("Failures here", format="%,d"),
            "lost_s": NumberColumn("Hours lost here", format="%.1f"),
            "llama3": NumberColumn("Llama 3", format="%,d"),
        },
        height="content",
    )
