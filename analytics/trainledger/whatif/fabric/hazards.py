"""How often each kind of part fails, and which of those failures stop the job."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import get_args

from trainledger.errors import InputError
from trainledger.units import DAY, YEAR
from trainledger.whatif.fabric.scenario import Rates, Scenario, Transport
from trainledger.whatif.fabric.topology import Fabric, Part

MONTH = YEAR / 12
LINKS: tuple[Part, ...] = ("host_link", "uplink", "core_link")
_MOST_DOWN = 0.2
_MOST_DOWN_INFERRED = 0.02


@dataclass(frozen=True, kw_only=True)
class Hazard:
    """What one kind of part does to the job."""

    interruptions_per_s: float
    stalled_share: float
    """Seconds of silence that the job survives, per second."""

    def __add__(self, other: "Hazard") -> "Hazard":
        return Hazard(
            interruptions_per_s=self.interruptions_per_s + other.interruptions_per_s,
            stalled_share=self.stalled_share + other.stalled_share,
        )


def total(parts: Mapping[Part, Hazard]) -> Hazard:
    return sum(parts.values(), Hazard(interruptions_per_s=0, stalled_share=0))


def per_second(rates: Rates, part: Part) -> float:
    return (rates.link_per_month if part in LINKS else rates.switch_per_month) / MONTH


def down_share(rates: Rates, part: Part) -> float:
    """The share of its time that one part spends under repair."""
    odds = per_second(rates, part) * rates.repair_s
    return odds / (1 + odds)


def parts_in_use(fabric: Fabric) -> tuple[Part, ...]:
    unused = {1: ("uplink", "spine", "core_link", "core"), 3: ("core_link", "core"), 5: ()}
    return tuple(part for part in get_args(Part) if part not in unused[fabric.hops])


def alone(fabric: Fabric, part: Part) -> bool:
    """Whether traffic has no way round one such part."""
    return {
        "host_link": fabric.sides,
        "leaf": fabric.sides,
        "uplink": fabric.planes,
        "spine": fabric.pod_spines,
        "core_link": fabric.planes * fabric.core_links,
        "core": fabric.count("core"),
    }[part] == 1


def hazard(scenario: Scenario, part: Part, count: float, detour_s: float | None) -> Hazard:
    """Of `count` parts that traffic gets round in `detour_s`, or None if it cannot."""
    rates, timeout_s = scenario.rates, scenario.routing.timeout_s
    silence_s = float("inf") if detour_s is None else detour_s
    events = [(per_second(rates, part), silence_s)]
    if part in LINKS:
        events.append((rates.flaps_per_month / MONTH, min(rates.flap_s, silence_s)))
    return Hazard(
        interruptions_per_s=count * sum(rate for rate, silent in events if silent >= timeout_s),
        stalled_share=count * sum(rate * silent for rate, silent in events if silent < timeout_s),
    )


def hazards(scenario: Scenario, transport: Transport) -> dict[Part, Hazard]:
    """Every fault is taken to strike live traffic."""
    fabric, rates, found = scenario.fabric, scenario.rates, {}
    reroute_s = scenario.routing.reroute(transport)
    for part in parts_in_use(fabric):
        count, exposed = fabric.count(part), float(alone(fabric, part))
        if fabric.dual_tor and part in ("host_link", "leaf"):
            links_behind = fabric.count("host_link") // count
            link_up, leaf_up = (1 - down_share(rates, other) for other in ("host_link", "leaf"))
            exposed = 1 - leaf_up * link_up**links_behind
        rerouted = hazard(scenario, part, count * (1 - exposed), reroute_s)
        found[part] = rerouted + hazard(scenario, part, count * exposed, None)
    return found


def calibrated(scenario: Scenario) -> tuple[Scenario, float]:
    """The scenario with rates that explain the interruptions seen, and those left per second.

    Those left strike every design alike: NIC faults, and whatever dead links and switches cannot
    account for. With dual top-of-rack switches that is nearly all, so no rate is scaled.
    """
    rates, current = scenario.rates, scenario.routing.current
    down = max(down_share(rates, "uplink"), down_share(rates, "leaf"))
    if down > _MOST_DOWN:
        raise InputError(
            f"rates.repair_s: at these rates {down:.0%} of the links or switches would be down "
            "at any time. Give a shorter repair, or lower rates."
        )
    if rates.interruptions_per_day is None:
        return scenario, 0.0
    seen = rates.interruptions_per_day / DAY
    predicted = total(hazards(scenario, current)).interruptions_per_s
    scale = seen * rates.fabric_share / predicted if predicted else 1.0
    headroom = 1.0 if scenario.fabric.dual_tor or not down else _MOST_DOWN_INFERRED / down
    scale = min(
        scale, max(headroom, 1.0), 1000 / max(rates.link_per_month, rates.switch_per_month, 1e-3)
    )
    fatal_flaps = rates.flap_s >= scenario.routing.timeout_s
    scaled = replace(
        scenario,
        rates=replace(
            rates,
            link_per_month=rates.link_per_month * scale,
            switch_per_month=rates.switch_per_month * scale,
            flaps_per_month=min(1000, rates.flaps_per_month * (scale if fatal_flaps else 1)),
            interruptions_per_day=None,
        ),
    )
    return scaled, max(0.0, seen - total(hazards(scaled, current)).interruptions_per_s)
