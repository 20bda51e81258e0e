"""For a failure that nothing explains: its new lines, and the form that makes one a signature."""

import streamlit as st

from pages.widgets.common import context
from pages.widgets.common.evidence import show_lines
from pages.widgets.common.text import plain
from trainledger import signatures
from trainledger.books import Incident, Run
from trainledger.diagnosis.causes.novel_lines import NovelLine, Novelty, find_novel_lines
from trainledger.errors import InputError
from trainledger.records import CATEGORIES
from trainledger.views.run import novel_lines as views
from trainledger.workspace import own_signatures

_ROLES = {"cause": "It proves the cause", "hint": "It only hints, where nothing says more"}


@st.cache_resource(max_entries=16, show_spinner="Comparing with the run's healthy output")
def _novelty(version: str, incident_id: str, _run: Run, _incident: Incident) -> Novelty:
    return find_novel_lines(_run, _incident, context.workspace().lines)


@st.cache_resource(max_entries=16, show_spinner="Searching the stored logs")
def _preview(version: str, run_id: str, literal: str, _run: Run) -> own_signatures.SignaturePreview:
    return own_signatures.preview(context.workspace(), context.analysis(), _run, literal)


def show(run: Run, incident: Incident) -> None:
    """Lists the lines that the run never printed while healthy, if no signature knows the cause."""
    if saved := st.session_state.pop("_signature_saved", None):
        st.toast(plain(saved), icon=":material/check:", duration="long")
    entry = signatures.catalogue().get(incident.signature or "")
    is_guessed = entry is not None and entry.role == "general"
    if (
        not (incident.category == "unknown" or is_guessed)
        or not run.attempts[incident.attempt].spans
    ):
        return
    found = _novelty(context.version(), incident.id, run, incident)
    st.markdown("**Lines that the run never printed while healthy**")
    st.caption(views.summary(found))
    if not found.lines:
        return
    chosen = st.radio(
        "New lines, earliest first",
        range(len(found.lines)),
        format_func=lambda at: plain(views.label(found.lines[at], found)),
        label_visibility="collapsed",
        key=f"_novel_{incident.id}",
    )
    line = found.lines[chosen]
    show_lines(line.evidence.source_id, line.evidence.line, around=2)
    if context.can_edit():
        key = f"_signature_{incident.id}"
        form = st.expander("Make this line a signature", key=key, on_change="rerun")
        if form.open:
            with form:
                _signature_form(run, line, f"{key}_{chosen}")


def _signature_form(run: Run, line: NovelLine, key: str) -> None:
    text = line.evidence.text or ""
    literal = st.text_input(
        "A line matches if it holds this text",
        own_signatures.suggest_literal(text),
        key=f"{key}_literal",
    )
    if len(literal.strip()) < signatures.SHORTEST_LITERAL or literal not in text:
        st.warning("Keep a few words of the chosen line, exactly as they are written there.")
        return
    found = _preview(context.version(), run.id, literal, run)
    is_doubtful = any(match.survived for match in found.matches)
    (st.warning if is_doubtful else st.caption)(views.preview_sentence(found))
    st.dataframe(views.preview_frame(found), hide_index=True)
    with st.container(horizontal=True):
        cause = st.text_input("Cause, in a few words", key=f"{key}_cause", max_chars=120)
        category = st.selectbox(
            "Category",
            [name for name in CATEGORIES if name != "unknown"],
            index=None,
            key=f"{key}_category",
        )
        action = st.selectbox("Next action", signatures.ACTIONS, key=f"{key}_action")
        role = st.selectbox("Weight", _ROLES, format_func=_ROLES.__getitem__, key=f"{key}_role")
    if st.button("Save the signature", type="primary", key=f"{key}_save"):
        try:
            if category is None:
                raise InputError("Choose a category first.")
            path = signatures.add(
                literal=literal, cause=cause, category=category, role=role, action=action
            )
        except InputError as error:
            st.error(plain(error))
        else:
            st.session_state["_signature_saved"] = (
                f"Saved in {path}, where it can be edited or removed. The logs are read again."
            )
            st.rerun()
