"""What a failed link or switch costs the run, by transport and by design."""

import streamlit as st

from pages.widgets import context, fabric_inputs, fabric_results, pinned
from pages.widgets.fabric_faults import with_faults
from pages.widgets.text import answer, badge, plain, warnings
from trainledger import config
from trainledger.errors import InputError
from trainledger.views import network

st.title("Fabric")
run, price = context.select_run(required=False), context.price()
source, begun = fabric_inputs.start(run)
if begun is None:
    answer("Upload a scenario to see what its faults cost under each transport.")
    st.write("This command prints one with every field, to edit:")
    st.code("trainledger network --template > fabric.toml", language="bash")
    st.stop()

opening = st.container()
typed = fabric_inputs.typed_over(begun)
try:
    healthy = fabric_inputs.laid_over(begun, typed)
    if run and "job.goodput" in begun.measured:
        healthy = fabric_inputs.at_its_size(healthy, typed, run)
    with opening:
        outlooks = fabric_results.long_run(healthy)
except InputError as error:
    opening.error(plain(error))
    st.stop()
run = run if begun.measured else None
today = outlooks[healthy.routing.current].healthy_slowdown

with opening:
    scenario = with_faults(healthy, begun.scenario.faults)
    if source == fabric_inputs.META:
        fabric_results.broken(scenario, today)
        st.info(plain(network.META_NOTE), icon=":material/info:")
        fabric_results.curve(healthy)
    else:
        example = source == fabric_inputs.CLUSTER and not begun.measured and not typed
        answer(
            "An example, not your cluster. " * example + network.outlook_sentence(healthy, outlooks)
        )
        known = fabric_inputs.from_the_run(begun, run)
        unknown = "" if source == fabric_inputs.FILE else "Logs do not describe a fabric. "
        assumed = plain(network.premises(healthy)) + fabric_inputs.changed(begun, healthy, typed)
        st.caption(f"{known}{badge('assumed')} {unknown}{assumed}")
        warnings(begun.notes)
        left, right = st.columns(2, gap="medium")
        with left:
            fabric_results.two_by_two(healthy, run)
        with right:
            fabric_results.curve(healthy)
pinned.fabric(healthy, scenario, outlooks, run, begun.notes)

if source != fabric_inputs.META:
    st.subheader("Fail a link or a switch")
    fabric_results.broken(scenario, today)
    st.subheader("Over time, as parts fail and are repaired")
    fabric_results.over_time(outlooks, begun)
    st.subheader("Optical circuit switching")
    fabric_results.optics(healthy, price)

st.download_button(
    "Save as a scenario file",
    config.dumps(scenario),
    "fabric.toml",
    icon=":material/download:",
    help="For this page, and for `trainledger network fabric.toml`.",
)
