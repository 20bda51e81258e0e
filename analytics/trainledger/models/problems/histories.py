"""Puts together the list of interruptions, their events and the time that the files cover."""

from dataclasses import dataclass

import polars as pl

from trainledger.arrays import as_text, emptied_into
from trainledger.models.cluster import Facts
from trainledger.models.problems.events import with_events
from trainledger.models.problems.interruptions import interruptions, packed


@dataclass(frozen=True, eq=False)
class History:
    """Every interruption of a cluster's runs and jobs."""

    facts: Facts
    packed: pl.DataFrame
    """`rows`, in half the memory: every text but the ids is a category."""
    span: tuple[float, float] | None
    """The first and the last time of any run or job; None without dates."""

    @property
    def rows(self) -> pl.DataFrame:
        """`INTERRUPTIONS`, with the columns of `with_events`."""
        return as_text(self.packed)


def history(facts: Facts) -> History:
    """Lists the interruptions, and joins those of one outage."""
    rows = interruptions(facts)
    periods = pl.concat(
        [
            as_text(facts.jobs.group_by("cluster").agg(pl.min("start"), end=pl.max("seen_until"))),
            as_text(rows.select("cluster", start="time", end="time").drop_nulls("end")),
        ]
    )
    spans = periods.group_by("cluster").agg(pl.min("start"), pl.max("end"))
    lengths = dict(spans.select("cluster", pl.col("end") - pl.col("start")).iter_rows())
    whole = spans.select(pl.min("start"), pl.max("end")).row(0) if spans.height else None
    rows = with_events(rows, facts.analysis.servers, lengths)
    return History(facts, emptied_into(rows, packed), whole)
