"""Run: one run's goodput and cost, and where the rest of its time went."""

import streamlit as st

from pages.widgets.common import context
from pages.widgets.common.downloads import download
from pages.widgets.common.layout import header, panel
from pages.widgets.common.tables import records
from pages.widgets.common.text import answer, chart, plain
from pages.widgets.common.window import select_window
from pages.widgets.run import ledger, links
from trainledger.views.common.tables import to_csv
from trainledger.views.run import accounts
from trainledger.views.run.headline import headline
from trainledger.views.run.progress import progress
from trainledger.views.run.window import Window

bar = header("Run")
run = context.select_run(place=bar)
window = Window(run, *select_window(run, bar))
price = context.price(bar)
sources = context.analysis().sources_by_id
entries, totals = window.entries, window.totals

answer(headline(window.cut, totals, price))
ledger.facts(window)
ledger.final_error(window.cut)
ledger.figures(window, price)
links.show_offers(run)

if entries.height:
    left, right = st.columns([4, 5])
    hatched = "Shares of wall time. Hatched parts are inferred or assumed."
    with left, panel("Where the time went", hatched, stretch=True):
        chart(accounts.account_bars(entries))
    if run.steps["time"].count():
        with right, panel("Step against wall time", stretch=True):
            chart(progress(run, window.since, window.until))

    with panel("Timeline"):
        ledger.timeline_with_evidence(run, window.start or 0.0, window.end or 0.0)

    if totals.seconds["restart_overhead"]:
        with panel("Restart phases"):
            st.write(plain(accounts.phase_sentence(window)))
            chart(accounts.phase_bars(entries))
            st.page_link("pages/incidents.py", label="See each incident", icon=":material/report:")

    if run.lanes:
        with panel("Islands"):
            records(accounts.island_table(window))

    with panel("The ledger"):
        records(accounts.account_table(totals, price))
        if held := accounts.held_sentence(totals, price):
            st.caption(plain(held))
        download(
            "Download every entry as CSV",
            lambda: to_csv(accounts.entry_export(run, entries, sources, price)),
            f"ledger-{run.id}.csv",
            "text/csv",
        )

listed = st.expander("Attempts and their files", not entries.height, key="files", on_change="rerun")
if listed.open:
    with listed:
        ledger.attempts(window, sources)
links.show_links(run)
