"""The Strategies page's views. Each is worked out when it is opened, and then remembered."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any, TypeVar

import streamlit as st

from pages.widgets import context
from pages.widgets.tables import table
from pages.widgets.text import badge, chart, plain, warnings
from trainledger import config
from trainledger.books import Run
from trainledger.errors import InputError
from trainledger.units import DAY, duration, money, percent
from trainledger.views import strategies as figures
from trainledger.views import strategy_words as words
from trainledger.whatif.strategies import Comparison, Scenario, finish, history, sweeps
from trainledger.whatif.strategies.formulas import checkpoint_interval, expected_goodput
from trainledger.whatif.strategies.outcome import budget_work_s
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


def remembered(name: str, scenario: Scenario, work: Callable[[sweeps.Progress], T]) -> T:
    """The result of `work`, which may report its progress, shared by all who ask for the same."""
    bar = st.empty()  # Always, or what follows would move on the next run, and a popover close.
    if not (box := _box(f"{name} {scenario!r}")):

        def report(done: int, total: int) -> None:
            bar.progress(min(done / total, 1.0), f"{name}: {done} of {total}")

        box.append(work(report))
        bar.empty()
    result: T = box[0]
    return result


def one_run(found: Comparison) -> None:
    scenario = found.scenario
    frames = remembered(
        "Timeline", scenario, lambda _: {each: timeline(scenario, each) for each in found.outcomes}
    )
    chart(figures.lanes(frames, scenario.islands.count))
    st.caption(
        "One simulated run, with the same failures in the same order. Random failures come by "
        "running time, so they drift later for a job that is often down. A thin stripe is a "
        "missing slice. Drag to zoom; another seed gives another run."
    )


def unsized(_: Comparison) -> None:
    st.info("This depends on the run's size. Give its accelerators at the top of the page.")


def _free_saves(scenario: Scenario) -> None:
    if not scenario.checkpoint.cost_s:
        warnings(
            [
                "Saves are taken as free, so at the best interval no work is ever lost and these "
                "figures are too high. Give Time to write under Change the inputs, Checkpoints."
            ]
        )


def scale(found: Comparison) -> None:
    scenario = found.scenario
    _free_saves(scenario)
    sweep = remembered("Sizes", scenario, lambda bar: sweeps.sweep_sizes(scenario, progress=bar))
    st.write(plain(words.crossovers(sweep)))
    for column, throughput in zip(st.columns(2), (False, True), strict=True):
        with column:
            chart(figures.scale(sweep, scenario.job.accelerators, throughput))
    st.caption(
        f"{badge('assumed')} Local faults grow with the size and the others do not; the wait and "
        f"the time to initialise grow {scenario.restart.growth:.0%} at each doubling; every "
        "strategy saves at its best interval; failures are random. Useful throughput is "
        "accelerators times paced goodput. Islands are left out where they cannot hold the model."
    )


def finishing(found: Comparison) -> None:
    job, (first, second, third) = found.scenario.job, st.columns(3)
    tokens = first.number_input(
        "Token budget (trillions)",
        1e-6,
        1e6,
        min(max((job.tokens or 2e12) / 1e12, 1e-6), 1e6),
        format="%g",
        key="tokens",
        bind="query-params",
    )
    guess = job.tokens_per_accelerator_s or 400e12 / 6 / (job.parameters or 70e9)
    rate = second.number_input(
        f"Tokens a second per accelerator {badge('assumed')}",
        1e-3,
        1e9,
        min(max(float(f"{guess:.3g}"), 1e-3), 1e9),
        format="%g",
        key="rate",
        bind="query-params",
        help="At the healthy pace. By default 400 TFLOP/s on the scenario's model, or one of 70B.",
    )
    begins = third.date_input("Start", datetime.now(UTC).date(), key="begins", bind="query-params")
    scenario = found.scenario.changed(
        {"job.tokens": tokens * 1e12, "job.tokens_per_accelerator_s": rate}
    )
    rows = []
    for strategy, outcome in found.outcomes.items():
        end = finish(scenario, outcome, budget_work_s(scenario) or 0)
        ends = _ending(begins, end.p50_s, end.p50_cost), _ending(begins, end.p90_s, end.p90_cost)
        rows.append((words.name(strategy, scenario), *ends[0], *ends[1]))
    table(("Strategy", "P50 finish", "P50 cost", "P90 finish", "P90 cost"), rows)
    st.caption(
        "Half of the simulated runs finish by P50 and nine in ten by P90, counting both luck and "
        "the doubt in the fit. Cost includes spare servers."
    )


def _ending(begins: date, seconds: float, cost: float) -> tuple[str, str]:
    if seconds > 36_500 * DAY:
        return "not in a century", ""
    return f"{begins + timedelta(seconds=seconds)} ({duration(seconds)})", money(
        float(f"{cost:.3g}")
    )


def modes(found: Comparison) -> None:
    scenario = found.scenario
    _free_saves(scenario)
    tried = remembered("Modes", scenario, lambda bar: sweeps.sweep_modes(scenario, progress=bar))
    table(
        ("Restart", "Saves", "Goodput", "95% interval", "ETT", "Best work between saves"),
        (
            (
                *(_MODES[mode] for mode in key),
                percent(outcome.goodput),
                words.doubt(outcome, scenario),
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


def best_interval(scenario: Scenario) -> str | None:
    """Where another checkpoint interval would do better, a sentence that says so."""
    checkpoint = scenario.checkpoint
    if checkpoint.interval_s == "best" or not checkpoint.cost_s or scenario.events is not None:
        return None
    best = scenario.changed({"checkpoint.interval_s": "best"})
    gain = expected_goodput(best) - expected_goodput(scenario)
    every = max(checkpoint_interval(best), scenario.job.step_s)
    return (
        f"Synchronous training does best with a save after every {duration(every)} of work, "
        f"which adds {100 * max(gain, 0):.1f} points."
    )


def sites(found: Comparison) -> None:
    scenario = found.scenario
    if scenario.sites.count > 1 and scenario.job.parameters:
        st.write(f"Across {scenario.sites.count} sites, each needs this much to the others:")
    else:
        st.write(
            "To see the bandwidth needed, give the number of sites and the model's parameters "
            "under Change the inputs."
        )
        if all(outcome.pace.hardware == 1 for outcome in found.outcomes.values()):
            return
    header = (
        "Strategy",
        "Bandwidth needed",
        "Step time with your link",
        "Waiting for slower parts",
    )
    table(header, words.bandwidth_rows(found))
    if islands := found.outcomes.get("islands"):
        st.caption(
            f"{percent(islands.pace.merged)} of the islands are in time for a merge. Synchronous "
            "and elastic steps all-reduce 16-bit gradients behind the backward pass."
        )


def flips(found: Comparison) -> None:
    nearest = remembered("Inputs", found.scenario, lambda bar: sweeps.flips(found, progress=bar))
    st.write(plain(words.flip_sentence(found, nearest)))
    table(words.FLIP_HEADER, words.flip_rows(nearest))
    st.caption(
        "One input moves at a time, up to 16 times either way, and the nearest change comes first. "
        "The verdict is the simplest strategy that no other leads by a point."
    )


@st.cache_resource(max_entries=8, show_spinner=False)
def _backtest(version: str, run_id: str) -> history.Backtest:
    return history.backtest(context.analysis().run(run_id))


def backtest(run: Run | None) -> None:
    if run is None:
        st.write("A backtest needs a run. Import a trainer's logs on the Runs page.")
        return
    try:
        test = _backtest(context.version(), run.id)
    except InputError as error:
        st.write(plain(error))
        return
    st.write(plain(words.backtest_sentence(test)))
    chart(figures.backtest(test))
    st.caption("Simulated second halves; blue is the 90% range. Typed inputs play no part in this.")


def download(scenario: Scenario) -> None:
    st.download_button(
        "Save as a scenario file",
        lambda: config.dumps(scenario),
        "scenario.toml",
        icon=":material/download:",
        help="For this page, and for `trainledger simulate scenario.toml`.",
    )
