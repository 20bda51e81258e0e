"""Simulated strategies in sentences and table rows."""

import math
from collections.abc import Mapping, Sequence

from trainledger.books import ACCOUNTS, PHASES, Totals
from trainledger.units import HOUR, UNKNOWN, counted, duration, percent
from trainledger.views import theme
from trainledger.views.lever_words import dollars
from trainledger.whatif.strategies import (
    Comparison,
    Outcome,
    Scenario,
    Strategy,
)
from trainledger.whatif.strategies.comparison import WORTH_SWITCHING, unknown_share
from trainledger.whatif.strategies.history import Backtest
from trainledger.whatif.strategies.sweeps import Flip, crossover

HEADER = ("Strategy", "Goodput", "95% interval", "Paced goodput", "ETT", "Work between saves")
FLIP_HEADER = ("Input", "Now", "Verdict changes at", "To")


def name(strategy: Strategy, scenario: Scenario) -> str:
    return counted(scenario.islands.count, "island") if strategy == "islands" else strategy.title()


def _in_prose(strategy: Strategy, scenario: Scenario) -> str:
    return name(strategy, scenario) if strategy == "islands" else f"{strategy} training"


def span(pair: tuple[float, float]) -> str:
    return f"{percent(pair[0])} to {percent(pair[1])}"


def doubt(outcome: Outcome, scenario: Scenario) -> str:
    """A script that leaves nothing to chance has no interval, which does not make it certain."""
    low, high = outcome.goodput_ci
    return (
        "one history" if scenario.events is not None and high - low < 0.001 else span((low, high))
    )


def interval(outcome: Outcome) -> str:
    seconds = outcome.checkpoint_interval_s
    return (
        "no saves needed" if math.isinf(seconds) else duration(seconds) if seconds else "continuous"
    )


def verdict(found: Comparison, other: Comparison | None = None, *, priced: bool = True) -> str:
    """`other` takes the failures of unknown cause the other way."""
    said = _choice(found, priced)
    if other is None or other.best == found.best:
        return said
    way = "are local" if other.scenario.failures.unknown_is_local else "stop every island"
    return (
        f"{said} But if the {unknown_share(found.scenario):.0%} of failures without a known cause "
        f"{way}, choose {_in_prose(other.best, found.scenario)}."
    )


def _choice(found: Comparison, priced: bool) -> str:
    scenario, best = found.scenario, found.best
    others = [each for each in found.outcomes if each != best]
    against = " and ".join(
        f"{percent(found.value(s))} for {_in_prose(s, scenario)}" for s in others
    )
    if best == "synchronous":
        return (
            f"Stay synchronous: its paced goodput is {percent(found.value(best))}, against "
            f"{against}, and nothing gains the {100 * WORTH_SWITCHING:.0f} point that would be "
            "worth a switch."
        )
    lead = found.lead(best, "synchronous")
    low, high = (100 * end for end in lead.interval)
    usd = (1 - found.value("synchronous") / found.value(best)) * scenario.horizon_s / HOUR
    usd *= scenario.job.accelerators * scenario.job.price
    ahead = max(map(found.value, others)) > found.value(best)
    close = " Islands add less than a point to that." if ahead else ""
    unsure = ", so perhaps none" if low <= 0 else ""
    between = f" ({low:z.1f} to {high:.1f}{unsure})".replace("-", "−") if high - low >= 0.3 else ""
    worth = f", worth {dollars(float(f'{usd:.2g}'))} in {duration(scenario.horizon_s)}"
    return (
        f"{_in_prose(best, scenario).capitalize()} would give {percent(found.value(best))} paced "
        f"goodput, against {against}: {100 * lead.mean:.1f} points{between} over synchronous"
        f"{worth if priced else ''}.{close}"
    )


def break_even(found: Comparison) -> str | None:
    if "islands" not in found.outcomes:
        return None
    if found.break_even is None or found.break_even < 0.0005:
        return "Islands lead by nothing here, even if their tokens are worth as much as any."
    return (
        "The islands' lead over both others is gone if their tokens are worth "
        f"{percent(found.break_even)} less. "
        "Published results differ: with 8 islands DiLoCo's loss was 1.1% higher at 2.4B "
        "parameters, which is many tokens, while Decoupled DiLoCo reports matched quality."
    )


