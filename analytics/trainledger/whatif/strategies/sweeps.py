"""Runs many simulations: across sizes, restart and checkpoint modes, and uncertain inputs."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import TypeVar

from trainledger.books import PHASES
from trainledger.errors import InputError
from trainledger.units import duration, percent
from trainledger.whatif.strategies import tuning
from trainledger.whatif.strategies.comparison import WORTH_SWITCHING, Comparison, compare
from trainledger.whatif.strategies.elastic import stall_times
from trainledger.whatif.strategies.outcome import Outcome, simulate
from trainledger.whatif.strategies.quality import token_quality
from trainledger.whatif.strategies.scenario import Scenario, Strategy

SIZES = (*(2**power for power in range(8, 19)), 600_000, 1_200_000, 2_400_000)
_REACH = 16.0
_TOKEN = "Value of an island's token"

T = TypeVar("T")
U = TypeVar("U")
Progress = Callable[[int, int], None]


def map_with_progress(
    work: Callable[[T], U], items: Sequence[T], executor: Executor | None, progress: Progress | None
) -> list[U]:
    """Maps `work` over `items` in order, on the executor if there is one."""
    results = []
    for result in (executor.map if executor else map)(work, items):
        results.append(result)
        if progress:
            progress(len(results), len(items))
    return results


def _at_size(scenario: Scenario, size: int) -> Comparison | None:
    if size < (scenario.elastic.slice_accelerators or 1):
        return None
    try:
        comparison = compare(tuning.at_size(scenario.changed({"events": None}), size))
        return (
            comparison if comparison.tuned.outcomes else None
        )  # Simulates those too, on this worker.
    except InputError:
        return None


def sweep_sizes(
    scenario: Scenario,
    sizes: Sequence[int] = SIZES,
    *,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> dict[int, Comparison]:
    """Compares the strategies, as run and tuned, at each size that can be run."""
    comparisons = map_with_progress(partial(_at_size, scenario), sizes, executor, progress)
    return {size: result for size, result in zip(sizes, comparisons, strict=True) if result}


def crossover(sweep: Mapping[int, Comparison], strategy: Strategy, other: Strategy) -> int | None:
    """Returns the size from which `strategy` leads by enough to switch, both tuned, or None."""
    leads = [
        (
            size,
            comparison.tuned.useful_goodput(strategy)
            - comparison.tuned.useful_goodput(other)
            - WORTH_SWITCHING,
        )
        for size, comparison in sorted(sweep.items())
        if strategy in comparison.outcomes
    ]
    if leads and leads[0][1] >= 0:
        return leads[0][0]
    for (small, behind), (large, ahead) in pairwise(leads):
        if ahead >= 0:
            return int(float(f"{small + (large - small) * -behind / (ahead - behind):.2g}"))
    return None


def sweep_modes(
    scenario: Scenario, *, progress: Progress | None = None
) -> dict[tuple[str, str], Outcome]:
    """Simulates synchronous training in each restart and save mode, at its best interval."""
    modes = product(("requeue", "hot_spares", "in_process"), ("blocking", "background", "memory"))
    variants = {
        (restart, save): tuning.with_best_interval(
            scenario.changed({"restart.mode": restart, "checkpoint.mode": save})
        )
        for restart, save in modes
        if (restart, save) != ("requeue", "memory")
    }
    outcomes = map_with_progress(simulate, list(variants.values()), None, progress)
    return dict(zip(variants, outcomes, strict=True))


@dataclass(frozen=True, kw_only=True)
class Flip:
    """The nearest value of one input at which the verdict is another."""

    name: str
    now: str
    at: str | None = None
    """None if no value within a factor of 16 changes the verdict."""
    factor: float = _REACH
    """How far off that is, up or down."""
    winner: Strategy | None = None


def _scaled(name: str, scenario: Scenario, factor: float) -> tuple[Scenario, str] | None:
    """Multiplies one input by `factor`. Returns that scenario and the input's value as text.

    Returns None if the input plays no part.
    """
    failures, restart = scenario.failures, scenario.restart
    if name == "Time between failures":
        value = failures.mtbf_s * factor
        return scenario.changed({"failures.mtbf_s": value}), duration(value)
    if name == "Share of failures that are local":
        rates = {c: r * (factor if c in failures.local else 1) for c, r in failures.rates.items()}
        moved = scenario.with_rates(rates).changed({"failures.mtbf_s": failures.mtbf_s})
        share = moved.failures.rate(local=True) * failures.mtbf_s
        return (moved, percent(share)) if 0 < share < 1 - 1e-9 else None
    if name == _TOKEN:
        value = min(token_quality(scenario).token_value * factor**0.5, 2)
        given = {"islands.token_value": value, "islands.token_value_range": ()}
        return scenario.changed(given), f"{value:.2f}"
    if name == "Bandwidth between sites":
        value = (scenario.sites.gbps or 0) * factor * (scenario.sites.count > 1)
        return (scenario.changed({"sites.gbps": value}), f"{value:,.3g} Gb/s") if value else None
    down_s, up_s = stall_times(scenario)
    changes = {
        "Time to relaunch": {f"restart.{p}_s": getattr(restart, f"{p}_s") for p in PHASES[1:]},
        "Time to detect": {"restart.detect_s": restart.detect_s},
        "Checkpoint cost": {"checkpoint.cost_s": scenario.checkpoint.cost_s},
        "Elastic stall": {"elastic.downscale_s": down_s, "elastic.upscale_s": up_s},
    }[name]
    value = (down_s if name == "Elastic stall" else sum(changes.values())) * factor
    moved = scenario.changed({field: seconds * factor for field, seconds in changes.items()})
    if name == "Time to detect":
        detects = {cause: s * factor for cause, s in restart.detect_by_cause_s.items()}
        moved = moved.changed({"restart.detect_by_cause_s": detects})
    return (moved, duration(value)) if value else None


_INPUTS = (
    "Time between failures",
    "Share of failures that are local",
    "Time to detect",
    "Time to relaunch",
    "Checkpoint cost",
    "Elastic stall",
    _TOKEN,
    "Bandwidth between sites",
)


def _find_flip(base: Comparison, name: str) -> Flip | None:
    """Looks at both ends of the reach, and bisects where the verdict differs."""
    if (now := _scaled(name, base.scenario, 1.0)) is None:
        return None
    chosen = base.leader()

    def verdict(factor: float) -> tuple[Strategy, str]:
        try:
            moved, words = _scaled(name, base.scenario, factor) or now
            return compare(moved).leader(), words
        except InputError:
            return chosen, now[1]

    nearest = Flip(name=name, now=now[1])
    for sign in (1, -1):
        near, far = 1.0, nearest.factor
        winner, words = verdict(far**sign)
        if winner == chosen:
            continue
        while far / near > (1.002 if name == _TOKEN else 1.1):
            middle = (near * far) ** 0.5
            if (result := verdict(middle**sign))[0] == chosen:
                near = middle
            else:
                far, (winner, words) = middle, result
        nearest = Flip(name=name, now=now[1], at=words, factor=far, winner=winner)
    return nearest


def _in_memory_flip(base: Comparison) -> Flip | None:
    """Tries checkpoints in memory. They are no cheap lever, but they are the rival's next."""
    scenario = base.scenario
    winner = compare(scenario.changed({"checkpoint.mode": "memory"})).leader()
    if winner == base.leader():
        return None
    return Flip(name="Saves", now="in the background", at="in memory", factor=1, winner=winner)


def flips(
    base: Comparison, *, executor: Executor | None = None, progress: Progress | None = None
) -> list[Flip]:
    """Finds, for each input of the tuned `base`, where the verdict changes. Nearest first.

    A script's times are fixed.
    """
    names = _INPUTS if base.scenario.events is None else _INPUTS[4:]
    nearest = [
        *map_with_progress(partial(_find_flip, base), names, executor, progress),
        _in_memory_flip(base),
    ]
    return sorted(filter(None, nearest), key=lambda flip: (flip.at is None, flip.factor))
