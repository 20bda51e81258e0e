"""Years and zones for system logs and tables that state none.

The guess comes from the files that they came with, and dates their faults. No run depends on it:
to explain an incident, a line is read again on the clock of that incident's own job.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from trainledger.clocks import years
from trainledger.clocks.exports import Export
from trainledger.clocks.file_times import LOCAL, FileTimes
from trainledger.clocks.jobs import Job
from trainledger.clocks.paths import nearest
from trainledger.clocks.zones import Floats, WallClock
from trainledger.records import Clock, Reading
from trainledger.units import DAY

_AS_WRITTEN = {
    "source_id": pl.String,
    "line": pl.Int64,
    "wall": pl.Float64,
    "yearless": pl.Boolean,
    "zone": pl.String,
}


def guess_clocks(
    files: Sequence[FileTimes], exports: Sequence[Export], jobs: Sequence[Job]
) -> None:
    """`files` are those that are no job's output."""
    own = {export.file: export for export in exports}
    by_place = defaultdict(list)
    for file in files:
        if file.zoneless:
            by_place[file.source.options.cluster, file.source.folder].append(file)
    for (cluster, _), group in by_place.items():
        their_exports = [one for one in exports if one.file.source.options.cluster == cluster]
        their_jobs = [job for job in jobs if job.cluster == cluster and job.is_dated]
        source = group[0].source
        local = [export for export in their_exports if export.local.any()]
        clocks = {one.usual for one in nearest(source, local, lambda one: one.file.source)} or {
            job.host_clock for job in nearest(source, their_jobs, lambda job: job.lead.source)
        }
        beside = clocks.pop() if len(clocks) == 1 else WallClock()
        known = _known_times(files, cluster, their_exports, their_jobs, group)
        for file in group:
            _guess_year(file, known)
            _guess_zone(file, own[file].usual if file in own else beside)


def _known_times(
    files: Sequence[FileTimes],
    cluster: str | None,
    exports: Sequence[Export],
    jobs: Sequence[Job],
    wanting: Sequence[FileTimes],
) -> Floats:
    if not any(file.yearless for file in wanting):
        return np.empty(0)
    known = [time for job in jobs for time in job.extent() or ()]
    for export in exports:
        starts = export.rows.filter(pl.col("clock") != Clock.RELATIVE)["start"].drop_nulls()
        known += starts.gather_every(starts.len() // 50 + 1).to_list()
    for file in files:
        if file.source.options.cluster == cluster and file.is_dated and not file.notices:
            known += file.extent() or ()
    return np.array(known)


def _guess_year(file: FileTimes, known: Floats) -> None:
    """The latest year that puts its last line in the week nearest to a known time."""
    if not (rows := file.yearless_rows()).size:
        return
    if not known.size:
        file.note("year_unknown")
        return
    last = file.time[rows[-1]]
    weeks, counts = years.calendar_gap(last, known) // (7 * DAY), years.years_between(last, known)
    file.time[rows] = years.years_later(file.time[rows], counts[weeks == weeks.min()].max())
    file.clock[rows] = LOCAL


def _guess_zone(file: FileTimes, beside: WallClock) -> None:
    given = file.source.zone or file.source.options.timezone
    file.set_clock(WallClock(given) if given else beside)
    if not given:
        file.note("zone_assumed" if beside.is_assumed else "zone_from_jobs")


def lines_as_written(readings: Iterable[Reading]) -> pl.DataFrame:
    """The signals and faults of `readings` whose year or zone had to be guessed."""
    parts = [pl.DataFrame(schema=_AS_WRITTEN)]
    for reading in readings:
        zone = reading.source.zone or reading.source.options.timezone
        guessed = [Clock.YEARLESS.value] if zone else [Clock.YEARLESS.value, Clock.LOCAL.value]
        parts += [
            rows.filter(pl.col("clock").is_in(guessed), pl.col("time").is_not_null()).select(
                source_id=pl.lit(reading.source.id),
                line=pl.col("line").cast(pl.Int64),
                wall="time",
                yearless=pl.col("clock") == Clock.YEARLESS,
                zone=pl.lit(zone, pl.String),
            )
            for rows in (reading["signals"], reading["faults"])
            if rows.height
        ]
    return pl.concat(parts).unique(["source_id", "line"], keep="first", maintain_order=True)


def on_clock_of_job(lines: pl.DataFrame, clock: WallClock, around: float) -> pl.Series:
    """The `time` of rows of `lines_as_written`, for a job with that clock at about that time."""
    wall, yearless = lines["wall"].to_numpy(), lines["yearless"].to_numpy()
    wall = np.where(yearless, years.in_nearest_year(wall, around), wall)
    times = np.empty_like(wall)
    for zone in lines["zone"].unique():
        rows = lines["zone"].eq_missing(zone).to_numpy()
        own = WallClock(zone) if zone else clock
        times[rows] = own.in_order(wall[rows], lines["line"].to_numpy()[rows])
    return pl.Series("time", times)
