"""Synchronous, elastic and island training on the same failures."""

from collections.abc import Callable

import streamlit as st

from pages.widgets import context, pinned, strategy_inputs, strategy_results, strategy_start
from pages.widgets.strategy_results import remembered
from pages.widgets.tables import table
from pages.widgets.text import answer, chart, plain, warnings
from trainledger.books import DEFAULT_PRICE
from trainledger.errors import InputError
from trainledger.views import strategies as figures
from trainledger.views import strategy_words as words
from trainledger.whatif.strategies.comparison import INTERACTIVE, Comparison, compare, other_reading

st.title("Strategies")
run, price = context.select_run(required=False), context.price()
begun = strategy_start.start(run)
if begun is None:
    answer("Upload a scenario to compare the strategies in it.")
    st.write("This command writes one with every field, to edit:")
    st.code("trainledger simulate --preset llama-3 --template > scenario.toml", language="bash")
    st.stop()

factor = strategy_start.size_factor(begun)
opening = st.container()
typed = strategy_inputs.typed_over(begun)
if "job.accelerators" in typed and not begun.sized:
    remedy = "give the accelerators that this run had, above" if run else "import the jobs’ sizes"
    opening.error(f"To try another size, first {remedy}.")
    st.stop()
if factor > 1:
    typed.setdefault("job.accelerators", str(factor * begun.scenario.job.accelerators))
try:
    scenario = strategy_inputs.laid_over(begun, typed)
    if price != DEFAULT_PRICE:
        scenario = scenario.changed({"job.price": price})
    with opening:
        found = remembered("Strategies", scenario, lambda _: compare(scenario, INTERACTIVE))
except InputError as error:
    opening.error(plain(error))
    st.stop()

books = {words.name(name, scenario): each.totals for name, each in found.outcomes.items()}
resized = scenario.job.accelerators != begun.scenario.job.accelerators
if begun.run:
    books = {begun.label + " at its own size" * resized: begun.run.totals(begun.since)} | books
other = remembered("Unknown", scenario, lambda _: other_reading(scenario, INTERACTIVE))
size = f"{scenario.job.accelerators:,} accelerators" if begun.sized else f"{factor}× the size"
sentence = (
    begun.example
    + begun.hedge
    + f"At {size}: " * resized
    + words.verdict(found, other, priced=begun.sized)
)
picture = figures.accounts(books)
with opening:
    answer(sentence)
    st.caption(strategy_inputs.premises(begun, scenario, typed))
    refusals = [
        f"Left out: {name}, as {why.split(': ', 1)[-1]}" for name, why in found.refused.items()
    ]
    warnings([*(() if begun.example else begun.notes), *refusals])
    chart(picture)
    table(words.HEADER, words.rows(found))
    said = [strategy_results.best_interval(scenario), words.break_even(found)]
    if begun.since is not None and not typed:
        said.append(words.replay_gap(found, books[begun.label]))
    if other:
        said.append(words.both_ways(found, other))
    st.markdown("\n".join(f"- {plain(each)}" for each in said if each))
    if begun.example:
        hint = "" if run else " Import a trainer's logs on the Runs page to start from your run."
        st.caption(plain(" ".join(begun.notes) + hint))

pinned.strategies(found, sentence, picture, begun, [*said, *begun.notes])

VIEWS: dict[str, Callable[[Comparison], None]] = {
    "Timeline": strategy_results.one_run,
    "Accounts": lambda _: table(("Account", *books), words.account_rows(books)),
    "Scale": strategy_results.scale if begun.sized else strategy_results.unsized,
    "Finish dates": strategy_results.finishing if begun.sized else strategy_results.unsized,
    "Restarts and saves": strategy_results.modes,
    "Sites": strategy_results.sites,
    "What flips it": strategy_results.flips,
    "Backtest": lambda _: strategy_results.backtest(run),
}
view = st.segmented_control(
    "View",
    list(VIEWS),
    default="Timeline",
    required=True,
    key="view",
    bind="query-params",
    label_visibility="collapsed",
)
VIEWS[view](found)
strategy_results.download(scenario)
st.caption(
    "**Synchronous** training stops as a whole and goes back to its checkpoint. **Elastic** "
    "training drops the failed slice, goes on, and takes it back. **Islands** train alone and "
    "merge, so a fault stalls one, which rejoins from its peers. Software errors, NaNs, storage "
    "and time limits stop all three. **Paced goodput** is the share of time in steps that are "
    "kept, less any slowness. **ETT** is the share not lost to restarts and redone work."
)
