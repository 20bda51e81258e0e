"""Simulated strategies as JSON."""

from typing import Any

from trainledger.whatif.strategies import (
    STRATEGIES,
    Comparison,
    Outcome,
    Scenario,
    finish,
)
from trainledger.whatif.strategies.outcome import budget_work_s
from trainledger.whatif.strategies.sweeps import Flip

_FIGURES = ("goodput", "goodput_ci", "goodput_range", "paced_goodput", "ett")


def _figures(outcome: Outcome | None) -> dict[str, Any]:
    return {key: outcome and getattr(outcome, key) for key in _FIGURES}


def _outcome_document(outcome: Outcome | None, scenario: Scenario, sized: bool) -> dict[str, Any]:
    work_s = budget_work_s(scenario)
    end = finish(scenario, outcome, work_s) if outcome and work_s else None
    return _figures(outcome) | {
        "checkpoint_interval_s": outcome and outcome.checkpoint_interval_s,
        "seconds": outcome and dict(outcome.totals.seconds),
        "restart_phases": outcome and dict(outcome.totals.phases),
        "needed_gbps": outcome and outcome.pace.needed_gbps,
        "finish": end
        and {
            "p50_s": end.p50_s,
            "p90_s": end.p90_s,
            "p50_usd": end.p50_cost if sized else None,
            "p90_usd": end.p90_cost if sized else None,
        },
    }


def brief_document(found: Comparison, sized: bool = True) -> dict[str, Any]:
    """A strategy that was refused has nulls for figures. Unless `sized`, the size is a stand-in."""
    return {
        "accelerators": found.scenario.job.accelerators if sized else None,
        "best": found.best,
        "strategies": {name: _figures(found.outcomes.get(name)) for name in STRATEGIES},
    }


def document(found: Comparison, sized: bool) -> dict[str, Any]:
    outcomes, scenario = found.outcomes, found.scenario
    return brief_document(found, sized) | {
        "checkpoint_interval_s": outcomes["synchronous"].checkpoint_interval_s,
        "horizon_s": scenario.horizon_s,
        "break_even": found.break_even,
        "strategies": {s: _outcome_document(outcomes.get(s), scenario, sized) for s in STRATEGIES},
    }


def flip_document(flip: Flip) -> dict[str, Any]:
    return vars(flip) | {"factor": flip.factor if flip.at else None}
