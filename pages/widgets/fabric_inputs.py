"""The Fabric page's inputs: where the scenario starts, and the fields typed over it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import streamlit as st

from pages.widgets import context
from pages.widgets.fields import draw, folded, in_rows, put
from pages.widgets.naming import doubt
from pages.widgets.strategy_start import fit_of
from pages.widgets.text import Basis, plain, trust_badge
from trainledger import config
from trainledger.books import Run
from trainledger.units import percent
from trainledger.whatif.fabric import runs
from trainledger.whatif.fabric.quadrants import goodput_at
from trainledger.whatif.fabric.runs import Start
from trainledger.whatif.fabric.scenario import NAMES, TRANSPORTS, Scenario, one_leaf

CLUSTER, META, FILE = "Cluster", "Meta's example", "Scenario file"
Kind = type[int] | type[float] | Mapping[Any, str]
Field = tuple[str, str, Kind, str | None]
"""Its dotted name, label, type or choices, and explanation."""

_NO_RUN = (
    "This is an example cluster. To start from your run's size, step time and network incidents, "
    "drop its trainer's logs on the Runs page, or use: trainledger import /path/to/logs"
)
_COLLECTIVES = ("ring", "tree", "halving_doubling", "all_to_all", "send")
GROUPS: dict[str, Sequence[Field]] = {
    "Fabric": (
        ("fabric.accelerators", "Accelerators", int, "Up to 131,072, each with one NIC."),
        ("fabric.per_host", "Per host", int, None),
        ("fabric.tiers", "Tiers", {2: "Two", 3: "Three"}, "Leaves, spines, and a core."),
        ("fabric.rails", "Leaves", {True: "Rail-optimised", False: "Plain"},
         "A rail's leaf serves the same NIC of many hosts."),
        ("fabric.dual_tor", "Top of rack", {False: "Single", True: "Dual"},
         "Dual gives each NIC two half-speed ports, on two leaves."),
        ("fabric.nic_gbps", "NIC Gb/s", float, None),
        ("fabric.uplink_gbps", "Uplink Gb/s", float, None),
        ("fabric.oversubscription", "Oversubscription", float,
         "A leaf's bandwidth down over its bandwidth up."),
        ("fabric.nics_per_leaf", "NICs per leaf", int, None),
        ("fabric.switch_ports", "Switch ports", int, None),
    ),
    "Job": (
        ("job.collective", "Collective", {name: NAMES[name] for name in _COLLECTIVES}, None),
        ("job.placement", "Placement", {"scattered": "Scattered", "packed": "Packed"},
         "Hosts at random, or in rank order."),
        ("job.tensor", "Tensor ranks", int, None),
        ("job.pipeline", "Pipeline stages", int, None),
        ("job.group", "Group size", int, "Ranks in one collective, such as an expert group."),
        ("job.message_gb", "Message GB", float, "The buffer on one rank."),
        ("job.step_s", "Step (s)", float, "On the healthy fabric, with today's transport."),
        ("job.exposed_share", "Exposed share", float,
         "The part of a step, 0 to 1, spent waiting for this traffic. Take it from a profile."),
        ("job.goodput", "Goodput today", float, "From 0 to 1."),
        ("job.interruption_s", "Cost of a stop (s)", float, "Lost work and restart."),
    ),
    "Transport and faults": (
        ("routing.current", "Today", {name: NAMES[name] for name in TRANSPORTS}, None),
        ("routing.queue_pairs", "Queue pairs", int, "Per flow, for E-ECMP."),
        ("routing.reroute_s", "RoCE reroute (s)", float, "Until traffic avoids a dead path."),
        ("routing.spray_reroute_s", "Spray reroute (s)", float, None),
        ("routing.timeout_s", "Timeout (s)", float,
         "The silence that ends the job: the collective's timeout, or the NIC's retries."),
        ("rates.interruptions_per_day", "Stops a day", float,
         "Network interruptions that you see. The two fault rates are scaled to match."),
        ("rates.link_per_month", "Link faults a month", float, "Per link. From Alibaba HPN."),
        ("rates.switch_per_month", "Switch faults a month", float, "Per switch. From Alibaba HPN."),
        ("rates.flaps_per_month", "Flaps a month", float, "Per link."),
        ("rates.repair_s", "Repair (s)", float, None),
    ),
    "Optical": (
        ("optical.protected", "Leaves per group", int, "That share a set of spares."),
        ("optical.spares", "Spares per group", int, None),
        ("optical.retrain_s", "Retraining (s)", float, "For links to come up on the spare."),
        ("optical.lanes", "Lanes", int, "The circuits into which an accelerator can be split."),
        ("optical.cubes", "Cubes", int, "In the machine that is rewired."),
        ("optical.hosts_per_cube", "Hosts per cube", int, None),
        ("optical.host_availability", "Host availability", float, "From 0 to 1."),
    ),
}  # fmt: skip
PRICED = {
    "switch_port": "Switch port",
    "transceiver": "Transceiver",
    "nic_port": "Second NIC",
    "optical_port": "Optical switch port",
    "protection_port": "Protection switch port",
}


def start(run: Run | None) -> tuple[str, Start | None]:
    """Draws the choice of starting point. There is none while a file is awaited."""
    source = st.segmented_control(
        "Start from",
        (CLUSTER, META, FILE),
        default=CLUSTER,
        required=True,
        key="from",
        bind="query-params",
        on_change=_forget_faults,
        label_visibility="collapsed",
    )
    if source == META:
        return META, Start(one_leaf(flows=4, uplinks=4, failed=1), {})
    if source == FILE:
        upload = st.file_uploader("A scenario, as for `trainledger network`", max_upload_size=1)
        if upload is None:
            return FILE, None
        return FILE, Start(config.loads(Scenario, upload.getvalue(), upload.name), {})
    return CLUSTER, runs.of_run(run) if run else Start(Scenario(), {}, (_NO_RUN,))


def _forget_faults() -> None:
    st.query_params.pop("faults", None)


def typed_over(begun: Start) -> dict[str, Any]:
    """Draws every input, empty while it keeps its starting value; returns the tables typed."""
    typed: dict[str, Any] = {}
    if (box := folded("Describe your cluster")) is None:
        return typed
    box.caption("An empty field keeps the grey value.")
    *tabs, prices = box.tabs([*GROUPS, "Prices"])
    for tab, fields in zip(tabs, GROUPS.values(), strict=True):
        with tab:
            for field in in_rows(fields):
                _draw(field, begun, typed)
    prices.caption(f"Electrical parts are priced at {begun.scenario.prices.gbps:g} Gb/s.")
    for item, label in PRICED.items():
        usd, watts, source = prices.columns([2, 2, 3], vertical_alignment="bottom")
        with usd:
            _draw((f"prices.{item}.usd", f"{label} ($)", float, None), begun, typed)
        with watts:
            _draw((f"prices.{item}.watts", f"{label} (W)", float, None), begun, typed)
        if item in typed.get("prices", {}):
            typed["prices"][item]["source"] = "Typed"
        else:
            source.caption(plain(getattr(begun.scenario.prices, item).source))
    return typed


def laid_over(begun: Start, typed: Mapping[str, Any]) -> Scenario:
    """The scenario without faults. Raises `InputError`, naming the field, if it is impossible."""
    scenario = config.build(Scenario, typed, replace(begun.scenario, faults=()))
    seen, rates = scenario.rates.interruptions_per_day, typed.get("rates", {})
    if seen is None or "interruptions_per_day" in rates:
        return scenario
    # What was seen grows with the cluster, and gives way to rates that are typed.
    grown = min(seen * scenario.fabric.accelerators / begun.scenario.fabric.accelerators, 1e4)
    replaced = "link_per_month" in rates or "switch_per_month" in rates
    kept = replace(scenario.rates, interruptions_per_day=None if replaced else grown)
    return replace(scenario, rates=kept)


def at_its_size(scenario: Scenario, typed: Mapping[str, Any], run: Run) -> Scenario:
    """A larger job fails more often, so the run's goodput holds only at the run's size."""
    size = scenario.fabric.accelerators
    if size == run.accelerators or "goodput" in typed.get("job", {}):
        return scenario
    if not (fitted := fit_of(context.version(), run.id)).sized:
        return scenario
    goodput = goodput_at(size, scenario.job.goodput, fitted.scenario)
    return replace(scenario, job=replace(scenario.job, goodput=goodput))


def changed(begun: Start, scenario: Scenario, typed: Mapping[str, Any]) -> str:
    """Markdown that says what overrides the starting point, since the fields are folded away."""
    labels = [
        label
        for fields in GROUPS.values()
        for name, label, _, _ in fields
        if name.partition(".")[2] in typed.get(name.partition(".")[0], {})
    ] + ["Prices"] * ("prices" in typed)
    said = f" Typed under Describe your cluster: {', '.join(labels)}." if labels else ""
    if scenario.job.goodput != begun.scenario.job.goodput and "Goodput today" not in labels:
        said += (
            f" At this size the run's failures leave a goodput of {percent(scenario.job.goodput)}."
        )
    return plain(said)


def from_the_run(begun: Start, run: Run | None) -> str:
    """Markdown that lists what the logs gave, and that the rest is assumed."""
    labels = {name: label for fields in GROUPS.values() for name, label, _, _ in fields}
    given = "; ".join(
        f"{labels[name].removesuffix(' (s)').lower()}: {value}"
        for name, value in begun.measured.items()
    )
    if not (given and run):
        return ""
    basis = trust_badge(run.trust.level)
    origin = run.name if run.from_logs else f"the scheduler's rows of {run.name}"
    return f"{basis} From {plain(origin)}: {plain(given)}.{doubt(run)}  \n"


def _draw(field: Field, begun: Start, typed: dict[str, Any]) -> None:
    name, label, kind, explanation = field
    held = reduce(getattr, name.split("."), begun.scenario)
    if isinstance(kind, Mapping):
        shown = kind.get(held, "Automatic")
    else:
        unset = "Published rates" if name.startswith("rates.") else "Automatic"
        shown = unset if held is None else f"{held:g}"
    explanation = f"{explanation or ''} In a file: `{name}`."
    basis: Basis = "measured" if name in begun.measured else "assumed"
    put(typed, name, draw(name, label, kind, shown, explanation, basis))
