"""What levers would have saved on a run, alone and together, and the cheapest set for a target."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trainledger.books import DEFAULT_PRICE, Analysis, Run
from trainledger.ledger.synthetic_data import unmixed
from trainledger.records import CATEGORIES
from trainledger.units import DAY, HOUR
from trainledger.whatif.levers.catalogue import levers_for
from trainledger.whatif.levers.lever import LEVERS, Assumptions, Lever
from trainledger.whatif.strategies import (
    Fitted,
    Outcome,
    Scenario,
    Strategy,
    fit_scenario,
    simulate,
)
from trainledger.whatif.strategies.sweeps import Progress

MOST_TRIES = 150
_LLAMA_CORRUPTION_S = 54 * DAY / 6 * 16_384
"""One accelerator's time between silent corruptions: Llama 3 had 6 in 54 days on 16,384."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Saving:
    """How much sooner the run would have done the same work."""

    levers: tuple[Lever, ...]
    outcome: Outcome
    hours: float
    hours_ci: tuple[float, float]
    """95%. An assumed gain in speed may be none at all."""
    usd_per_hour: float | None
    """None where the job's size is unknown."""
    cost_usd: float
    """Engineering and hardware once, and spares for as long as the run."""

    @property
    def usd(self) -> float | None:
        return None if self.usd_per_hour is None else self.hours * self.usd_per_hour

    @property
    def net_usd(self) -> float | None:
        return None if self.usd is None else self.usd - self.cost_usd


@dataclass(frozen=True, kw_only=True)
class Cheapest:
    saving: Saving
    reached: bool
    """If not, `saving` is that of every lever that helps."""
    proven: bool
    """Every cheaper set was ruled out."""


