"""Finds lasting changes and short bursts in the failure rate.

Time is measured in exposure, so a quiet week in which little ran is no change.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from scipy import special

from trainledger.errors import InputError
from trainledger.models.exposure import FailureRecord
from trainledger.models.failures import PER_1000_NODE_DAYS
from trainledger.models.intervals import (
    ALPHA,
    Estimate,
    Floats,
    dispersion,
    poisson_rate,
    rate_ratio,
)
from trainledger.units import DAY, MINUTE

MIN_FAILURES = 12
_SHUFFLES = 999
_MAX_ROUNDS = 3
_LOCATED_WITHIN = 3.68
"""Log-likelihood below the best that leaves a 95% set for a change's time (Siegmund, 1988)."""
_BURST_SIZES = (3, 5, 8, 15, 30, 100)


@dataclass(frozen=True, kw_only=True)
class Period:
    """A stretch of time and its failure rate."""

    start: float
    end: float
    failures: int
    rate: Estimate
    """Per 1,000 node-days; per day if the size is unknown."""


@dataclass(frozen=True, kw_only=True)
class RateChange:
    """A lasting change in the failure rate, with the periods on either side."""

    time: Estimate
    p_value: float
    before: Period
    after: Period


def _positions(record: FailureRecord) -> Floats:
    return record.exposure_at(record.failures["time"].to_numpy())


def _time_at(record: FailureRecord, position: float) -> float:
    return float(np.interp(position, record.clock_exposure, record.clock_times))


def _span(record: FailureRecord) -> tuple[float, float]:
    return float(record.clock_times[0]), float(record.clock_times[-1])


def _period_counts(record: FailureRecord, start: float, end: float) -> tuple[int, float, float]:
    """Returns the count after `start` and up to `end`, its exposure, and the inflation of its
    variance."""
    times = record.failures["time"].to_numpy()
    first, last = np.searchsorted(times, [start, end], "right")
    inside = times[0 if start <= record.clock_times[0] else first : last]
    low, high = record.exposure_at(np.array([start, end]))
    spread = dispersion(record.exposure_at(inside) - low, high - low).inflation if high > low else 1
    return len(inside), float(high - low) / (PER_1000_NODE_DAYS if record.nodes else DAY), spread


def _period(record: FailureRecord, start: float, end: float) -> Period:
    count, exposure, spread = _period_counts(record, start, end)
    return Period(start=start, end=end, failures=count, rate=poisson_rate(count, exposure, spread))


