"""Levers ranked by the hours and money that they would have saved on the selected run."""

import streamlit as st

from pages.widgets import context, lever_inputs, pinned
from pages.widgets.naming import name_run
from pages.widgets.strategy_start import missing_size
from pages.widgets.tables import records
from pages.widgets.text import answer, badge, chart, missing, plain, trust_badge, warnings
from trainledger.units import percent
from trainledger.views import lever_words as words
from trainledger.views import strategies as figures

st.title("What to fix")
run, price = context.select_run(), context.price()
name_run(run)
if not run.entries.height or not run.failures:
    missing(
        "This run has no failure to learn from."
        if run.entries.height
        else "This run has no clock.",
        "Levers are simulated on a run's own failures and restart times. Add the logs of its other "
        "jobs and the scheduler's export, or try a preset on the Strategies page.",
        "trainledger import /path/to/logs",
    )

size = missing_size(run)
opening = st.container()
bench = lever_inputs.bench(run, size)
ranked = bench.ranked(price)
today = bench.outcome()
with opening:
    sentence, picture = bench.fitted.hedge + words.headline(ranked), figures.savings(ranked)
    answer(sentence)
    st.caption(
        f"{trust_badge(run.trust.level)} The run's ETT, the share of time "
        f"not lost to restarts and redone work, is {percent(run.totals().ett)}. "
        f"{badge('inferred')} Simulated runs with the same rates average {percent(today.ett)}, and "
        f"each lever is tried alone against that. {badge('assumed')} Costs, and the fabric behind "
        "hatched bars, which therefore come last."
    )
    warnings([*words.unknown_causes(bench.scenario), *bench.fitted.notes])
    chart(picture)
    records([words.row(saving) for saving in ranked])

pinned.levers(run, bench, ranked, price)

left, right = st.columns(2, gap="large")
with left:
    st.subheader("Combine levers")
    keys = {saving.levers[0].title: saving.levers[0].key for saving in ranked}
    chosen = st.multiselect("Levers", list(keys), key="levers", bind="query-params")
    if len(chosen) > 1:
        st.write(plain(words.together(bench.saving(map(keys.__getitem__, chosen), price), ranked)))
    else:
        st.caption("Choose two or more. They overlap, so they are simulated together.")
with right:
    st.subheader("Reach a target")
    target = st.number_input(
        "Target ETT (%)", 1.0, 100.0, None, 0.5, "%g", key="target", bind="query-params"
    )
    if target:
        with st.spinner("Trying sets of levers…"):
            found = bench.cheapest(target / 100, price)
        st.write(plain(words.cheapest(found, target / 100)))
    else:
        st.caption("Type one to find the cheapest set of levers that reaches it.")

st.subheader("What each lever takes for granted")
groups = {
    "Avoid": "Keep failures from happening",
    "Detect": "Notice them sooner",
    "Tolerate": "Lose less to each",
}
for tab, (group, meaning) in zip(st.tabs(list(groups)), groups.items(), strict=True):
    tab.caption(meaning)
    for lever in (lever for lever in bench.levers if lever.group == group):
        state = "" if lever.applies else " :gray-badge[does not apply]"
        tab.markdown(f"**{lever.title}**{state}  \n{plain(' '.join(lever.assumptions))}")
