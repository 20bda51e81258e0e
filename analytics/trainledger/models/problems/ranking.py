"""Filters the list of interruptions, and adds it up by event and by problem."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import scipy

from trainledger.arrays import as_text
from trainledger.models.cluster import NO_KEY
from trainledger.models.exports import least_covered
from trainledger.models.intervals import ALPHA
from trainledger.models.problems.histories import History
from trainledger.units import DAY

BARS = 14
"""How many equal parts of the window a problem's counts are given for."""
_COSTS = ("lost_h", "assumed_lost_h", "cost")
_SEARCHED = ("problem", "cause", "category", "name", "job_id", "node", "shared", "user", "id")


@dataclass(frozen=True, kw_only=True)
class Filters:
    """A choice of interruptions. One belongs to the window in which it ended its attempt or job."""

    since: float | None = None
    until: float | None = None
    team: str | None = None
    cause: str | None = None
    """A cause or a category."""
    blame: str | None = None
    """One of `endings.BLAMES`. Planned stops are left out unless this or `cause` asks for them."""
    words: str = ""


def matching(
    history: History, filters: Filters, *columns: str, problem: str | None = None
) -> pl.DataFrame:
    """Returns the rows of the history that pass the filters, with these columns or else all."""
    tests = [pl.lit(True) if problem is None else pl.col("problem") == problem]
    if filters.since is not None:
        tests.append(pl.col("time") >= filters.since)
    if filters.until is not None:
        tests.append(pl.col("time") < filters.until)
    if filters.team is not None:
        tests.append(pl.col("team").fill_null(NO_KEY) == filters.team)
    if filters.cause is not None:
        tests.append(pl.any_horizontal(pl.col("cause", "category") == filters.cause))
    if filters.blame is not None:
        tests.append(pl.col("blame") == filters.blame)
    elif filters.cause is None:
        tests.append(pl.col("blame") != "planned")
    rows = history.packed.lazy().filter(tests)
    if words := filters.words.lower().split():
        text = pl.concat_str(_SEARCHED, separator="\n", ignore_nulls=True).str.to_lowercase()
        found = (pl.col("text").str.contains(word, literal=True) for word in words)
        rows = rows.with_columns(text=text).filter(*found)
    return as_text(rows.select(columns or history.packed.columns).collect())


def _known_sum(name: str) -> pl.Expr:
    return pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()).alias(name)


def is_mostly_costed(rows: pl.DataFrame) -> bool:
    """Returns whether enough losses are known for their sum, or a ranking by them, to be fair."""
    return 2 * (rows["lost_h"].count() + rows["assumed_lost_h"].count()) >= max(rows.height, 1)


def _costliest_first(totals: pl.DataFrame, key: str) -> pl.DataFrame:
    order = ["cost", pl.sum_horizontal("lost_h", "assumed_lost_h"), "count", "last", key]
    return totals.sort(order, descending=[True] * 4 + [False], nulls_last=True)


