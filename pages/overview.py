"""Overview: where all of a cluster's hours went, what changed, and what needs a person."""

import streamlit as st

from pages.widgets.cluster import (
    facts,
    overview_entry,
    overview_filters,
    overview_opening,
    overview_settings,
    staleness,
)
from pages.widgets.cluster.overview import Board, filter_values, remember
from pages.widgets.common import context
from pages.widgets.common.layout import header
from pages.widgets.common.text import plain
from pages.widgets.files import upload
from trainledger.errors import InputError
from trainledger.locations import APP_DIR
from trainledger.models.cluster import Overview
from trainledger.models.cluster.facts import is_synthetic
from trainledger.views.cluster import overview_answers as answers
from trainledger.views.cluster import overview_words as words
from trainledger.views.cluster.overview_links import OverviewLinks

# No function is defined here: its reference cycle would keep each selection's rows in memory.
overview_entry.follow_old_link()
st.html(APP_DIR / "pages/widgets/cluster/overview.css")
overview_opening.follow_links()
top = header("Overview")
cluster = st.query_params.get("cluster")
with st.container():  # It is always there, so that the mark moves no control from its place.
    staleness.mark(cluster)
try:
    with st.spinner("Adding up the jobs…"):
        found = facts.facts_with(cluster)
except InputError:
    overview_settings.button()
    raise
if found.span is None:
    overview_entry.without_jobs(words.left_out(found))
    st.stop()

with top:
    overview_settings.button()
upload.outcome_once()
version = facts.key()
values = filter_values(version, found, cluster, context.analysis())
every = filter_values(version, facts.facts(), None, context.analysis())
values = values | {"cluster": every["cluster"]}
with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
    windows = remember(version, ("windows", cluster), lambda: answers.windows(found, cluster))
    overview_filters.show(found, windows, values)
selection = overview_filters.selection(found)
overview = Overview(found, selection)
kept = {name: value for name, value in st.query_params.items() if name in overview_filters.KEPT}
board = Board(overview, OverviewLinks(found, kept), version)
about = plain(f"{words.period(overview)} ({found.settings.timezone}). {board.headline()}")
if is_synthetic(found):
    about = f":violet-badge[synthetic] {about}"
elif any(notice.code == "synthetic_left_out" for notice in found.analysis.notices):
    about += " Synthetic data is left out."
st.markdown(about)
if board.has_jobs():
    is_whole = context.can_edit() and selection.only.keys() <= {"cluster"}
    if is_whole and top.button("Review this", type="tertiary", icon=":material/post_add:"):
        st.switch_page("pages/reviews.py", query_params=board.links.shared | {"of": "Cluster"})
    board.show()
overview_opening.show(overview)
