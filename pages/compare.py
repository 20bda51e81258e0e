"""Compare: two runs, or two windows of one, side by side."""

import streamlit as st

from pages.widgets import context
from pages.widgets.sides import choose_side
from pages.widgets.tables import records
from pages.widgets.text import answer, chart, missing, plain, warnings
from trainledger.views import comparison
from trainledger.views.tables import to_csv

st.title("Compare")
found = context.analysis()
runs = sorted((run for run in found.runs if run.entries.height), key=lambda run: -(run.end or 0.0))
if not runs:
    missing(
        "There is no run with a clock to compare yet.",
        "Two runs, or two windows of one, are compared account by account. Import their jobs' "
        "output, with time stamps or with the scheduler's export:",
        "trainledger import /path/to/logs",
    )
price = context.price()

opening = st.container()
left, right = st.columns(2, gap="large")
with left:
    a = choose_side(
        "A", runs, runs[min(1, len(runs) - 1)], "Whole run" if runs[1:] else "First half"
    )
with right:
    b = choose_side("B", runs, runs[0], "Whole run" if runs[1:] else "Second half")
if blind := [name for name, side in (("A", a), ("B", b)) if side.totals.goodput is None]:
    with opening:
        answer(f"The logs cover none of {' or '.join(blind)}. Choose another window.")
    st.stop()

with opening:
    answer(comparison.sentence(a, b))
    for name, side in (("A", a), ("B", b)):
        st.caption(
            f"**{name}** {':violet-badge[synthetic] ' * side.run.synthetic}{plain(side.about)}"
        )
    warnings(comparison.caveats(a, b))
    left, right = st.columns(2, gap="large")
    with left:
        chart(comparison.differences(a, b))
    with right:
        records(comparison.key_figures(a, b, price))

st.subheader("Account by account")
itemised = comparison.itemised(a, b, price)
records(comparison.itemised_in_words(itemised))
st.caption(
    "Shares are of the time that the logs cover, so the changes add up to zero. The last column "
    "prices each change over B’s accelerator-hours: what B spent on that account beyond what it "
    "would have at A’s share."
)
st.download_button(
    "Download as CSV", to_csv(itemised), "comparison.csv", "text/csv", icon=":material/download:"
)
