"""Draws the Strategies page's views. Each is worked out when it is opened, and then cached."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import streamlit as st

from pages.widgets.common import context
from pages.widgets.common.downloads import download
from pages.widgets.common.tables import table
from pages.widgets.common.text import badge, chart, plain, warnings
from pages.widgets.plan import choices
from pages.widgets.plan.scenario import BATCH_RATIO, OTHER_RUN
from trainledger.errors import InputError
from trainledger.units import duration, percent
from trainledger.views.strategies import figures, words
from trainledger.views.strategies import verdict as strategy_verdict
from trainledger.whatif.strategies import Scenario, comparison, history, sweeps, tuning
from trainledger.whatif.strategies.decision import Decision
from trainledger.whatif.strategies.timeline import timeline

T = TypeVar("T")
_MODES = {
    "requeue": "Cold requeue",
    "hot_spares": "Hot spares",
    "in_process": "In process",
    "blocking": "Blocking",
    "background": "Background",
    "memory": "In memory",
}


@st.cache_resource(max_entries=64, show_spinner=False)
def _box(key: str) -> list[Any]:
    return []


def cached_result(name: str, scenario: Scenario, work: Callable[[sweeps.Progress], T]) -> T:
    """Returns the result of `work`, which may report progress. Viewers share the results."""
    bar = st.empty()  # Always, or what follows would move on the next run, and a popover close.
    if not (box := _box(f"{name} {scenario!r}")):

        def report(done: int, total: int) -> None:
            bar.progress(min(done / total, 1.0), f"{name}: {done} of {total}")

        box.append(work(report))
        bar.empty()
    result: T = box[0]
    return result


def one_run(decision: Decision) -> None:
    """Shows the timeline of one simulated run."""
    comparison, scenario = decision.as_run, decision.fit.scenario
    frames = cached_result(
        "Timeline",
        scenario,
        lambda _: {each: timeline(scenario, each) for each in comparison.outcomes},
    )
    chart(figures.lanes(frames, scenario.islands.count))
    st.caption(
        "One simulated run, with the same failures in the same order. Random failures come by "
        "running time, so they drift later for a job that is often down. A thin stripe is a "
        "missing slice. Drag to zoom; another seed gives another run."
    )


def needs_size(_: Decision) -> None:
    """Stands in for a view that needs the job's size."""
    st.info("This depends on the run's size. Give its accelerators at the top of the page.")


def _warn_of_free_saves(scenario: Scenario) -> None:
    if not tuning.tuned(scenario).checkpoint.cost_s:
        warnings(
            [
                "Saves are taken as free, so at the best interval no work is ever lost and these "
                "figures are too high. Give Time to write under More inputs, Checkpoints."
            ]
        )


def scale(decision: Decision) -> None:
    """Shows the strategies across sizes."""
    scenario = decision.fit.scenario
    _warn_of_free_saves(scenario)
    sweep = cached_result("Sizes", scenario, lambda bar: sweeps.sweep_sizes(scenario, progress=bar))
    st.write(plain(words.crossovers(sweep)))
    for column, throughput in zip(st.columns(2), (False, True), strict=True):
        with column:
            chart(figures.scale(sweep, scenario.job.accelerators, throughput))
    st.caption(
        f"{badge('assumed')} Local faults grow with the size and the others do not; the wait and "
        f"the time to initialise grow {scenario.restart.growth:.0%} at each doubling; every "
        "strategy is tuned; failures are random. Whiskers hold the doubt in the fit and in a "
        "token’s value. Useful throughput is accelerators times useful goodput. Islands are left "
        "out where they cannot hold the model."
    )


def token_value(decision: Decision) -> None:
    """Shows the experiment that would settle a token's value, and the fields to measure it."""
    fit, chosen = decision.fit, st.query_params.get(OTHER_RUN)
    st.write(plain(strategy_verdict.experiment(decision)))
    others = dict(context.run_labels())
    if fit.run is None or len(others) < 2:
        st.caption("Import both runs’ logs, start from one of them, and choose the other here.")
        return
    del others[fit.run.id]
    with st.container(horizontal=True):
        st.selectbox(
            "Measure it from the loss curves of this run and",
            others,
            None,
            others.__getitem__,
            placeholder="the other run of the same model",
            width=480,
            **choices.binding(OTHER_RUN, chosen if chosen in others else None),
        )
        choices.text(
            BATCH_RATIO,
            "Batch ratio",
            st.query_params,
            placeholder="As logged",
            help="For logs that count no tokens: one island’s batch over the synchronous batch.",
            width=140,
        )


def island_counts(decision: Decision) -> None:
    """Shows each number of islands."""
    with st.spinner("Trying each number of islands…"):
        counts = comparison.by_island_count(decision.as_run.tuned)
    st.write(plain(words.count_sentence(counts)))
    table(words.COUNT_HEADER, words.count_rows(counts))
    st.caption(
        "More islands lose less to each fault, and more in quality. Those too small to hold the "
        "model are left out, and so are all others if a token’s value was measured or given. Set "
        "the number under More inputs, Islands."
    )


