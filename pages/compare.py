"""Compare: two runs, or two windows of one, side by side."""

import streamlit as st

from pages.widgets.common import context
from pages.widgets.common.downloads import download
from pages.widgets.common.layout import header, panel
from pages.widgets.common.naming import name_window
from pages.widgets.common.tables import records
from pages.widgets.common.text import answer, chart, missing, plain
from pages.widgets.run.sides import choose_sides
from trainledger.views.common.tables import to_csv
from trainledger.views.run import comparison
from trainledger.views.run.outcomes import has_no_step

bar = header("Compare")
runs = [run for run in context.analysis().runs if run.totals().wall_s and not has_no_step(run)]
if not runs:
    missing(
        "There is no run with timed steps to compare yet.",
        "Two runs, or two windows of one, are compared account by account. Import their jobs' "
        "output, with timestamps or with the scheduler's export:",
        "trainledger import /path/to/logs",
    )
price = context.price(bar)
a, b = choose_sides(runs)

answer(comparison.sentence(a, b))
for column, name, side in zip(st.columns(2), "AB", (a, b), strict=True):
    with column:
        name_window(side, name)
if None in (a.totals.goodput, b.totals.goodput):
    st.stop()
if caveats := comparison.caveats(a, b):
    st.warning(plain(" ".join(caveats)), icon=":material/warning:")
left, right = st.columns(2)
with left, panel("What changed goodput", stretch=True):
    chart(comparison.differences(a, b))
with right, panel("Key figures", stretch=True):
    records(comparison.key_figures(a, b, price))

with panel(
    "Account by account",
    "Shares are of the time that the logs cover, so the changes add up to zero. The last column "
    "prices each change over B’s accelerator-hours: what B spent on that account beyond what it "
    "would have at A’s share.",
):
    itemised = comparison.itemised(a, b, price)
    records(comparison.itemised_in_words(itemised))
    download("Download as CSV", to_csv(itemised), "comparison.csv", "text/csv")
