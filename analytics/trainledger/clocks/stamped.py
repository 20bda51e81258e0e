"""One source's stamps as arrays, and its records once those are settled."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from trainledger.clocks import zones
from trainledger.clocks.zones import Floats
from trainledger.records import CLOCK, Clock, Reading, Setting
from trainledger.units import counted

UTC, LOCAL, YEARLESS, RELATIVE = range(4)  # the order of `Clock`
_CLOCKS = pl.Series("clock", list(Clock), dtype=CLOCK)
_ENDS = ("faults", "aliases")


@dataclass(eq=False)
class Stamped:
    """The `time` columns of one source, end to end."""

    reading: Reading
    tables: list[str]
    time: Floats
    clock: np.ndarray
    line: np.ndarray
    by_scheduler: np.ndarray
    job: str | None
    zone: str | None
    zoneless: bool
    guessed: bool = False
    """Its zone is a neighbour's, or UTC for want of any."""
    shift: float = 0.0
    settled: Floats = field(init=False)

    @property
    def trains(self) -> bool:
        return bool(self.reading["steps"].height or self.reading["events"].height)

    @property
    def cluster(self) -> str | None:
        return self.reading.source.options.cluster

    def localise(self) -> None:
        wall = (self.clock == LOCAL) | (self.clock == YEARLESS)
        self.settled = self.time
        if wall.any() and (self.shift or self.zone not in (None, "UTC")):
            self.settled = self.time.copy()
            placed = zones.localise(self.time[wall], self.line[wall], self.zone or "UTC")
            self.settled[wall] = placed - self.shift

    def move_line(self, line: int, seconds: float) -> None:
        moved = seconds * (self.line == line)
        self.time, self.settled = self.time + moved, self.settled + moved

    def dated(self) -> Floats:
        return self.time[self.clock <= LOCAL]

    def extent(self) -> tuple[float, float] | None:
        times = self.settled[self.clock <= LOCAL]
        return (times.min(), times.max()) if times.size else None


def job_of(reading: Reading) -> str | None:
    """The job that a file belongs to: the one that its text names, else the one its path does."""
    events = reading["events"]
    if events.height and (naming := events["name"] == Setting.JOB_ID).any():
        stated = events["value"].filter(naming).drop_nulls().unique()
        if stated.len() == 1:
            return str(stated[0])
    return reading.source.job_id


def named(files: Sequence[Stamped]) -> str:
    first = files[0].reading.source.path
    return first if len(files) == 1 else f"{first} and {counted(len(files) - 1, 'other file')}"


def stamped(reading: Reading) -> Stamped:
    tables = [name for name, frame in reading.tables.items() if frame.height and name != "jobs"]

    def column(name: str, kind: type) -> np.ndarray:
        parts = [_numbers(reading[table][name]) for table in tables]
        joined = np.concatenate(parts) if parts else np.empty(0)
        if kind is not float and joined.dtype.kind == "f":
            joined = np.nan_to_num(joined, nan=RELATIVE)
        return joined.astype(kind, copy=False)

    time, clock = column("time", float), column("clock", np.int8)
    clock[np.isnan(time)] = RELATIVE
    local_jobs = reading["jobs"].height > 0 and (reading["jobs"]["clock"] != Clock.UTC).any()
    line, events = column("line", np.uint32), reading["events"]
    return Stamped(
        reading=reading,
        tables=tables,
        time=time,
        clock=clock,
        line=line,
        by_scheduler=np.isin(line, events["line"].filter(events["by_scheduler"]).to_numpy()),
        job=job_of(reading),
        zone=reading.source.zone,
        zoneless=bool(((clock == LOCAL) | (clock == YEARLESS)).any() or local_jobs),
    )


def _numbers(column: pl.Series) -> np.ndarray:
    """Clocks as their codes. Most columns keep one clock, which saves a query for each file."""
    if column.name != "clock":
        return column.to_numpy()
    if not column.has_nulls() and column.min() == column.max():
        return np.full(column.len(), list(Clock).index(column[0]), np.int8)
    return column.to_physical().to_numpy()


def _clock_column(codes: np.ndarray) -> pl.Series:
    if (codes == codes[0]).all():
        return _CLOCKS.new_from_index(int(codes[0]), codes.size)
    return _CLOCKS.gather(codes)


def job_times(jobs: pl.DataFrame, file: Stamped) -> pl.DataFrame:
    """A job that would end before it starts, on the night clocks go back, ends the later time."""
    local = (jobs["clock"] == Clock.LOCAL).fill_null(False).to_numpy()
    if not local.any():
        return jobs
    columns, floor = [], np.full(jobs.height, -np.inf)
    for name in ("submit", "start", "end", "as_of"):
        wall = jobs[name].to_numpy()
        earlier, later = zones.readings_of(wall, file.zone or "UTC")
        placed = np.where(earlier < floor, later, earlier)
        floor = np.fmax(floor, placed)
        columns.append(
            pl.Series(name, np.where(local, placed - file.shift, wall), nan_to_null=True)
        )
    return jobs.with_columns(*columns, pl.col("clock").replace(Clock.LOCAL, Clock.UTC))


def rewritten(file: Stamped) -> Reading:
    if not file.zoneless:
        return file.reading
    tables, at = dict(file.reading.tables), 0
    clocks = np.where(file.clock == LOCAL, UTC, file.clock)
    for name in file.tables:
        frame = tables[name].clone()
        rows = slice(at, at := at + frame.height)
        if name in _ENDS:
            moved_s = np.nan_to_num(file.settled[rows] - frame["time"].to_numpy())
            frame = frame.with_columns(pl.col("end") + moved_s)
        for column in (
            pl.Series("time", file.settled[rows], nan_to_null=True),
            _clock_column(clocks[rows]),
        ):
            frame.replace_column(frame.get_column_index(column.name), column)
        tables[name] = frame
    if file.reading["jobs"].height:
        tables["jobs"] = job_times(tables["jobs"], file)
    return Reading(file.reading.source, tables)
