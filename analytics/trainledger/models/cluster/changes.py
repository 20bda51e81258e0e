"""Compares two weeks, and tests whether chance explains each difference.

Failures come in bursts, and the jobs of one day wait in one queue, so single events are not
independent. The test therefore takes whole days: it deals the 14 days into two weeks in all 3,432
ways, and counts those that differ as much as the real weeks do. Holm's correction allows for
testing several figures.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
import polars as pl

from trainledger.models.cluster import calendar, sums
from trainledger.models.cluster.facts import Facts
from trainledger.models.cluster.selection import Selection, with_hours
from trainledger.models.intervals import ALPHA, Floats

_DAYS = 14


@dataclass(frozen=True, kw_only=True)
class WeeklyChange:
    """One figure in two weeks."""

    figure: str
    """`hours`, `goodput`, `failure_rate`, `job_failures`, `restart_s` or `queue_wait_s`."""
    before: float
    after: float
    p_value: float | None
    """After Holm's correction. None for hours, which are a total and estimate nothing."""

    @property
    def beyond_chance(self) -> bool | None:
        return None if self.p_value is None else self.p_value <= ALPHA


@dataclass(frozen=True, kw_only=True)
class WeeklyComparison:
    """A whole week against the one before. A figure that either lacks is left out."""

    week: int
    before: float
    start: float
    end: float
    changes: tuple[WeeklyChange, ...]


def compare_weeks(facts: Facts, selection: Selection, week: int) -> WeeklyComparison:
    """Compares a week, numbered as in `Facts.week_edges`, with the one before."""
    before, start, end = map(float, facts.week_edges[week - 1 : week + 2])
    both = selection.within(before, end)
    edges = calendar.day_edges(before, _DAYS, facts.settings.timezone)
    held = with_hours(calendar.cut_at(both.held(facts), edges, "day"))
    endings, started = both.interruptions(facts), both.started(facts, "start", "wait_s")
    endings = endings.with_columns(day=calendar.period_of(endings["time"], edges))
    started = started.with_columns(day=calendar.period_of(started["start"], edges))
    days = (
        pl.select(day=pl.int_range(_DAYS, dtype=pl.Int32))
        .join(sums.sums_by(sums.cube(held, "day"), endings, "day"), "day", "left")
        .sort("day")
    )

    def daily(name: str) -> Floats:
        return days[name].cast(pl.Float64).fill_null(0).to_numpy()

    hours, exposure = daily("hours"), daily("watched_node_hours") / sums.NODE_HOURS
    tested = [
        _of_ratio("goodput", daily("productive_h"), daily("covered_h")),
        _of_ratio("failure_rate", daily("rated_failures"), exposure),
        _of_ratio("job_failures", daily("job_failures"), np.ones(_DAYS) / 7),
        _of_median("restart_s", endings.select("day", value="restart_s")),
        _of_median("queue_wait_s", started.select("day", value="wait_s")),
    ]
    total = WeeklyChange(
        figure="hours", before=hours[:7].sum(), after=hours[7:].sum(), p_value=None
    )
    changes = (*([total] if hours.any() else []), *_corrected(list(filter(None, tested))))
    return WeeklyComparison(week=week, before=before, start=start, end=end, changes=changes)


@cache
def _deals() -> Floats:
    """Returns a row for each choice of seven days. The last row is the later week."""
    chosen = np.array(list(combinations(range(_DAYS), 7)))
    deals = np.zeros((len(chosen), _DAYS))
    np.put_along_axis(deals, chosen, 1.0, axis=1)
    return deals


def permutation_p(above: Floats, below: Floats) -> float:
    """Returns the two-sided p-value for sum(above) / sum(below) being the same in both weeks.

    The statistic is the later week's excess over what the common ratio gives it, which is defined
    even for a deal whose days are all empty.
    """
    excess = np.abs(_deals() @ (above - below * above.sum() / below.sum()))
    return float(np.mean(excess >= excess[-1] - 1e-9 * np.abs(above).sum()))


def _of_ratio(figure: str, above: Floats, below: Floats) -> WeeklyChange | None:
    if not (below[:7].any() and below[7:].any()):
        return None
    before, after = (above[week].sum() / below[week].sum() for week in (slice(7), slice(7, None)))
    return WeeklyChange(
        figure=figure, before=before, after=after, p_value=permutation_p(above, below)
    )


def _of_median(figure: str, values: pl.DataFrame) -> WeeklyChange | None:
    """Compares medians, and tests mean ranks. If the two disagree, there is no evidence."""
    values = values.drop_nulls()
    day, value = values["day"].to_numpy(), values["value"].to_numpy()
    ranks = np.bincount(day, values["value"].rank().to_numpy(), _DAYS).astype(float)
    if not (by_rank := _of_ratio(figure, ranks, np.bincount(day, minlength=_DAYS).astype(float))):
        return None
    before, after = float(np.median(value[day < 7])), float(np.median(value[day >= 7]))
    agree = (after - before) * (by_rank.after - by_rank.before) > 0
    return replace(by_rank, before=before, after=after, p_value=by_rank.p_value if agree else 1.0)


def _corrected(changes: list[WeeklyChange]) -> list[WeeklyChange]:
    raw = np.array([change.p_value for change in changes], dtype=float)
    order = np.argsort(raw)
    raw[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return [replace(change, p_value=float(p)) for change, p in zip(changes, raw, strict=True)]
