"""Backtests the score: ranks servers each week on the past alone, and checks what followed."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from trainledger.errors import InputError
from trainledger.models.fleet import Fleet
from trainledger.models.intervals import Estimate, Floats, proportion, ratio_of_sums
from trainledger.models.karma.features import WEEK
from trainledger.models.karma.forecast import Forecast
from trainledger.models.karma.ranking import WORST_SHARE, count_in_worst_tenth, sorted_scores

MIN_WEEKS, MIN_FAULTS = 4, 20
RANKINGS = ("karma", "count", "recency")
_CHANCE_EDGES = np.array([0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64])


@dataclass(frozen=True, kw_only=True, eq=False)
class BacktestWeek:
    """The backtest's counts for one week."""

    tally: dict[str, float]
    calibration: Floats
    """Per band of chance: servers, the sum of their chances, and those that failed."""
    strikes: pl.DataFrame


def backtest_week(fleet: Fleet, forecast: Forecast) -> BacktestWeek:
    """Counts the next week's faults that fell on the worst tenth of each ranking."""
    past = forecast.snapshot
    first, last = np.searchsorted(fleet.times, [past.time, past.time + WEEK])
    known = past.present[fleet.struck[first:last]]
    fault_servers, times = fleet.struck[first:last][known], fleet.times[first:last][known]
    failed, serving = np.zeros(fleet.size, bool), past.present & ~past.in_repair
    failed[fault_servers] = True
    once = np.flatnonzero(failed & serving)
    tally = {"time": past.time, "faults": float(len(fault_servers)), "servers": float(len(once))}
    rankings = {"count": past.faults, "recency": past.recency, "karma": forecast.risk}
    for name, exact in rankings.items():
        scores = np.asarray(exact, dtype=np.float32)
        ordered, everyone = sorted_scores(scores, serving), sorted_scores(scores, past.present)
        tally[name] = count_in_worst_tenth(everyone, scores[fault_servers])
        tally[f"{name}_in_service"] = count_in_worst_tenth(ordered, scores[once])
    hit = np.flatnonzero(serving[fault_servers])
    hit = hit[np.argsort(scores[fault_servers[hit]])]
    strikes = {
        "time": times[hit],
        "safer": np.searchsorted(ordered, scores[fault_servers[hit]]) / max(len(ordered), 1),
        "no_worse": np.searchsorted(ordered, scores[fault_servers[hit]], "right")
        / max(len(ordered), 1),
    }
    chances = -np.expm1(-everyone).astype(float)
    edges = np.r_[0, np.searchsorted(chances, _CHANCE_EDGES), len(chances)]
    bands = np.searchsorted(
        _CHANCE_EDGES, -np.expm1(-scores[np.flatnonzero(failed)]).astype(float), "right"
    )
    sums = (
        np.diff(edges),
        [chances[low:high].sum() for low, high in pairwise(edges)],
        np.bincount(bands, minlength=len(edges) - 1),
    )
    return BacktestWeek(
        tally=tally,
        calibration=np.array(sums, dtype=float),
        strikes=pl.DataFrame(strikes).with_columns(week=pl.lit(past.time)),
    )


@dataclass(frozen=True, kw_only=True)
class Replay:
    """A big job that is given the best-scoring servers in service, afresh each week."""

    share: float
    at_random: float
    """Interruptions expected on servers drawn at random."""
    by_karma: float
    spared: Estimate
    """The share of `at_random` that it escapes. Those faults strike small jobs instead."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Backtest:
    """How well each ranking predicted faults.

    Lift is the share of a week's faults that struck the worst tenth, over a tenth.
    """

    weeks: pl.DataFrame
    """`time`, `faults`, failed `servers` in service, and those that each ranking caught."""
    lifts: Mapping[str, Estimate]
    """By ranking. Intervals come from the spread between weeks."""
    in_service: Mapping[str, Estimate]
    """Among servers not in repair, each counted once a week. Empty if none of them failed."""
    over_recency: Estimate
    """Karma's lift less the recency rule's, week by week."""
    calibration: pl.DataFrame
    """`predicted` against `observed` (`low`, `high`) chance, over `server_weeks`."""
    strikes: pl.DataFrame
    """Faults in service, with the shares of the fleet that scored `safer` and `no_worse`."""

    @property
    def skilful(self) -> bool:
        """Whether Karma's lift is above 1 with 95% confidence."""
        return self.lifts["karma"].low > 1

    def replay(self, share: float) -> Replay | None:
        """Estimates the interruptions that a big job would avoid on the best-scoring servers.

        `share` is the job's part of the fleet. Faults at one instant stop it once.
        """
        if not 0 < share < 1:
            raise InputError(f"The big job's share: {share:g} is not between 0 and 1.")
        inside = ((share - pl.col("safer")) / (pl.col("no_worse") - pl.col("safer"))).clip(0, 1)
        weekly = (
            self.strikes.group_by("week", "time")
            .agg(karma=1 - (1 - inside + 1e-300).log().sum().exp(), count=pl.len())
            .group_by("week")
            .agg(pl.col("karma").sum(), random=(1 - pl.lit(1 - share).pow("count")).sum())
            .sort("week")
        )
        if weekly.height < 2:
            return None
        karma, random = weekly["karma"].to_numpy(), weekly["random"].to_numpy()
        spared = ratio_of_sums(random - karma, random)
        return Replay(
            share=share,
            at_random=float(random.sum()),
            by_karma=float(karma.sum()),
            spared=Estimate(spared.value, spared.low, min(spared.high, 1.0)),
        )


def _lifts(weeks: pl.DataFrame, suffix: str, among: str) -> dict[str, Estimate]:
    lifts = {}
    for name in RANKINGS if weeks[among].sum() else ():
        lift = ratio_of_sums(weeks[name + suffix].to_numpy(), weeks[among].to_numpy())
        lifts[name] = Estimate(lift.value, max(lift.low, 0), min(lift.high, 1)).times(
            1 / WORST_SHARE
        )
    return lifts


def summarise(weeks: list[BacktestWeek]) -> Backtest | None:
    """Combines the weeks; None with under four that had a fault, or under 20 faults in all."""
    faults = np.array([week.tally["faults"] for week in weeks])
    if np.count_nonzero(faults) < MIN_WEEKS or faults.sum() < MIN_FAULTS:
        return None
    table = pl.DataFrame([week.tally for week in weeks])
    bands = []
    for servers, chances, failed in np.sum([week.calibration for week in weeks], axis=0).T:
        if servers:
            seen = proportion(failed, servers)
            bands.append((int(servers), chances / servers, seen.value, seen.low, seen.high))
    gain = (table["karma"] - table["recency"]).to_numpy()
    return Backtest(
        weeks=table,
        lifts=_lifts(table, "", "faults"),
        in_service=_lifts(table, "_in_service", "servers"),
        over_recency=ratio_of_sums(gain, faults).times(1 / WORST_SHARE),
        calibration=pl.DataFrame(
            bands, ["server_weeks", "predicted", "observed", "low", "high"], orient="row"
        ),
        strikes=pl.concat([week.strikes for week in weeks]),
    )
