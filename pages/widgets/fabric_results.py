"""The Fabric page's sections. Each caches its own part of the model."""

from collections.abc import Mapping
from dataclasses import replace

import streamlit as st

from pages.widgets import context
from pages.widgets.fabric_faults import board
from pages.widgets.strategy_start import fit_of
from pages.widgets.tables import records
from pages.widgets.text import answer, badge, chart, plain
from trainledger.books import Run
from trainledger.errors import InputError
from trainledger.units import percent
from trainledger.views import network, transports
from trainledger.whatif import strategies
from trainledger.whatif.fabric import completion, designs, optical
from trainledger.whatif.fabric.islands import island_counts
from trainledger.whatif.fabric.outlook import Outlook, outlook
from trainledger.whatif.fabric.paths import PartitionedError
from trainledger.whatif.fabric.quadrants import Quadrants, quadrants
from trainledger.whatif.fabric.runs import Start
from trainledger.whatif.fabric.scenario import Scenario, Transport

Outlooks = Mapping[Transport, Outlook]

_cached = st.cache_resource(
    max_entries=16, show_spinner="Routing the flows…", hash_funcs={Scenario: repr}
)
long_run = _cached(outlook)
_evaluate = _cached(completion.evaluate)
_curve = _cached(completion.against_failed_links)
_circuits = _cached(optical.circuits)


@_cached
def _quadrants(scenario: Scenario, islands: int, run_key: tuple[str, str] | None) -> Quadrants:
    failures = fit_of(*run_key).scenario if run_key else strategies.Scenario()
    return quadrants(scenario, long_run(scenario), failures, islands)


def two_by_two(scenario: Scenario, run: Run | None) -> None:
    st.markdown(f"**Goodput paced against line rate** {badge('inferred')}")
    if not (counts := island_counts(scenario)):
        st.info("This job has too few hosts to divide into islands.")
        return
    if run and not fit_of(context.version(), run.id).sized:
        run = None  # Its failures cannot be scaled to this cluster.
    picture = st.container()
    usual = min(counts, key=lambda count: abs(count - 8))
    islands = st.selectbox(
        "Islands", counts, counts.index(usual), key="islands", bind="query-params", width=120
    )
    try:
        found = _quadrants(scenario, islands, (context.version(), run.id) if run else None)
    except InputError as error:
        picture.info(plain(f"Islands cannot be compared. {error.for_page()}"))
        return
    with picture:
        chart(transports.two_by_two(found.cells, scenario.routing.compared))
    origin = "this run's failures" if run else "Llama 3's failures, scaled to this size"
    st.caption(
        "The large figure is goodput times speed, where full speed is line rate: links that never "
        "congest. Other pages take today's healthy step as full speed. "
        f"Islands cut today's loss of {percent(1 - scenario.job.goodput)} in the proportion "
        f"simulated on {origin}; their fair rival, elastic training, reaches a goodput of "
        f"{percent(found.elastic_goodput)}. Strategies starts from a simulated goodput, so its "
        "figures differ a little."
    )


def curve(scenario: Scenario) -> None:
    st.markdown(f"**Completion time as links fail** {badge('inferred')}")
    chart(transports.against_failed_links(_curve(scenario), scenario.fabric.planes))
    st.caption(
        "RoCE (RDMA over Ethernet) keeps a flow on one path. Pinned paths are planned so as not "
        "to collide. ECMP hashes each flow to one path, and "
        f"E-ECMP each of its {scenario.routing.queue_pairs} queue pairs; their lines are means of "
        "sampled hashings, good to a few percent. "
        "Spraying spreads packets over all paths, evenly or away from full links."
    )


def broken(scenario: Scenario, today: float) -> None:
    """The drawing, and what its faults do."""
    try:
        results = _evaluate(scenario)
    except PartitionedError as error:
        st.error(plain(error), icon=":material/link_off:")
        board(scenario)
        return
    answer(network.verdict(scenario, results))
    board(scenario)
    records(network.completion_rows(scenario, results, today))
    if any(result.bounds for result in results.values()):
        st.caption(network.SLOW_NOTE)


def over_time(outlooks: Outlooks, begun: Start) -> None:
    records(network.outlook_rows(outlooks))
    seen = begun.measured.get("rates.interruptions_per_day")
    rates = (
        f"{badge('measured')} Fault rates start from this run's {seen}."
        if seen
        else f"{badge('assumed')} Fault rates start from Alibaba HPN's published ones or the "
        "scenario's own, not from incidents in a log."
    )
    st.caption(
        f"{rates} A dead host link or leaf stops the job under every transport, unless each NIC "
        "has two leaves. Other faults stop it only if rerouting outlasts the timeout."
    )


def optics(scenario: Scenario, price: float) -> None:
    scenario = replace(scenario, faults=())
    built, spares, circuits, rewiring = st.tabs(
        ["Designs", "Spare leaves", "Circuits", "Rewiring"], on_change="rerun", key="optics"
    )
    if built.open:
        with built:
            found = designs.designs(scenario, _circuits(scenario))
            payback = network.payback_sentence(scenario, found, price)
            st.write(plain(f"{network.designs_sentence(found)} {payback}"))
            records(network.design_rows(found))
            st.caption(
                f"{badge('assumed')} Prices and power are under Describe your cluster. Stops and "
                "availability count the fabric's own faults. Rewirable cubes are a torus without "
                "packet switches, as in TPU v4; their collectives are not modelled."
            )
    if spares.open:
        spares.write(plain(network.protection_sentence(scenario, optical.protection(scenario))))
        spares.caption(
            "Small optical switches between the servers and their top-of-rack (leaf) switches "
            "move a failed one's servers to a spare. The job lives only if the links are up again "
            "before its timeout."
        )
    if circuits.open:
        with circuits:
            st.write(plain(network.circuits_sentence(_circuits(scenario))))
            records(network.circuit_rows(_circuits(scenario)))
            st.caption(
                "Circuits are set once, at job start, and carry data-parallel traffic alone. Each "
                f"accelerator's {scenario.optical.lanes} lanes are shared out among its circuits, "
                "so a circuit that idles for part of the collective wastes its lanes."
            )
    if rewiring.open:
        with rewiring:
            machine = scenario.optical
            chart(transports.rewiring(optical.rewiring(machine)))
            st.caption(
                f"{machine.cubes} cubes of {machine.hosts_per_cube} hosts, each host up "
                f"{machine.host_availability:.2%} of the time. A cube works when all its hosts do. "
                "Optical switches make a slice of any working cubes; fixed wiring needs neighbours."
            )
