"""Lists the jobs, interruptions or outages that a figure of an `Overview` adds up."""

from dataclasses import dataclass, replace

import polars as pl

from trainledger.books import ACCOUNTS
from trainledger.models.cluster import sums
from trainledger.models.cluster.facts import UNLOGGED
from trainledger.models.cluster.overview import UNATTRIBUTED, Overview
from trainledger.models.downtime import downtime
from trainledger.units import HOUR

_ACCOUNT = pl.col("account")
HOURS = {
    "allocated": pl.lit(True),
    "covered": ~_ACCOUNT.is_in(["unknown", UNLOGGED]),
    **{name: pl.col("trust") == name for name in ("measured", "estimated")},
    **{name: _ACCOUNT.eq(name) for name in (*ACCOUNTS, UNLOGGED)},
}
"""The figures that are hours of jobs, each with its rows of `Overview.held`."""
COUNTS = {
    "failures": sums.COUNTED,
    "restarts": pl.col("restart_s").is_not_null(),
}
"""The figures that count interruptions, each with its rows."""
FIGURES = (*HOURS, *COUNTS, "lost", "waits", "down", "installed")


@dataclass(frozen=True, kw_only=True)
class Figure:
    """One of `FIGURES`, for all the selected jobs or for some of them."""

    name: str
    group: tuple[str, str] | None = None
    """A grouping and one of its keys."""
    week: int | None = None
    whole_week: bool = False
    """The week is not cut to the window, as one that is compared may begin before it."""
    blame: str | None = None
    cause: str | None = None
    named: str | None = None
    """The name of the jobs."""

    def narrowed(self, overview: Overview) -> Overview:
        """Returns the overview of the figure's group and week."""
        selection = overview.selection
        if self.group:
            selection = replace(selection, only={**selection.only, self.group[0]: self.group[1]})
        if self.week is not None:
            start, end = map(float, overview.facts.week_edges[self.week : self.week + 2])
            since, until = max(start, selection.since or start), min(end, selection.until or end)
            is_inside = since < until and not self.whole_week
            selection = selection.within(*((since, until) if is_inside else (start, end)))
        return Overview(overview.facts, selection)


def rows_behind(overview: Overview, figure: Figure) -> pl.DataFrame:
    """Returns the rows, each with an `amount`. Those that have `job` can be described.

    `overview` is narrowed already. An amount is hours, or seconds for restarts and waits.
    """
    if figure.name in HOURS:
        rows = overview.jobs(HOURS[figure.name]).rename({"hours": "amount"})
        if figure.named:
            rows = rows.filter(
                overview.facts.jobs["name"].gather(rows["job"]).eq_missing(figure.named)
            )
    elif figure.name == "waits":
        started = overview.selection.started(overview.facts, "job", "wait_s")
        rows = started.drop_nulls().rename({"wait_s": "amount"})
    elif figure.name in ("down", "installed"):
        rows = _outages(overview) if figure.name == "down" else _servers(overview)
    else:
        rows = _interruptions(overview, figure)
    return rows


def largest(rows: pl.DataFrame, count: int | None = None) -> pl.DataFrame:
    """Returns rows from `rows_behind` in order of amount: all, or so many."""
    # Ties go by the other columns in turn, so that the first rows are those of the full list.
    ordered = rows.lazy().sort(
        -pl.col("amount").cast(pl.Float64), pl.exclude("amount"), nulls_last=True
    )
    return ordered.slice(0, count).collect()


def _interruptions(overview: Overview, figure: Figure) -> pl.DataFrame:
    """An interruption just outside the window is listed if it lost hours inside."""
    losses = overview.losses
    lost = losses.drop_nulls("interruption").group_by("interruption").agg(amount=pl.sum("lost_h"))
    if figure.name == "lost":
        numbers = pl.concat([overview.interruptions["interruption"], lost["interruption"]])
        rows = overview.facts.interruptions[numbers.unique()]
    else:
        rows = overview.interruptions.filter(COUNTS[figure.name])
    rows = rows.join(lost, "interruption", "left").with_columns(
        pl.when("is_costed").then(pl.col("amount").fill_null(0)),
        is_assumed=pl.col("run_id").is_null(),
    )
    if figure.name == "restarts":
        return rows.with_columns(amount="restart_s")
    if figure.name == "lost":
        loose = losses.filter(cause=UNATTRIBUTED).group_by("job", "blame", "category", "cause")
        rows = pl.concat(
            [rows, loose.agg(amount=pl.sum("lost_h"), is_assumed=False)], how="diagonal"
        )
    wanted = {"blame": figure.blame, "cause": figure.cause}
    return rows.filter(True, **{name: value for name, value in wanted.items() if value})


def _of_cluster(overview: Overview, rows: pl.DataFrame) -> pl.DataFrame:
    cluster = overview.selection.only.get("cluster")
    return rows.filter((pl.col("cluster") == cluster).fill_null(True)) if cluster else rows


def _outages(overview: Overview) -> pl.DataFrame:
    """`amount` is the hours for which the server was out."""
    analysis, (first, last) = overview.facts.analysis, overview.window or (0.0, 0.0)
    span = pl.col("end").fill_null(last).clip(first, last) - pl.col("start").clip(first, last)
    rows = _of_cluster(overview, downtime(analysis.outages, analysis.faults))
    return rows.with_columns(amount=span / HOUR).filter(pl.col("amount") > 0)


def _servers(overview: Overview) -> pl.DataFrame:
    """`amount` is the server's accelerators."""
    return (
        _of_cluster(overview, overview.facts.analysis.servers)
        .group_by("node", "cluster")
        .agg(pl.col("accelerator_type").drop_nulls().last(), amount=pl.max("accelerators"))
    )
