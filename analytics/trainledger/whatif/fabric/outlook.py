"""From links to goodput: each transport's step, interruptions and pace as parts fail and heal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from trainledger.whatif.fabric import hazards
from trainledger.whatif.fabric.completion import EFFORT, QUICK, Model, State
from trainledger.whatif.fabric.paths import PartitionedError
from trainledger.whatif.fabric.scenario import TRANSPORTS, Scenario, Transport
from trainledger.whatif.fabric.topology import Part
from trainledger.whatif.fabric.wiring import Fault

_STATES = 3
"""Drawn for each kind of part."""
_NEGLIGIBLE = 0.001
"""The share of time with any such part down, below which its slowdown is left out."""


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """The long run, with faults at the scenario's rates rather than its list of faults."""

    healthy_slowdown: float
    slowdown: float
    """Of the collective, as a mean over time."""
    step_s: float
    """With the stalls that the job survives."""
    interruptions_per_month: float
    goodput: float
    pace: float
    """The step at line rate over `step_s`."""

    @property
    def paced_goodput(self) -> float:
        return self.goodput * self.pace


def outlook(
    scenario: Scenario,
    transports: Sequence[Transport] = TRANSPORTS,
    today: float | None = None,
    build: Callable[[Scenario, int], Model] = Model,
) -> dict[Transport, Outlook]:
    """`today` is the slowdown at which `job.step_s` holds; by default the current transport's."""
    scenario, others_per_s = hazards.calibrated(scenario)
    job, current = scenario.job, scenario.routing.current
    whole = build(scenario, EFFORT).under()
    healthy = {name: float(whole.slowdowns(name).mean()) for name in {*transports, current}}
    today = today or healthy[current]
    worsening = _worsening(build(scenario, QUICK), transports)
    risks = {name: hazards.total(hazards.hazards(scenario, name)) for name in healthy}
    rates = {name: risk.interruptions_per_s + others_per_s for name, risk in risks.items()}
    wall = {name: 1 + rate * job.interruption_s for name, rate in rates.items()}
    results = {}
    for name in transports:
        slowdown = healthy[name] * worsening[name]
        step_s = job.step_at(slowdown, today) * (1 + risks[name].stalled_share)
        results[name] = Outlook(
            healthy_slowdown=healthy[name],
            slowdown=slowdown,
            step_s=step_s,
            interruptions_per_month=rates[name] * hazards.MONTH,
            goodput=min(job.goodput * wall[current], 1.0) / wall[name],
            pace=job.step_at(1.0, today) / step_s,
        )
    return results


def _worsening(model: Model, transports: Sequence[Transport]) -> Mapping[Transport, float]:
    """The mean slowdown over the healthy one.

    Kinds of part are down independently, and the kind that slows the collective most sets its
    time. A part with no way round it stops the job, which restarts on other hosts, so it counts
    among the interruptions and not here.
    """
    scenario, rng = model.scenario, np.random.default_rng(model.scenario.seed)
    kinds = []
    for part in hazards.parts_in_use(scenario.fabric):
        count, share = scenario.fabric.count(part), hazards.down_share(scenario.rates, part)
        chance = 1 - (1 - share) ** count
        if chance >= _NEGLIGIBLE and not hazards.alone(scenario.fabric, part):
            levels = 1 - chance * (np.arange(_STATES) + 0.5) / _STATES
            numbers = np.maximum(np.ceil(special.bdtrik(levels, count, share)), 1).astype(int)
            states = (_with_dead(model, part, number, rng) for number in numbers)
            kinds.append((chance, np.array([_means(state, transports) for state in states])))
    if not kinds:
        return dict.fromkeys(transports, 1.0)
    healthy, found = _means(model.under(), transports), {}
    for column, name in enumerate(transports):
        ratios = [np.maximum(drawn[:, column] / healthy[column], 1) for _, drawn in kinds]
        values = np.unique(np.concatenate([[1.0], *ratios]))
        at_most = np.ones(len(values))
        for (chance, _), ratio in zip(kinds, ratios, strict=True):
            at_most *= 1 - chance * (ratio > values[:, None]).mean(axis=1)
        found[name] = float(values @ np.diff(at_most, prepend=0))
    return found


def _means(state: State, transports: Sequence[Transport]) -> list[float]:
    return [float(state.slowdowns(name).mean()) for name in transports]


def _with_dead(model: Model, part: Part, number: int, rng: np.random.Generator) -> State:
    """`number` such parts dead at random, or fewer where so many would cut the job."""
    fabric = model.scenario.fabric
    chosen = rng.choice(fabric.count(part), min(number, fabric.count(part)), replace=False)
    places = (divmod(int(index), fabric.extent(part)[1]) for index in chosen)
    faults = [Fault(part=part, at=at, port=port) for at, port in places]
    while True:
        try:
            return model.under(faults)
        except PartitionedError:
            faults = faults[: len(faults) * 3 // 4]