def over_time(record: FailureRecord) -> list[Period]:
    """Returns up to 30 equal stretches of the calendar, without those in which next to nothing
    ran."""
    edges = np.linspace(*_span(record), int(np.clip(record.failures.height // 4, 4, 30)) + 1)
    used = np.diff(record.exposure_at(edges))
    stretches = zip(pairwise(edges.tolist()), used, strict=True)
    return [_period(record, *ends) for ends, part in stretches if part > 0.05 * used.mean()]


def _log_likelihood_gain(before: Floats, total: float, share: Floats) -> Floats:
    """Returns the log-likelihood ratio of two Poisson rates against one.

    With k of n failures in the first `share` s of the exposure, it is k log(k / ns) + (n - k)
    log((n - k) / n(1 - s)).
    """
    after = total - before
    return np.asarray(
        special.rel_entr(before, total * share) + special.rel_entr(after, total * (1 - share))
    )


def _best_split(
    positions: Floats, low: float, high: float, level: float
) -> tuple[Estimate, float] | None:
    """Returns the likeliest change point and its p-value; None if that is above `level`.

    The permutation test shuffles blocks of exposure, which keeps bursts whole.
    """
    inside = positions[(positions > low) & (positions < high)]
    if len(inside) < MIN_FAILURES:
        return None
    blocks = int(np.clip(len(inside) // 4, 16, 40))
    counts = np.histogram(inside, blocks, (low, high))[0].astype(float)
    orders = np.random.default_rng(0).permuted(np.tile(counts, (_SHUFFLES + 1, 1)), axis=1)
    orders[0] = counts
    gains = _log_likelihood_gain(
        orders.cumsum(axis=1)[:, :-1], len(inside), np.arange(1, blocks) / blocks
    )
    p_value = float((gains.max(axis=1) >= gains[0].max() - 1e-9).mean())
    if p_value > level:
        return None
    width, block = (high - low) / blocks, int(gains[0].argmax()) + 1
    grid = np.linspace(low + width / 2, high - width / 2, 2000)
    before = np.searchsorted(inside, grid).astype(float)
    gain = _log_likelihood_gain(before, len(inside), (grid - low) / (high - low))
    best = int(np.where(abs(grid - low - block * width) <= width, gain, -1).argmax())
    fitted = np.where(np.arange(blocks) < block, counts[:block].mean(), counts[block:].mean())
    spread = max(1.0, ((counts - fitted) ** 2 / np.maximum(fitted, 1e-9)).sum() / (blocks - 2))
    likely = grid[gain >= gain[best] - _LOCATED_WITHIN * spread]
    return Estimate(float(grid[best]), float(likely[0]), float(likely[-1])), p_value


def change_points(record: FailureRecord) -> list[RateChange]:
    """Finds changes by binary segmentation, testing each round of splits at the 5% level."""
    positions = _positions(record)[record.failures["event"].to_numpy()]
    found, stretches = [], [(0.0, record.total)]
    for _ in range(_MAX_ROUNDS):
        level = ALPHA / max(len(stretches), 1)
        splits = [
            (ends, split) for ends in stretches if (split := _best_split(positions, *ends, level))
        ]
        found += [split for _, split in splits]
        stretches = [
            part for (low, high), (at, _) in splits for part in ((low, at.value), (at.value, high))
        ]
    found.sort(key=lambda split: split[0].value)
    start, end = _span(record)
    edges = [start, *(_time_at(record, at.value) for at, _ in found), end]
    periods = [_period(record, *ends) for ends in pairwise(edges)]
    return [
        RateChange(
            time=Estimate(after.start, _time_at(record, at.low), _time_at(record, at.high)),
            p_value=p_value,
            before=before,
            after=after,
        )
        for (at, p_value), (before, after) in zip(found, pairwise(periods), strict=True)
    ]


def compare_at(record: FailureRecord, time: float) -> tuple[Period, Period, Estimate]:
    """Returns the periods either side of a time chosen beforehand, and the later rate over the
    earlier."""
    start, end = _span(record)
    before, after = _period_counts(record, start, time), _period_counts(record, time, end)
    if min(before[1], after[1]) <= 0 or not before[0] + after[0]:
        raise InputError("Day: there must be running time on both sides of it, and a failure.")
    ratio = rate_ratio(after[:2], before[:2], max(before[2], after[2]))
    return _period(record, start, time), _period(record, time, end), ratio


def bursts(record: FailureRecord, changes: list[RateChange]) -> pl.DataFrame:
    """Finds groups of failures that are too close together for the rate of their period.

    The columns are `start`, `end`, `failures` and `expected`.

    Steady Poisson failures show any at all in at most 5% of records. Largest first.
    """
    times, positions = record.failures["time"].to_numpy(), _positions(record)
    start, end = _span(record)
    edges = np.array([start, *(change.time.value for change in changes), end])
    period = np.searchsorted(edges[1:-1], times)
    rates = np.bincount(period, minlength=len(edges) - 1) / np.diff(record.exposure_at(edges))
    resolution = (DAY if record.coarse else MINUTE) * (record.nodes or 1)
    sizes = [size for size in _BURST_SIZES if size <= len(times) / 2]
    covered = np.zeros(len(times) + 1, int)
    for size in sizes:
        reach = size - 1
        rate = np.maximum(rates[period[reach:]], rates[period[:-reach]])
        limit = special.gammaincinv(reach, ALPHA / len(sizes) / len(times))
        first = np.flatnonzero((positions[reach:] - positions[:-reach] + resolution) * rate < limit)
        # A longer clump that holds a tighter one would only add bystanders to it.
        tighter = np.r_[0, np.cumsum(covered.cumsum() > 0)]
        first = first[tighter[first + reach] == tighter[first]]
        covered[first] += 1
        covered[first + reach] -= 1
    ends = np.flatnonzero(np.diff(np.r_[0, covered.cumsum() > 0]))
    first, last = ends[::2], ends[1::2]
    found = {
        "start": times[first],
        "end": times[last],
        "failures": last - first + 1,
        "expected": (positions[last] - positions[first] + resolution) * rates[period[first]],
    }
    return pl.DataFrame(found).sort("failures", "start", descending=[True, False])
