"""What a change of transport or design would do for a run, in the terms of What to fix."""

from dataclasses import dataclass, replace
from functools import lru_cache

from trainledger.units import DAY
from trainledger.whatif.fabric.designs import designs
from trainledger.whatif.fabric.outlook import outlook
from trainledger.whatif.fabric.runs import sized
from trainledger.whatif.fabric.scenario import NAMES, Rates, Scenario


@dataclass(frozen=True, kw_only=True)
class FabricLever:
    step_factor: float
    """The new step time over today's."""
    network_failures_removed: float
    """A share of the failures whose category is network."""
    cost_usd: float | None
    """Extra hardware; None if not known."""
    assumptions: tuple[str, ...]


@lru_cache(maxsize=16)
def fabric_levers(
    accelerators: int, step_s: float | None = None, network_failures_per_day: float | None = None
) -> dict[str, FabricLever]:
    """The levers on the default fabric; none for a job on one host or too large to model."""
    if (scenario := sized(accelerators)) is None:
        return {}
    seen = min(network_failures_per_day, 1e4) if network_failures_per_day else None
    job = replace(scenario.job, step_s=min(step_s or scenario.job.step_s, DAY))
    return _levers(replace(scenario, job=job, rates=Rates(interruptions_per_day=seen)))


def _levers(scenario: Scenario) -> dict[str, FabricLever]:
    current, job, rates = scenario.routing.current, scenario.job, scenario.rates
    # Published rates leave out NIC faults, which are among a run's network failures.
    reach = 1.0 if rates.interruptions_per_day else rates.fabric_share

    def removed(before: float, after: float) -> float:
        return reach * max(0.0, 1 - after / before) if before else 0.0

    both = outlook(scenario, (current, "spray_adaptive"))
    now, sprayed = both[current], both["spray_adaptive"]
    fabric = f"The fabric is assumed: {scenario.fabric}."
    found = {
        "spraying": FabricLever(
            step_factor=sprayed.step_s / now.step_s,
            network_failures_removed=removed(
                now.interruptions_per_month, sprayed.interruptions_per_month
            ),
            cost_usd=None,
            assumptions=(
                fabric,
                f"Today's transport is taken to be {NAMES[current]}, with hosts {job.placement} "
                f"and {job.exposed_share:.0%} of a step spent waiting for the fabric.",
            ),
        )
    }
    built = designs(scenario)
    if "protected" in built:
        before, after = built["single_tor"], built["protected"]
        found["optical_protection"] = FabricLever(
            step_factor=1.0,
            network_failures_removed=removed(
                before.interruptions_per_year, after.interruptions_per_year
            ),
            cost_usd=after.cost_usd - before.cost_usd,
            assumptions=(
                fabric,
                "Spares cover dead leaf switches, not links or NICs.",
                "Links and switches fail in Alibaba HPN's proportions; prices are assumed.",
            ),
        )
    return found