def by_event(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns one row per event, costliest first, described by its most telling interruption."""
    totals = (
        rows.sort(pl.col("run_id").is_null(), maintain_order=True)
        .group_by("event_id")
        .agg(
            pl.col("id", "run_id", "name", "job_id", "cluster", "team", "node").first(),
            pl.col("blame", "category", "cause", "problem", "joined_by", "shared").first(),
            pl.col("time").min(),
            *map(_known_sum, ("accelerators", *_COSTS)),
            last=pl.col("time").max(),
            count=pl.len(),
        )
    )
    return _costliest_first(totals, "event_id")


def by_problem(history: History, filters: Filters) -> pl.DataFrame:
    """Returns one row per problem: costliest first, or commonest if most costs are unknown.

    `bars` counts it in equal parts of the window. `recent`, `before` and `trend` are from `trends`.
    """
    described = ("problem", "blame", "category", "cause")
    rows = matching(history, filters, *described, "run_id", "time", *_COSTS)
    totals = rows.group_by("problem").agg(
        pl.col("blame", "category", "cause").first(),
        *map(_known_sum, _COSTS),
        count=pl.len(),
        runs=pl.col("run_id").drop_nulls().n_unique(),
        unlogged=pl.col("run_id").null_count(),
        first=pl.col("time").min(),
        last=pl.col("time").max(),
    )
    totals = totals.join(trends(history, filters), on="problem", how="left")
    totals = _costliest_first(totals, "problem")
    if not is_mostly_costed(rows):
        totals = totals.sort("count", descending=True, maintain_order=True)
    return totals.with_columns(bars=_bars(rows, totals["problem"], window(history, filters)))


def window(history: History, filters: Filters) -> tuple[float, float] | None:
    """Returns the part of the filters' window that the files cover; None if there is none."""
    if history.span is None:
        return None
    start = max(history.span[0], filters.since or -np.inf)
    end = min(history.span[1], filters.until or np.inf)
    return (start, end) if start < end else None


def _bars(rows: pl.DataFrame, problems: pl.Series, span: tuple[float, float] | None) -> pl.Series:
    counts = np.zeros((len(problems), BARS), np.int64)
    if span and (dated := rows.drop_nulls("time")).height:
        places = dated["problem"].cast(pl.Enum(problems)).to_physical().to_numpy()
        parts = (dated["time"].to_numpy() - span[0]) / (span[1] - span[0]) * BARS
        np.add.at(counts, (places, parts.astype(int).clip(0, BARS - 1)), 1)
    return pl.Series(counts).arr.to_list()


def compared_periods(history: History, filters: Filters) -> tuple[float, float, float] | None:
    """Returns the three edges of the two equal periods that a trend compares.

    The later one is the window if that has a start, and else its last seven days. The files must
    cover nine tenths of each: if they do not, a long window is compared by its last seven days
    too, and otherwise the result is None. So it is if no job ran in the earlier one.
    """
    if (span := window(history, filters)) is None or history.span is None:
        return None
    whole, end = span[1] - span[0], span[1]
    lengths = [7 * DAY] if filters.since is None else [whole, min(whole, 7 * DAY)]
    # An export also lists jobs that began long before it, so its first start proves nothing.
    known = list(history.facts.covered.values()) or [[history.span]]
    for length in lengths:
        edges = end - 2 * length, end - length, end
        ran = (pl.col("start") < edges[1]) & (pl.col("seen_until") > edges[0])
        is_covered = least_covered(known, np.array(edges)).min() >= 0.9
        if is_covered and history.facts.jobs.select(ran.any()).item():
            return edges
    return None


def trends(history: History, filters: Filters) -> pl.DataFrame:
    """Returns each problem's count in the `recent` period and the one `before`, and its `trend`.

    That is `new` if it never occurred earlier, `rising` or `falling` if chance does not explain the
    difference, and else `unclear`. The test is binomial, with false discoveries held to 5%. It
    counts an outage once, and a job's own error once a day for each run or user, since a crash
    loop's failures are not independent.
    """
    columns = {"problem": pl.String, "recent": pl.UInt32, "before": pl.UInt32, "trend": pl.String}
    if (edges := compared_periods(history, filters)) is None:
        return pl.DataFrame(schema=columns)
    time = pl.col("time")
    recent, before = time >= edges[1], time.is_between(*edges[:2], closed="left")
    occasion = (
        pl.when(blame="infrastructure")
        .then(pl.col("event_id").hash())
        .otherwise(pl.struct(pl.coalesce("run_id", "user", "name", "id"), time // DAY).hash())
    )
    used = ("problem", "time", "blame", "event_id", "run_id", "user", "name", "id")
    counts = (
        matching(history, replace(filters, since=None), *used)
        .group_by("problem")
        .agg(
            recent=recent.sum(),
            before=before.sum(),
            now=occasion.filter(recent).n_unique(),
            then=occasion.filter(before).n_unique(),
            is_new=(time.min() >= edges[1]) & ~time.has_nulls(),
        )
        .filter(pl.col("recent") + pl.col("before") > 0)
    )
    now, then = (counts[name].to_numpy().astype(np.int64) for name in ("now", "then"))
    p_values = np.minimum(1, 2 * scipy.special.bdtr(np.minimum(now, then), now + then, 0.5))
    # Six occasions are the fewest that can give p < 0.05, so rarer problems are no tests at all.
    testable, changed = now + then >= 6, np.zeros(counts.height, bool)
    if testable.any():
        changed[testable] = scipy.stats.false_discovery_control(p_values[testable]) <= ALPHA
    verdicts = np.where(changed, np.where(now > then, "rising", "falling"), "unclear")
    trend = pl.when("is_new").then(pl.lit("new")).otherwise(pl.Series(verdicts, dtype=pl.String))
    return counts.with_columns(trend=trend).select(list(columns))
