"""Puts every file's records on one clock, and keeps each scheduler row once."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from trainledger.arrays import blank_columns, emptied_into
from trainledger.clocks.findings import Guess, JobClock
from trainledger.clocks.host_clock import Doubts
from trainledger.clocks.settling import settle_clocks
from trainledger.clocks.zones import WallClock
from trainledger.ledger.clusters import clusters_of
from trainledger.ledger.job_records import each_job_once
from trainledger.notices import Notice
from trainledger.records import EMPTY, Clock, Reading, Source

_MANY_JOBS = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Logs:
    """The records of all sources. Each frame also has `source_id` and `cluster`."""

    sources: Mapping[str, Source]
    clusters: Mapping[str, str | None]
    """Each source's cluster, by its id. A job's output has one only if the user gave it."""
    readings: tuple[Reading, ...]
    """In order of location, with their times in UTC."""
    as_read: Mapping[str, Reading]
    """The readings with their times as written, which no later file can change."""
    signals: pl.DataFrame
    jobs: pl.DataFrame
    exports_to_match: tuple[Reading, ...]
    """The exports without the clocks that rows borrow from other jobs. Empty if none does."""
    faults: pl.DataFrame
    outages: pl.DataFrame
    aliases: pl.DataFrame
    servers: pl.DataFrame
    telemetry: pl.DataFrame
    collectives: pl.DataFrame
    doubts: Doubts
    leaps: Mapping[str, Sequence[tuple[float, float]]]
    """By source id: the start and end of each hour that a log without a zone skips on a night when
    clocks go forward. It lies between two of the log's timestamps, and may never have passed."""
    host_clocks: Mapping[str, WallClock]
    """By source id, for a job's output: the clock of that job's scheduler and servers."""
    guessed_lines: pl.DataFrame
    """The signals and faults of system logs that state no zone or no year, as written."""
    job_clocks: tuple[JobClock, ...] = ()
    other_jobs: Collection[str] = ()
    """The ids of jobs whose logs are not among these files."""
    notices: tuple[Notice, ...] = ()

    def jobs_to_match(self) -> pl.DataFrame:
        """Returns the jobs among which a launch without a job id looks for its own, by time."""
        exports = self.exports_to_match
        return merged_jobs(exports, self.clusters) if exports else self.jobs


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What the other files of a workspace say about those that are being settled."""

    clusters: Mapping[str, str | None]
    guesses: Mapping[str, Guess] | None
    other_jobs: Collection[str] = ()


def in_order_of_location(sources: Iterable[Source]) -> list[Source]:
    """Sorts sources by absolute path, so that results do not depend on the order given."""
    return sorted(sources, key=lambda source: (source.location or source.path, source.id))


def settle(readings: Iterable[Reading], around: Surroundings | None = None) -> Logs:
    """Puts the readings on one clock and merges them. Order and duplicates do not matter."""
    as_read = {reading.source.id: reading for reading in readings}
    sources = in_order_of_location(reading.source for reading in as_read.values())
    ordered = [as_read[source.id] for source in sources]
    settled = settle_clocks(ordered, around.guesses if around else None)
    clusters = {key: around.clusters[key] for key in as_read} if around else None
    clusters = clusters or clusters_of(settled.readings)

    def gathered(name: str) -> pl.DataFrame:
        return _gathered(settled.readings, clusters, name)

    uptime = pl.col("clock") == Clock.RELATIVE
    return Logs(
        sources={source.id: source for source in sources},
        clusters=clusters,
        readings=settled.readings,
        as_read=as_read,
        signals=gathered("signals").with_columns(time=pl.when(~uptime).then("time")),
        jobs=merged_jobs(settled.readings, clusters),
        exports_to_match=settled.exports_to_match,
        faults=gathered("faults"),
        outages=gathered("outages"),
        aliases=gathered("aliases"),
        servers=gathered("servers"),
        telemetry=gathered("telemetry"),
        collectives=gathered("collectives"),
        doubts=settled.doubts,
        leaps=settled.leaps,
        host_clocks=settled.host_clocks,
        guessed_lines=settled.guessed_lines,
        job_clocks=settled.job_clocks,
        other_jobs=around.other_jobs if around else (),
        notices=settled.notices,
    )


def merged_jobs(readings: Iterable[Reading], clusters: Mapping[str, str | None]) -> pl.DataFrame:
    """Returns each job once, from readings that are on one clock and in order of location."""
    jobs = _gathered(readings, clusters, "jobs")
    if jobs.height > _MANY_JOBS:  # Polars would copy all columns at once, and fill in blank ones.
        jobs = emptied_into(jobs, pl.Series.rechunk)
        jobs = jobs.with_columns(**blank_columns(jobs))
    return each_job_once(jobs)


def _gathered(
    readings: Iterable[Reading], clusters: Mapping[str, str | None], name: str
) -> pl.DataFrame:
    having = [reading for reading in readings if reading[name].height]
    # Beside an empty frame, a literal column would be written out in full.
    frame = pl.concat([reading[name] for reading in having] or [EMPTY[name]])
    owner = np.repeat(np.arange(len(having)), [reading[name].height for reading in having])

    def spread(values: Iterable[str | None]) -> pl.Series:
        return pl.Series(list(values), dtype=pl.String).gather(owner)

    cluster = spread(clusters[reading.source.id] for reading in having)
    if name == "jobs":
        given = spread(reading.source.options.cluster for reading in having)
        cluster = given.fill_null(frame["cluster"]).fill_null(cluster)
    return frame.with_columns(
        source_id=spread(reading.source.id for reading in having), cluster=cluster
    )