class Bench:
    """A run, its fitted scenario and its levers. Every set of levers meets the same failures."""

    def __init__(
        self,
        run: Run,
        analysis: Analysis,
        given: Assumptions | None = None,
        *,
        fitted: Fitted | None = None,
        unknown_is_local: bool = False,
        assume_corruption: bool = False,
    ) -> None:
        self.fitted = fitted or fit_scenario(run)
        self._outages = self.fitted.outages
        self.given = given or Assumptions()
        scenario = self.fitted.scenario
        if unknown_is_local:
            scenario = scenario.changed({"failures.unknown_is_local": True})
        if assume_corruption and not scenario.stops.corruption_every_s:
            every = min(_LLAMA_CORRUPTION_S / scenario.job.accelerators, 1e10)
            scenario = scenario.changed({"stops.corruption_every_s": every})
        self.scenario = scenario
        alike = unmixed(analysis, beside=run)
        self.levers = levers_for(
            run, alike, scenario, self._outages, self.given, sized=self.fitted.sized
        )
        self._strategy: Strategy = "islands" if run.lanes else "synchronous"
        self._outcomes: dict[frozenset[str], Outcome] = {}

    def _chosen(self, keys: Iterable[str]) -> tuple[Lever, ...]:
        wanted = set(keys)
        return tuple(lever for lever in self.levers if lever.applies and lever.key in wanted)

    def scenario_with(self, keys: Iterable[str]) -> Scenario:
        """A failure that two levers would each have prevented is removed once."""
        changes: dict[str, Any] = {}
        left = defaultdict[int, float](lambda: 1.0)
        for lever in self._chosen(keys):
            changes |= dict(lever.changes)
            for name, seconds in lever.adds.items():
                changes[f"restart.{name}"] = max(0, getattr(self.scenario.restart, name) + seconds)
            for index, chance in lever.removes.items():
                left[index] *= 1 - chance
        if "restart.mode" in changes:
            changes.setdefault("spares.count", 0)
        counts, avoided = Counter(o.cause for o in self._outages), defaultdict[str, float](float)
        for index, stays in left.items():
            if (cause := self._outages[index].cause) in CATEGORIES:
                avoided[cause] = min(1.0, avoided[cause] + (1 - stays) / counts[cause])
        return self.scenario.changed(changes | {"failures.avoided": avoided})

    def outcome(self, keys: Iterable[str] = ()) -> Outcome:
        chosen = self._chosen(keys)
        if (key := frozenset(lever.key for lever in chosen)) not in self._outcomes:
            named = {self._strategy, *(lever.strategy for lever in chosen)}
            strategy: Strategy = "islands" if "islands" in named else self._strategy
            if "elastic" in named and strategy != "islands":
                strategy = "elastic"
            self._outcomes[key] = simulate(self.scenario_with(key), strategy, tolerance=0.01)
        return self._outcomes[key]

    def cost_usd(self, lever: Lever, price: float) -> float:
        days = self.given.days.get(lever.key, LEVERS[lever.key][2])
        spares = (
            int(lever.changes.get("spares.count", 0)) * self.scenario.job.accelerators_per_server
        )
        held = spares * price * self.scenario.horizon_s / HOUR
        return days * self.given.day_rate + lever.hardware_usd + held

    def saving(self, keys: Iterable[str], price: float = DEFAULT_PRICE) -> Saving:
        """Of these levers, simulated together."""
        chosen = self._chosen(keys)
        outcome, today = self.outcome(lever.key for lever in chosen), self.outcome()

        def hours(levers: Iterable[Lever]) -> list[float]:
            faster = 1 / math.prod(lever.step_factor for lever in levers)
            lead = outcome.lead_over(today, faster)
            scale = self.scenario.horizon_s / HOUR / max(outcome.paced_goodput * faster, 1e-9)
            return [share * scale for share in (lead.mean, *lead.interval)]

        saved, low, high = hours(chosen)
        low = min(low, hours(lever for lever in chosen if not lever.guessed)[1])
        return Saving(
            levers=chosen,
            outcome=outcome,
            hours=saved,
            hours_ci=(low, high),
            usd_per_hour=self.scenario.job.accelerators * price if self.fitted.sized else None,
            cost_usd=sum(self.cost_usd(lever, price) for lever in chosen),
        )

    def ranked(self, price: float = DEFAULT_PRICE) -> list[Saving]:
        """Each lever that applies, alone, the one that saves most first; guesses come last."""
        alone = [self.saving([lever.key], price) for lever in self.levers if lever.applies]
        return sorted(alone, key=lambda saving: (saving.levers[0].guessed, -saving.hours))

    def cheapest(
        self, target_ett: float, price: float = DEFAULT_PRICE, progress: Progress | None = None
    ) -> Cheapest:
        """Branch and bound over the levers that raise ETT alone, the dearest left out first.

        A branch ends where even all its affordable levers together miss the target.
        """
        today = self.outcome().ett
        costs = {
            lever.key: self.cost_usd(lever, price)
            for lever in self.levers
            if lever.applies and self.outcome([lever.key]).ett > today + 1e-5
        }
        best = list(costs) if today < target_ett else []
        if self.outcome(best).ett < target_ett:
            return Cheapest(saving=self.saving(best, price), reached=False, proven=True)
        branches: list[tuple[list[str], list[str]]] = [([], sorted(costs, key=costs.__getitem__))]
        known = len(self._outcomes)
        while branches and (tried := len(self._outcomes) - known) < MOST_TRIES:
            if progress:
                progress(tried, MOST_TRIES)
            taken, left = branches.pop()
            room = sum(costs[key] for key in best) - sum(costs[key] for key in taken)
            left = [key for key in left if costs[key] < room]
            if room <= 1e-9 or self.outcome(taken + left).ett < target_ett:
                continue
            if sum(costs[key] for key in left) < room:
                best = taken + left
            if left:
                branches += [([*taken, left[-1]], left[:-1]), (taken, left[:-1])]
        return Cheapest(saving=self.saving(best, price), reached=True, proven=not branches)
