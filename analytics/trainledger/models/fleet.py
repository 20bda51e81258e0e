"""Builds a fleet's history as arrays: its servers, their faults and the jobs that they ran."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import polars as pl

from trainledger.books import Analysis
from trainledger.diagnosis.triage.quarantine import with_open_repairs
from trainledger.errors import InputError
from trainledger.models.intervals import Floats, Indices
from trainledger.models.usage import Usage, usage_rows
from trainledger.units import DAY, MINUTE, counted

Window = tuple[float | None, float | None]
GROUPINGS = ("rack", "batch", "firmware")
MAX_FLEET_SIZE = 2_000_000
PLANNED = pl.col("category").is_in(["scheduler", "user"]).fill_null(False)
_SAME_EPISODE_S = 5 * MINUTE
_LISTED_SHARE = 0.8
"""Jobs, inventories and telemetry list the fleet if they name this share of its failed servers."""
_ORIGIN_WITHIN_S = 30 * DAY


@dataclass(frozen=True, kw_only=True, eq=False)
class Fleet:
    """The history of one cluster. Servers are numbered by their row in `servers`."""

    servers: pl.DataFrame
    """`node` (null for one known only from the fleet's size), the `GROUPINGS`, and `installed`."""
    faults: pl.DataFrame
    """`books.FAULTS` with `server`, in order of time."""
    telemetry: pl.DataFrame
    """`server`, `time`, `metric` and `value`, in order of time."""
    usage: Usage | None
    by_use: bool
    """Faults show only while a server runs a job, so its exposure is its time in jobs."""
    start: float
    end: float
    dated: bool
    size_known: bool
    """False where servers that never failed may be missing."""
    notes: tuple[str, ...] = ()
    cluster: str | None = None

    @property
    def size(self) -> int:
        return self.servers.height

    @property
    def exposure_name(self) -> str:
        return "each server's time in jobs" if self.by_use else "each server's calendar time"

    @cached_property
    def times(self) -> Floats:
        return self.faults["time"].to_numpy()

    @cached_property
    def struck(self) -> Indices:
        """The server of each fault."""
        return self.faults["server"].to_numpy().astype(np.intp)

    @cached_property
    def entered(self) -> Floats:
        """When each server's history begins."""
        installed = self.servers["installed"].fill_null(self.start).to_numpy().copy()
        np.minimum.at(installed, self.struck, self.times)
        return np.asarray(np.maximum(installed, self.start))

    @cached_property
    def episodes(self) -> pl.DataFrame:
        """Overlapping faults taken as one, by `server` and `start`, with their first `fault`'s row.

        A fault joins an episode while the server is down or has only just failed. `end` equals
        `start` where no repair time is known.
        """
        rows = max(len(self.struck), 1)
        server, order = np.divmod(np.sort(self.struck * rows + np.arange(len(self.struck))), rows)
        time = self.times[order]
        back = np.fmax(self.faults["end"].to_numpy()[order], time)
        # Each server is moved to a stretch of its own, so that one running maximum serves all.
        stretch = server * (self.end - self.start + DAY) - self.start
        busy = np.maximum.accumulate(np.maximum(back, time + _SAME_EPISODE_S) + stretch)
        first = np.flatnonzero(time + stretch >= np.r_[-np.inf, busy[:-1]][: len(busy)])
        ends = np.maximum.reduceat(back, first) if len(first) else np.empty(0)
        columns = {"server": server[first], "start": time[first], "end": ends}
        return pl.DataFrame(columns | {"fault": order[first]})

    def exposure_since(self, since: float) -> Floats:
        """Returns seconds for which each server was watched."""
        calendar = np.maximum(self.end - np.maximum(self.entered, since), 0)
        if self.usage is None or not self.by_use:
            return calendar
        return np.minimum(self.usage.busy_s(since), calendar)

    @cached_property
    def exposure(self) -> Floats:
        return self.exposure_since(self.start)


def in_window(column: str, window: Window) -> pl.Expr:
    """Returns the test that a column of times lies in the window."""
    return pl.col(column).is_between(window[0] or -np.inf, window[1] or np.inf)


def clusters(analysis: Analysis) -> list[str]:
    """Returns the named clusters, the one with most faults first."""
    frames = (
        analysis.scan(name).select(pl.col("cluster").unique()) for name in ("jobs", "servers")
    )
    faults = dict(analysis.faults["cluster"].drop_nulls().value_counts().iter_rows())
    names = {name for frame in frames for name in frame.collect(engine="streaming")["cluster"]}
    names |= {*faults, *(run.cluster for run in analysis.runs)}
    return sorted(filter(None, names), key=lambda name: (-faults.get(name, 0), name))


def _usable_faults(faults: pl.DataFrame) -> tuple[pl.DataFrame, bool, list[str]]:
    """Returns the unplanned faults on the commoner clock, whether that has dates, and notes."""
    timed = faults.filter(pl.col("time").is_not_null() & pl.col("node").is_not_null())
    unplanned = timed.filter(~PLANNED)
    dated = 2 * unplanned["dated"].sum() >= unplanned.height
    kept = unplanned.filter(pl.col("dated") == dated)
    reasons = {
        "without a time or a server": faults.height - timed.height,
        "of planned work": timed.height - unplanned.height,
        "on another clock (dates, against days into a trace)": unplanned.height - kept.height,
    }
    notes = [f"Left out: {counted(n, 'fault record')} {why}." for why, n in reasons.items() if n]
    ordered = kept if kept["time"].is_sorted() else kept[np.argsort(kept["time"].to_numpy())]
    return ordered, dated, notes


def _server_table(
    names: pl.Series, inventory: pl.DataFrame, size: int | None, dated: bool
) -> pl.DataFrame:
    if size is not None and not max(1, len(names)) <= size <= MAX_FLEET_SIZE:
        raise InputError(
            f"Fleet size: {size:,} cannot be right, as the files name "
            f"{counted(len(names), 'server')}. Give from {max(1, len(names)):,} to "
            f"{MAX_FLEET_SIZE:,}, counting those that never failed."
        )
    same_clock = (pl.col("clock") != "relative") == dated
    facts = inventory.group_by("node").agg(
        *(pl.col(name).drop_nulls().last() for name in GROUPINGS),
        installed=pl.col("time").filter(same_clock).min(),
    )
    padded = names.extend_constant(None, (size or len(names)) - len(names))
    return padded.to_frame("node").join(facts, "node", "left", maintain_order="left")


def _time_range(faults: pl.DataFrame, usage: pl.DataFrame, dated: bool) -> tuple[float, float]:
    columns = faults["time"], faults["end"], usage["start"], usage["end"]
    times = pl.Series([edge for own in columns for edge in (own.min(), own.max())]).drop_nulls()
    if times.is_empty():
        return 0.0, 0.0
    start, end = float(times.to_numpy().min()), float(times.to_numpy().max())
    return 0.0 if not dated and 0 <= start <= _ORIGIN_WITHIN_S else start, end


def _size_note(named: int, size: int | None, known: bool) -> list[str]:
    if size is not None and size > named:
        return [f"Assumed: {size - named:,} more servers ran throughout and never failed."]
    if size is None and not known:
        return [
            f"The files name {counted(named, 'server')}, but fault records leave out those that "
            "never failed. Give the fleet size, which rates per server need."
        ]
    return []


_IN_USE = WeakValueDictionary[object, Fleet]()
"""Several pages ask for the same history, which takes 35 bytes for each job."""


def fleet_history(
    analysis: Analysis,
    fleet_size: int | None = None,
    *,
    cluster: str | None = None,
    window: Window = (None, None),
) -> Fleet | None:
    """Returns one cluster's history on one clock; None if the files name no server or span no time.

    Where there are several clusters or clocks, the default is the one with most faults. Files
    that name no cluster belong to every cluster.
    """
    given = analysis, fleet_size, cluster, window
    if (found := _IN_USE.get(given) or _history(*given)) is not None:
        _IN_USE[given] = found
    return found


def _history(
    analysis: Analysis, fleet_size: int | None, cluster: str | None, window: Window
) -> Fleet | None:
    known = clusters(analysis)
    chosen = cluster or next(iter(known), None)
    here = pl.col("cluster").is_null() | pl.col("cluster").eq_missing(chosen)
    faults, dated, notes = _usable_faults(analysis.faults.filter(here))
    if len(known) > 1 and cluster is None:
        notes.append(
            f"Only the cluster {chosen} is shown, of {len(known)}, with any files that name none. "
            "Choose another cluster to see its figures."
        )
    runs = [run for run in analysis.runs if run.cluster in (None, chosen) and run.dated == dated]
    on_clock = (pl.col("clock") != "relative").fill_null(True) == dated
    rows, members = usage_rows(runs, analysis.scan("jobs").filter(here & on_clock), faults)
    # A topology lists every machine on the network, so it does not say which are the fleet's.
    described = pl.col("switch").is_null() | pl.any_horizontal(
        pl.col(*GROUPINGS, "time").is_not_null()
    )
    inventory = analysis.servers.filter(here & described)
    telemetry = analysis.telemetry.filter(here & on_clock)
    failing = faults["node"].unique()
    others = pl.concat([members["node"], inventory["node"], telemetry["node"]])
    names = pl.concat([failing, others]).drop_nulls().unique().sort()
    start, end = _time_range(faults, rows, dated)
    start, end = max(start, window[0] or -np.inf), min(end, window[1] or np.inf)
    if names.is_empty() or end <= start:
        return None
    faults = with_open_repairs(faults)
    if window != (None, None):
        faults = faults.filter(pl.col("time").is_between(start, end))
        telemetry = telemetry.filter(pl.col("time").is_between(start, end))
        rows = rows.with_columns(
            pl.col("start", "end").clip(start, end),
            pl.col("unexplained") & pl.col("end").is_between(start, end),
        )
    servers = _server_table(names, inventory, fleet_size, dated)
    number = pl.col("node").cast(pl.Enum(names)).to_physical().cast(pl.Int64).alias("server")
    listed = failing.is_in(others.unique().implode()).sum()
    size_known = fleet_size is not None or listed >= _LISTED_SHARE * len(failing)
    in_jobs = failing.is_in(members["node"].unique().implode())
    by_use = not rows.is_empty() and in_jobs.all() and not (faults["origin"] == "table").any()
    return Fleet(
        servers=servers,
        faults=faults.with_columns(number, end=pl.when("open").then(end + 1).otherwise("end")),
        telemetry=telemetry.drop_nulls(["node", "value"])
        .select(number, pl.col("time").fill_null(end).clip(upper_bound=end), "metric", "value")
        .sort("time"),
        usage=Usage.of(rows, members.with_columns(number), servers.height),
        by_use=by_use,
        start=start,
        end=end,
        dated=dated,
        size_known=size_known,
        cluster=chosen,
        notes=(*_size_note(len(names), fleet_size, size_known), *notes),
    )
