"""The What to fix page's assumptions and costs."""

from typing import Any

import streamlit as st

from pages.widgets import context
from pages.widgets.fields import folded
from pages.widgets.strategy_start import sized_fit
from trainledger.books import Run
from trainledger.whatif.levers import Assumptions, Bench
from trainledger.whatif.levers.lever import LEVERS


@st.cache_resource(max_entries=16, show_spinner=False)
def _bench(
    version: str, run_id: str, size: int | None, local: bool, corruption: bool, **given: Any
) -> Bench:
    analysis = context.analysis()
    return Bench(
        analysis.run(run_id),
        analysis,
        Assumptions(**given),
        fitted=sized_fit(run_id, size),
        unknown_is_local=local,
        assume_corruption=corruption,
    )


def _number(place: Any, label: str, key: str, value: float, most: float, least: float = 0) -> float:
    number = place.number_input(
        label, float(least), float(most), float(value), 1.0, "%g", key=key, bind="query-params"
    )
    return float(number)


def bench(run: Run, size: int | None) -> Bench:
    """Draws the inputs, and returns the run's levers under them."""
    if (box := folded("Change the assumptions and costs")) is None:
        return _bench(context.version(), run.id, size, False, False)
    usual, (effects, costs) = Assumptions(), box.tabs(["Effects", "Costs"])
    first, second, third = effects.columns(3)
    given = {
        "hang_timeout_s": _number(
            first, "Hang timeout (s)", "timeout", usual.hang_timeout_s, 1e5, 1
        ),
        "catch": _number(second, "Faults that a test catches (%)", "catch", 100 * usual.catch, 100)
        / 100,
        "preflight_s": _number(
            third, "Pre-flight checks take (s)", "checks", usual.preflight_s, 1e5
        ),
    }
    local = effects.toggle(
        "Failures of unknown cause are local",
        key="local",
        bind="query-params",
        help="Otherwise spares, elastic training and islands do nothing for them.",
    )
    corruption = effects.toggle(
        "Assume silent corruption at Llama 3's rate",
        key="corruption",
        bind="query-params",
        help="6 in 54 days on 16,384 GPUs, each found after 6 hours, where the logs show none.",
    )
    costs.caption("Days of engineering for each lever. These are guesses: type your own.")
    columns = costs.columns(5)
    days = {
        key: _number(columns[place % 5], title, f"days.{key}", guess, 1e5)
        for place, (key, (_, title, guess)) in enumerate(LEVERS.items())
    }
    rate = _number(columns[-1], "A day costs ($)", "day_rate", usual.day_rate, 1e6)
    return _bench(
        context.version(), run.id, size, local, corruption, days=days, day_rate=rate, **given
    )
