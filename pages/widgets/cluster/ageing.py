"""Hazard by age and since repair, and the burn-in calculator."""

import streamlit as st

from pages.widgets.cluster.fleet import FleetScope
from pages.widgets.common import context
from pages.widgets.common.text import badge, chart, plain
from trainledger.models.ageing import LEVELS, Ageing, Since, burn_in, fit_ageing
from trainledger.models.failures import FailureFit
from trainledger.models.rates import accelerators_of
from trainledger.models.spells import ACCELERATORS_PER_SERVER
from trainledger.units import HOUR, money
from trainledger.views.cluster.failures import ageing_figure, ageing_sentence
from trainledger.views.common.estimates import ranged, whole_percent

_LACKING: dict[Since, str] = {
    "installation": "Unknown: this needs eight faults, and an inventory with the columns `node` "
    "and `installed` (a date).",
    "repair": "Unknown: this needs eight faults on servers that had failed before.",
}


def show(scope: FleetScope, fit: FailureFit) -> None:
    """Shows the fault rate by age and since repair, and the burn-in calculator if either fits."""
    fleet, fitted = scope.fleet(), {}
    ages = scope.remember(
        "ages", lambda: [fit_ageing(fleet, since) if fleet else None for since in _LACKING]
    )
    for column, since, ageing in zip(st.columns(2), _LACKING, ages, strict=True):
        with column:
            st.subheader(f"Since {since}")
            if ageing is None:
                st.write(_LACKING[since])
                continue
            st.write(plain(ageing_sentence(ageing)))
            chart(ageing_figure(ageing), key=since)
            if ageing.early_ratio:
                fitted[since] = ageing
    if fitted:
        st.caption(
            "A falling curve can also mean that a few bad servers keep coming back. A burn-in "
            "catches those as well, provided that it provokes their fault."
        )
        _burn_in(fitted, fit)


def _burn_in(fitted: dict[Since, Ageing], fit: FailureFit) -> None:
    st.subheader("Would a burn-in pay?")
    result, first, second = st.container(), st.columns(3), st.columns(3)
    since = first[0].selectbox("After", fitted, key="after", bind="query-params")
    hours = first[1].number_input("Hours of burn-in", 1, 720, 24, key="hours", bind="query-params")
    level = first[2].selectbox(
        "Coverage",
        LEVELS,
        1,
        key="level",
        bind="query-params",
        help="Silicon provokes GPU, CPU and ECC faults. Board adds NVLink, PCIe, NICs, memory and "
        "disks. Rack adds power, cooling and cables. Cluster provokes every fault. Your early "
        "faults are sorted into these by the words of their cause.",
    )
    stress = second[0].number_input(
        "Hours of service that one hour of stress equals",
        0.1,
        100.0,
        1.0,
        1.0,
        key="stress",
        bind="query-params",
    )
    size = second[1].number_input(
        "Accelerators that a fault stops",
        1,
        None,
        accelerators_of(fit) or 1024,
        key="stops",
        bind="query-params",
    )
    minutes = second[2].number_input(
        "Minutes that they lose", 1, 10_000, 30, key="minutes", bind="query-params"
    )
    coverage, price = fitted[since].coverage(level), context.price()
    found = burn_in(
        fitted[since],
        length_s=hours * HOUR,
        coverage=coverage,
        stress=stress,
        accelerators_per_server=ACCELERATORS_PER_SERVER,
        hours_per_fault=size * minutes / 60,
    )
    if found:
        saved, cost = found.saved_hours, found.cost_hours
        verdict = (
            "It pays"
            if saved.low > cost
            else "It does not pay"
            if saved.high < cost
            else "Too close to call"
        )
        result.write(
            f"**{verdict}.** "
            + plain(
                f"For every 100 servers it removes {ranged(found.removed)} faults, saving "
                f"{ranged(saved.times(price), money)}, and costs {money(cost * price)} in idle "
                f"accelerators. It would provoke {whole_percent(coverage)} of early faults."
            )
        )
        st.caption(
            f"{badge('assumed')} These six inputs, and 8 accelerators a server. "
            f"{badge('measured')} The faults beyond the mature rate, up to an age of 30 days."
        )
