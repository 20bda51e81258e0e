"""Selects job rows from the Parquet of each export, so that a booking loads only those it needs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import polars as pl

from trainledger.arrays import emptied_into
from trainledger.clocks import days
from trainledger.clocks.exports import Export
from trainledger.clocks.file_times import times_in
from trainledger.clocks.findings import ExportClock
from trainledger.ledger.logs import in_order_of_location, merged_jobs
from trainledger.records import JOB_NUMBER, SCHEMAS, Reading, Source
from trainledger.workspace.cache.blobs import Blobs

COLUMNS = SCHEMAS["jobs"].names()
JOB = pl.col("job_id").str.replace("#.*", "")
"""`job_of` as a column."""
JOB_WIDTH = 20
"""Padded to this, job numbers sort as texts."""


@dataclass(frozen=True, kw_only=True)
class RowFilter:
    """Passes the rows that have one of these jobs or names, or start on one of these days."""

    jobs: Collection[str] = ()
    names: Collection[str] = ()
    days: int = 0

    def test(self) -> pl.Expr:
        lists: dict[str, list[Any]] = {
            "job": [job_of(job) for job in self.jobs],
            "name": list(self.names),
            "day": list(days.numbers(self.days)),
        }
        tests = [pl.col(column).is_in(values) for column, values in lists.items() if values]
        tests += [JOB_NUMBER.is_in(lists["job"]).fill_null(False)] if self.jobs else []
        return reduce(or_, tests) if tests else pl.lit(False)


def job_of(job_id: str) -> str:
    """Drops the restart number of a JobSet, whose restarts may stand in for one another."""
    return job_id.partition("#")[0]


class JobRows:
    """The job rows of some exports, each given with the blob of its rows."""

    def __init__(self, blobs: Blobs, exports: Mapping[Source, str]) -> None:
        self._blobs = blobs
        self._sources = {source.id: source for source in in_order_of_location(exports)}
        self._names = {source.id: name for source, name in exports.items()}

    def select(
        self, test: pl.Expr, *columns: str | pl.Expr, of: Collection[str] | None = None
    ) -> pl.DataFrame | None:
        """Returns the rows that pass, of all exports or those `of` these ids; None without one."""
        names = [self._names[key] for key in self._sources if of is None or key in of]
        if not names:
            return None
        contents = self._blobs.scratch.setdefault("exports", {})
        contents |= {name: self._blobs.content(name) for name in names if name not in contents}
        rows = pl.scan_parquet([contents[name] for name in names]).filter(test)
        return rows.select(columns).collect()

    def excerpts(self, test: pl.Expr, of: Collection[str] | None = None) -> dict[str, Reading]:
        """Returns the rows that pass by source id, as written, with each one's `position`.

        Each has its export's latest row too, which dates the export.
        """
        marked, passes = (*COLUMNS, "position", "source_id"), test.alias("passes")
        if (rows := self.select(test | pl.col("is_latest"), *marked, passes, of=of)) is None:
            return {}
        found, first = {}, 0
        for count, key in rows["source_id"].rle().struct.unnest().rows():
            part, first = rows.slice(first, count), first + count
            if part["passes"].any():
                found[key] = Reading(self._sources[key], {"jobs": part.drop("source_id", "passes")})
        return found

    def _all_rows(self, source_id: str) -> pl.DataFrame:
        """Loads an export. A blank column is not decoded, and as a literal takes no memory."""
        from pyarrow import BufferReader, parquet

        content = self._blobs.content(self._names[source_id])
        about = parquet.read_metadata(BufferReader(content))
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = (group.column(at) for group in groups for at in range(group.num_columns))
        filled = {
            chunk.path_in_schema
            for chunk in chunks
            if not chunk.statistics or chunk.statistics.null_count < chunk.num_values
        }
        rows = pl.read_parquet(content, columns=[c for c in (*COLUMNS, "position") if c in filled])
        # Polars would copy all columns at once, whenever they meet one that is in a single piece.
        rows = emptied_into(rows, pl.Series.rechunk)
        blank = {name: kind for name, kind in SCHEMAS["jobs"].items() if name not in filled}
        return rows.with_columns(**{name: pl.lit(None, kind) for name, kind in blank.items()})

    def settled(
        self,
        test: pl.Expr | None,
        clocks: Mapping[str, ExportClock],
        clusters: Mapping[str, str | None],
    ) -> pl.DataFrame:
        """Returns each job once and in UTC: those with a row that passes, or all without a test."""
        readings: Iterable[Reading]
        if test is None:  # Nothing else holds these, so each is freed as it is merged.
            readings = (Reading(s, {"jobs": self._all_rows(s.id)}) for s in self._sources.values())
        else:
            found = self.select(test, "job")
            jobs = [] if found is None else found["job"].drop_nulls().unique().to_list()
            readings = self.excerpts(test | pl.col("job").is_in(jobs) if jobs else test).values()
        merged = merged_jobs((_on_clock(own, clocks[own.source.id]) for own in readings), clusters)
        if test is None:
            return merged
        return merged.with_columns(job=JOB).filter(test).drop("job")


def _on_clock(reading: Reading, clock: ExportClock) -> Reading:
    export = Export(times_in(reading))
    export.take_clocks(clock)
    return Reading(reading.source, {"jobs": export.settled().select(COLUMNS)})
