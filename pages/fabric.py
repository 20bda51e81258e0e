"""What to change in the fabric, and what a failed link or switch costs the run."""

from dataclasses import replace

import streamlit as st

from pages.widgets.common.downloads import download
from pages.widgets.common.layout import header
from pages.widgets.common.tables import records
from pages.widgets.common.text import answer, plain, warnings
from pages.widgets.plan import fabric_inputs, fabric_results, fabric_start
from pages.widgets.plan.fabric_faults import with_faults
from pages.widgets.share import pinned
from trainledger import config
from trainledger.errors import InputError
from trainledger.views.fabric import remedies, words
from trainledger.whatif.fabric.scenario import one_leaf

bar = header("Fabric")
source = fabric_start.source()
if source == fabric_start.META:
    example = one_leaf(flows=4, uplinks=4, failed=1)
    fabric_results.fault_injection(with_faults(replace(example, faults=()), example.faults))
    st.info(plain(words.META_NOTE), icon=":material/info:")
    fabric_results.failed_links_curve(replace(example, faults=()))
    st.stop()

start, fit = fabric_start.start(source, bar)
opening = st.container()
form = fabric_inputs.Form(start, fabric_start.FILE_FIELDS if fit is None else "")
form.draw()
try:
    healthy = form.scenario()
    with opening:
        decision = fabric_results.cached_decision(healthy)
except InputError as error:
    opening.error(plain(error))
    opening.button("Undo my changes", on_click=form.forget)
    st.stop()
scenario = with_faults(healthy, start.scenario.faults)
sentence = start.opening + remedies.verdict(decision)
notes = [*(fit.notes if fit and fit.origin != "preset" else ()), *start.notes]

with opening:
    answer(sentence)
    left, right = st.columns(2, border=True)
    st.caption(form.premises(decision, fit))
    with left:
        fabric_results.picture(decision)
    records(remedies.rows(decision))
    st.caption(plain(" ".join([remedies.ranges(decision), *remedies.left_out(decision)])))
    warnings(notes, shown=1)
    with right:
        fabric_results.two_by_two(decision)

with st.container(horizontal=True, vertical_alignment="center"):
    download(
        "Save as a fabric file",
        lambda: config.dumps(scenario),
        "fabric.toml",
        help="For this page, and for `trainledger network fabric.toml`.",
    )
    pinned.fabric(decision, scenario, sentence, fit.run if fit else None, notes)

VIEWS = {
    "What each remedy is": lambda: fabric_results.remedy_notes(decision),
    "Over time": lambda: fabric_results.over_time(healthy, start),
    "By size": lambda: fabric_results.by_size(healthy),
    "Fail a link or a switch": lambda: fabric_results.fault_injection(scenario, with_step=True),
    "As links fail": lambda: fabric_results.failed_links_curve(healthy),
    "Optical switching": lambda: fabric_results.optics(healthy),
}
if not decision.crossing_share:
    del VIEWS["By size"], VIEWS["As links fail"]
view = st.segmented_control(
    "View",
    list(VIEWS),
    default="What each remedy is",
    required=True,
    key="view",
    bind="query-params",
    label_visibility="collapsed",
)
VIEWS[view]()
