"""Levers in sentences and table rows. Dollars are rounded, as their intervals deserve."""

from collections.abc import Sequence

from trainledger.units import UNKNOWN, money, percent
from trainledger.whatif.levers import Saving
from trainledger.whatif.levers.ranking import Cheapest
from trainledger.whatif.strategies import Scenario
from trainledger.whatif.strategies.comparison import unknown_share

_AS_GOOD = 0.9
"""A net gain of this share of the best is well inside either's interval."""


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return money(float(f"{amount:.3g}") if abs(amount) >= 100 else round(amount)).removesuffix(
        ".00"
    )


def hours(saving: Saving) -> str:
    low, high = saving.hours_ci
    return f"{saving.hours:z,.1f} h ({low:z,.1f} to {high:z,.1f})".replace("-", "−")


def headline(ranked: Sequence[Saving]) -> str:
    """The lever that leaves most after its cost, among those that rest on the run's own logs."""
    sure = [one for one in ranked if one.hours_ci[0] > 0 and not one.levers[0].guessed]
    if not (sure := [one for one in sure if round(one.hours, 1)]):
        return "No lever would surely have saved more than minutes on this run."
    most = sure[0]
    if most.usd is None:
        return f"“{most.levers[0].title}” would have saved most: {hours(most)} on this run."
    best, *others = sorted(sure, key=lambda saving: -(saving.net_usd or 0.0))
    if (net := best.net_usd or 0.0) <= 0:
        best = max(sure, key=lambda saving: (saving.usd or 0.0) / (saving.cost_usd or 1))
    gain = (
        f"{hours(best)} on this run, worth {dollars(best.usd)}, "
        f"for an assumed {dollars(best.cost_usd)}."
    )
    if net <= 0:
        return (
            f"No lever surely pays for itself within this run. Nearest is "
            f"“{best.levers[0].title}”, which would have saved {gain}"
        )
    said = f"Start with “{best.levers[0].title}”: it would have saved {gain}"
    close = others[0] if others and (others[0].net_usd or 0.0) > _AS_GOOD * net else None
    if close:
        said += f" “{close.levers[0].title}” does about as well."
    if most not in (best, close):
        said += (
            f" “{most.levers[0].title}” saves more, {most.hours:,.1f} h, "
            f"but costs {dollars(most.cost_usd)}."
        )
    return said


def unknown_causes(scenario: Scenario) -> list[str]:
    """A warning where the ranking turns on how failures without a cause are read."""
    if (share := unknown_share(scenario)) < 0.5:
        return []
    way = "each one server's fault" if scenario.failures.unknown_is_local else "no server's fault"
    return [
        f"{share:.0%} of failures have no known cause, and are taken to be {way}. The ranking "
        "turns on that: try the other reading under Change the assumptions and costs."
    ]


def title(saving: Saving) -> str:
    return saving.levers[0].title + (" (assumed fabric)" if saving.levers[0].guessed else "")


def row(saving: Saving) -> dict[str, str]:
    worth = dollars(saving.usd)
    if (rate := saving.usd_per_hour) is not None:
        worth += " ({} to {})".format(*(dollars(end * rate) for end in saving.hours_ci))
    return {
        "Lever": title(saving),
        "Hours saved (95%)": hours(saving),
        "Worth (95%)": worth,
        "Cost": dollars(saving.cost_usd),
        "Net": dollars(saving.net_usd),
        "ETT": percent(saving.outcome.ett),
    }


def together(saving: Saving, alone: Sequence[Saving]) -> str:
    added = sum(one.hours for one in alone if one.levers[0] in saving.levers)
    worth = "" if saving.usd is None else f", worth {dollars(saving.usd)},"
    return (
        f"Together they save {hours(saving)}{worth} for "
        f"{dollars(saving.cost_usd)}, and ETT is {percent(saving.outcome.ett)}. "
        f"Added up one by one they would seem to save {added:,.1f} h."
    )


def cheapest(found: Cheapest, target: float) -> str:
    saving = found.saving
    names, ett = ", ".join(lever.title for lever in saving.levers), percent(saving.outcome.ett)
    if not found.reached:
        return f"No set reaches {percent(target)}. With every lever that helps, ETT is {ett}."
    if not names:
        return f"The run is already there: its simulated ETT is {ett}."
    which = "The cheapest set" if found.proven else "The cheapest set that the search found"
    return (
        f"{which} for {percent(target)} costs {dollars(saving.cost_usd)}: {names}. "
        f"It gives an ETT of {ett} and saves {hours(saving)}."
    )