def replay_gap(found: Comparison, measured: Totals) -> str:
    return (
        f"Replayed, synchronous training gives a goodput of "
        f"{percent(found.outcomes['synchronous'].goodput)}; the run measured "
        f"{percent(measured.goodput)}. Simulated saves do not fall exactly where the real ones "
        "did, so take a difference of that size as noise."
    )


def both_ways(found: Comparison, other: Comparison) -> str:
    """What the failures of unknown cause do to the result."""
    ways = ("stop every island", "are local")
    local = found.scenario.failures.unknown_is_local
    figures = ", ".join(
        f"{s} {percent(other.value(s))}" for s in other.outcomes if s != "synchronous"
    )
    change = "stands" if other.best == found.best else f"changes to {other.best}"
    return (
        f"{unknown_share(found.scenario):.0%} of failures have no known cause, and here they "
        f"{ways[local]}. If they {ways[not local]}, paced goodput is: {figures}; the verdict "
        f"{change}."
    )


def rows(found: Comparison) -> list[tuple[str, ...]]:
    return [
        (
            name(strategy, found.scenario),
            percent(outcome.goodput),
            doubt(outcome, found.scenario),
            percent(outcome.paced_goodput),
            percent(outcome.ett),
            interval(outcome),
        )
        for strategy, outcome in found.outcomes.items()
    ]


def account_rows(books: Mapping[str, Totals]) -> list[tuple[str, ...]]:
    """Each account and phase that any of the books has, as a share of their covered time."""
    parts = {theme.label(a): [t.seconds[a] for t in books.values()] for a in ACCOUNTS[:-1]}
    parts |= {
        f"Restart: {theme.label(p).lower()}": [t.phases[p] for t in books.values()] for p in PHASES
    }
    wholes = [totals.covered_s or 1 for totals in books.values()]
    return [
        (label, *(f"{part / whole:.2%}" for part, whole in zip(seconds, wholes, strict=True)))
        for label, seconds in parts.items()
        if any(seconds)
    ]


def bandwidth_rows(found: Comparison) -> list[tuple[str, ...]]:
    """Strategy, the bandwidth needed, the slow-down without it, and waiting for slower parts."""
    return [
        (
            name(strategy, found.scenario),
            f"{float(f'{gbps:.3g}'):,.12g} Gb/s" if (gbps := outcome.pace.needed_gbps) else UNKNOWN,
            f"{1 / outcome.pace.network:,.2f}×",
            percent(1 - outcome.pace.hardware),
        )
        for strategy, outcome in found.outcomes.items()
    ]


def crossovers(sweep: dict[int, Comparison]) -> str:
    pairs: tuple[tuple[Strategy, Strategy], ...] = (
        ("elastic", "synchronous"),
        ("islands", "synchronous"),
        ("islands", "elastic"),
    )
    parts = [
        f"{ahead} over {behind} "
        + (
            f"from {size:,} accelerators"
            if (size := crossover(sweep, ahead, behind))
            else "at no size"
        )
        for ahead, behind in pairs
    ]
    return f"Crossovers, where a lead reaches one point: {'; '.join(parts)}."


def flip_sentence(found: Comparison, flips: Sequence[Flip]) -> str:
    chosen = _in_prose(found.best, found.scenario)
    if (first := next((flip for flip in flips if flip.at), None)) is None:
        return f"The verdict is {chosen}, and no single input changes it."
    return (
        f"The verdict is {chosen}. The nearest change is to {first.winner}, if "
        f"“{first.name}” goes from {first.now} to {first.at}."
    )


def flip_rows(found: Sequence[Flip]) -> list[tuple[str, ...]]:
    return [(f.name, f.now, f.at or "not within 16×", f.winner or "") for f in found]


def backtest_sentence(test: Backtest) -> str:
    return (
        f"Fitted on the first half ({counted(test.failures, 'failure')}, a crash loop as one), the "
        f"simulator's 90% range for the second is {span(test.predicted.goodput_range)}. "
        f"The second half measured {percent(test.measured)}, "
        + ("inside it." if test.holds else "outside it: chance, or the run changed.")
    )