def finish_dates(decision: Decision) -> None:
    """Shows when the token budget is finished, and its cost."""
    job = decision.fit.scenario.job
    if not job.tokens:
        st.write("Type a token budget at the top of the page.")
        return
    today = datetime.now(UTC).date()
    begins = st.date_input("Start", today, key="begins", bind="query-params", width=200)
    try:
        table(words.FINISH_HEADER, words.finish_rows(decision, begins))
    except InputError as error:
        st.write(plain(f"Finish dates also need the speed. {error.on_page}"))
        return
    speed = (
        ""
        if job.tokens_per_accelerator_s
        else f" {badge('assumed')} 400 TFLOP/s an accelerator; Layout estimates it."
    )
    st.caption(
        "Each finishes at the loss that the budget gives synchronous training. Half of the "
        "simulated runs finish by P50 and nine in ten by P90, counting both luck and the doubt in "
        f"the fit. A script happens once; after it, failures are random.{speed}"
    )


def modes(decision: Decision) -> None:
    """Shows synchronous training under each restart and save mode."""
    scenario = decision.fit.scenario
    _warn_of_free_saves(scenario)
    tried = cached_result("Modes", scenario, lambda bar: sweeps.sweep_modes(scenario, progress=bar))
    table(
        ("Restart", "Saves", "Goodput", "95% interval", "ETT", "Best work between saves"),
        (
            (
                *(_MODES[mode] for mode in key),
                percent(outcome.goodput),
                words.goodput_interval(outcome, scenario),
                percent(outcome.ett),
                words.interval(outcome),
            )
            for key, outcome in tried.items()
        ),
    )
    supply = "always one" if scenario.spares.count is None else f"{scenario.spares.count:,}"
    st.caption(
        "Synchronous training, each row at its best interval rather than today's. "
        f"{badge('assumed')} Hot spares: {supply}, in after "
        f"{duration(scenario.restart.swap_s)}; an in-process restart has hot spares too, and "
        f"initialises in {duration(scenario.restart.in_process_s)}; a save that is not blocking "
        f"stages for {duration(scenario.checkpoint.stage_s)}."
    )


def sites(decision: Decision) -> None:
    """Shows the bandwidth that each strategy needs between sites."""
    comparison, scenario = decision.as_run, decision.fit.scenario
    if scenario.sites.count > 1 and scenario.job.parameters:
        st.write(f"Across {scenario.sites.count} sites, each needs this much to the others:")
    else:
        st.write(
            "To see the bandwidth needed, give the model's parameters, and the number of sites "
            "under More inputs."
        )
        if all(outcome.pace.hardware == 1 for outcome in comparison.outcomes.values()):
            return
    header = (
        "Strategy",
        "Bandwidth needed",
        "Step time with your link",
        "Waiting for slower parts",
    )
    table(header, words.bandwidth_rows(comparison))
    if islands := comparison.outcomes.get("islands"):
        st.caption(
            f"{percent(islands.pace.merged)} of the islands are in time for a merge. Synchronous "
            "and elastic steps all-reduce 16-bit gradients behind the backward pass."
        )


def flips(decision: Decision) -> None:
    """Shows the inputs that would change the verdict."""
    comparison = decision.judged
    nearest = cached_result(
        "Inputs", comparison.scenario, lambda bar: sweeps.flips(comparison, progress=bar)
    )
    st.write(plain(words.flip_sentence(comparison, nearest)))
    table(words.FLIP_HEADER, words.flip_rows(nearest))
    st.caption(
        "One input moves at a time, up to 16 times either way, and the nearest change comes first. "
        "The verdict is the simplest tuned strategy that no other leads by a point."
    )


@st.cache_resource(max_entries=8, show_spinner=False)
def _backtest(version: str, run_id: str) -> history.HistoryCheck:
    return history.backtest(context.analysis().run(run_id))


def backtest(decision: Decision) -> None:
    """Shows how well the run's first half predicts its second."""
    if (run := decision.fit.run) is None:
        st.write("A backtest needs a run. Import a trainer's logs, and start from that run.")
        return
    try:
        test = _backtest(context.version(), run.id)
    except InputError as error:
        st.write(plain(error))
        return
    st.write(plain(words.backtest_sentence(test)))
    chart(figures.backtest(test))
    st.caption("Simulated second halves; blue is the 90% range. Typed inputs play no part in this.")


def memo_button(decision: Decision) -> None:
    """Draws the button that works out and downloads the decision memo."""
    workspace = context.workspace()

    def written() -> bytes:
        from trainledger.reviews import memo
        from trainledger.whatif.levers import LeverEvaluator

        evaluator = LeverEvaluator(decision.fit, workspace.analysis() if decision.fit.run else None)
        return memo.render(decision, evaluator, sweeps.flips(decision.judged))

    download(
        "Decision memo",
        written,
        "memo.html",
        "text/html",
        type="primary",
        icon=":material/description:",
        help="One page: what to do in which order, what would flip it, and the experiment that "
        "would settle it. It takes some seconds to work out.",
    )
