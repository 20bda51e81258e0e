"""Records which servers ran each job, and which were in jobs that failed without explanation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from trainledger import hosts
from trainledger.arrays import emptied_into
from trainledger.books import Run
from trainledger.models.endings import EXPLAINS_WITHIN_S
from trainledger.models.intervals import Flags, Floats, Indices

_ROWS = pl.Schema(
    {"start": pl.Float64, "end": pl.Float64, "gang": pl.Int64, "unexplained": pl.Boolean}
)
_FEW_MEMBERS = 200_000
"""Up to this many, going through every gang is quicker than picking some."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Usage:
    """The servers' time in jobs, one element per job or attempt.

    A gang is a distinct set of servers, which is stored once.
    """

    start: Floats
    end: Floats
    gang: Indices
    unexplained: Flags
    members: sparse.csr_array
    """Gangs by servers."""

    @classmethod
    def of(cls, rows: pl.DataFrame, members: pl.DataFrame, servers: int) -> "Usage | None":
        if members.is_empty():
            return None
        gang = rows["gang"].to_numpy()
        cells = members["gang"].to_numpy(), members["server"].to_numpy()
        shape = max(gang.max(), cells[0].max()) + 1, servers
        return cls(
            start=rows["start"].to_numpy(),
            end=rows["end"].to_numpy(),
            gang=gang,
            unexplained=rows["unexplained"].to_numpy(),
            members=sparse.csr_array((np.ones(members.height), cells), shape=shape),
        )

    def spread(self, gangs: Indices, amounts: Floats) -> Floats:
        """Gives each amount to every server of its gang, and adds up by server."""
        if self.members.nnz <= _FEW_MEMBERS:
            totals = np.bincount(gangs, amounts, self.members.shape[0])
            return np.asarray(self._by_server @ totals)
        used, place = np.unique(gangs, return_inverse=True)
        return np.asarray(np.bincount(place, amounts, len(used)) @ self.members[used], dtype=float)

    @cached_property
    def _by_server(self) -> sparse.csc_array:
        return self.members.T

    @cached_property
    def length_s(self) -> Floats:
        return self.end - self.start

    def busy_s(self, since: float) -> Floats:
        """Returns each server's seconds in jobs since a time."""
        lengths = np.clip(self.end - since, 0, self.length_s)
        return np.asarray(self._by_server @ np.bincount(self.gang, lengths, self.members.shape[0]))


def _attempt_rows(runs: Sequence[Run], gangs: dict[tuple[str, ...], int]) -> pl.DataFrame:
    """Returns a row per attempt. A failure with suspects adds a zero-length row for them."""
    rows = []
    for run in runs:
        unblamed = {failure.attempt: failure for failure in run.failures if failure.node is None}
        for index, attempt in enumerate(run.attempts):
            if attempt.launch is None or attempt.end is None:
                continue
            failure = unblamed.get(index)
            suspects = failure.suspects if failure else ()
            unexplained = failure is not None and failure.category in (
                "unknown",
                "hardware",
                "network",
            )
            if suspects:
                rows.append(
                    (attempt.end, attempt.end, gangs.setdefault(suspects, len(gangs)), True)
                )
            if attempt.nodes:
                gang = gangs.setdefault(attempt.nodes, len(gangs))
                rows.append((attempt.launch, attempt.end, gang, unexplained and not suspects))
    return pl.DataFrame(rows, _ROWS, orient="row")


def _explained(rows: pl.DataFrame, members: pl.DataFrame, faults: pl.DataFrame) -> pl.Series:
    """Returns the row numbers of failed jobs that ended within ten minutes of a fault on their
    servers."""
    failed = rows.with_row_index().filter("unexplained")
    if failed.is_empty():
        return failed["index"]
    faulty = members.filter(pl.col("node").is_in(faults["node"].unique().implode()))
    near = (
        failed.join(faulty, "gang")
        .sort("end")
        .join_asof(
            faults.select("node", "time"),
            left_on="end",
            right_on="time",
            by="node",
            strategy="nearest",
            tolerance=EXPLAINS_WITHIN_S,
            check_sortedness=False,
        )
    )
    return near.drop_nulls("time")["index"].unique()


def usage_rows(
    runs: Sequence[Run], jobs: pl.LazyFrame, faults: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the usage of attempts and of jobs without a log, and the gangs' members.

    The columns are `start, end, gang, unexplained`, and `gang, node`.
    """
    gangs: dict[tuple[str, ...], int] = {}
    attempts = _attempt_rows(runs, gangs)
    logged = list({a.job_id for run in runs for a in run.attempts if a.job_id and a.nodes})
    unlogged = (
        jobs.with_columns(end=pl.coalesce("end", "seen_until"))
        .filter(
            ~pl.col("job_id").is_in(pl.Series(logged, dtype=pl.String).implode()).fill_null(False),
            pl.col("end") >= pl.col("start"),
            pl.col("node_list").is_not_null(),
        )
        .select(
            "start",
            "end",
            pl.col("node_list").cast(pl.Categorical(pl.Categories.random())),
            unexplained=pl.col("state").is_in(["FAILED", "NODE_FAIL"]).fill_null(False),
        )
        .collect(engine="streaming")
    )
    lists = unlogged["node_list"].unique().cast(pl.String).sort()
    numbers = [gangs.setdefault(hosts.canonical_names(text), len(gangs)) for text in lists]
    places = unlogged["node_list"].cast(pl.Enum(lists)).to_physical()
    rows = unlogged.with_columns(gang=pl.Series(numbers, dtype=pl.Int64).gather(places))
    rows = rows.select(_ROWS.names()).cast(_ROWS)
    del unlogged, places
    members = pl.DataFrame(
        {
            "gang": np.repeat(np.arange(len(gangs)), np.array([len(g) for g in gangs], dtype=int)),
            "node": pl.Series([node for gang in gangs for node in gang], dtype=pl.String),
        }
    )
    explained = pl.int_range(pl.len()).is_in(
        _explained(rows, members, faults).cast(pl.Int64).implode()
    )
    rows = pl.concat([attempts, rows.with_columns(pl.col("unexplained") & ~explained)])
    return emptied_into(rows, pl.Series.rechunk), members
