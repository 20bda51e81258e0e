"""Puts every source on one clock: finds each one's year and zone, and reconciles them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import polars as pl

from trainledger.clocks import zones
from trainledger.clocks.host_clock import Doubts, fit_trainers_to_scripts
from trainledger.clocks.reconciling import reconcile
from trainledger.clocks.stamped import (
    LOCAL,
    YEARLESS,
    Stamped,
    named,
    rewritten,
    stamped,
)
from trainledger.records import Clock, Reading
from trainledger.units import HOUR


def settle_clocks(readings: Sequence[Reading]) -> tuple[list[Reading], list[str], Doubts]:
    """The readings with their times in UTC, notes on what had to be assumed, and what is in doubt.

    `clock` stays `RELATIVE` where there is no date, and `YEARLESS` where no file gives a year.
    """
    files, notes = [stamped(reading) for reading in readings], list[str]()
    _find_years(files, notes)
    fit_trainers_to_scripts(files, notes)
    _zones_from_shared_steps(files, notes)
    _zones_from_neighbours(files)
    for file in files:
        file.localise()
    doubts = reconcile(files, notes)
    if assumed := [f for f in files if f.zoneless and f.zone is None and not f.shift]:
        notes.append(
            f"{named(assumed)}: times without a zone are read as UTC. "
            "If they are local times, give --timezone."
        )
    return [rewritten(file) for file in files], notes, doubts


def _find_years(files: Sequence[Stamped], notes: list[str]) -> None:
    """From the nearest dated line of the file, else its job's files, else any of its cluster."""
    lacking = [file for file in files if (file.clock == YEARLESS).any()]
    if not lacking:
        return
    known: dict[object, list[float]] = defaultdict(list)
    for file in files:
        if (dated := file.dated()).size:
            for key in (file.cluster, (file.cluster, file.job)):
                known[key] += [dated.min(), dated.max()]
        if (starts := file.reading["jobs"]["start"].drop_nulls()).len():
            known[file.cluster] += starts.gather_every(starts.len() // 50 + 1).to_list()
    unknown = []
    for file in lacking:
        rows = np.flatnonzero(file.clock == YEARLESS)
        rows = rows[np.argsort(file.line[rows], kind="stable")]
        if (dated_rows := np.flatnonzero(file.clock <= LOCAL)).size:
            dated_rows = dated_rows[np.argsort(file.line[dated_rows], kind="stable")]
            before = np.maximum(np.searchsorted(file.line[dated_rows], file.line[rows]) - 1, 0)
            file.time[rows] = zones.beside(file.time[rows], file.time[dated_rows[before]])
        else:
            times = (file.job and known.get((file.cluster, file.job))) or known[file.cluster]
            file.time[rows] = zones.near(file.time[rows], np.sort(np.array(times, dtype=float)))
            if not times:
                unknown.append(file)
                continue
        file.clock[rows] = LOCAL
    if unknown:
        notes.append(f"{named(unknown)}: no stamp has a year, so durations are known, dates not.")


def _zones_from_shared_steps(files: Sequence[Stamped], notes: list[str]) -> None:
    """Finds the zone of a console log from a file in epoch time that has the same steps."""

    def stepping(clock: Clock) -> list[Stamped]:
        return [f for f in files if f.reading["steps"]["clock"].first() == clock]

    exact = stepping(Clock.UTC)
    if not exact:
        return
    spans = np.array([f.reading["steps"]["time"].to_numpy()[[0, -1]] for f in exact])
    found = defaultdict(list)
    for file in stepping(Clock.LOCAL):
        if file.zone or file.reading.source.options.timezone:
            continue
        first, last = file.reading["steps"]["time"].to_numpy()[[0, -1]]
        close = (spans[:, 0] < last + 15 * HOUR) & (spans[:, 1] > first - 15 * HOUR)
        for index in np.flatnonzero(close)[:50]:
            if offset := _offset_of_steps(file.reading["steps"], exact[index].reading["steps"]):
                file.zone = zones.offset_name(offset)
                found[file.zone].append(file)
                break
    notes += [
        f"{named(group)}: read in the zone {zone}, which makes its steps agree with another file."
        for zone, group in found.items()
    ]


def _offset_of_steps(local: pl.DataFrame, exact: pl.DataFrame) -> float | None:
    columns = ["step", "time", "loss"]
    both = local.select(columns).join(exact.select(columns).head(200), on="step")
    both = both.filter(pl.col("loss").is_close(pl.col("loss_right"), rel_tol=1e-3).fill_null(True))
    apart = (both["time"] - both["time_right"]).drop_nulls().to_numpy()
    if apart.size < 3 or (np.abs(apart) < 60).mean() > 0.2:
        return None
    return zones.whole_offset(float(np.median(apart)), 20, 20)


def _zones_from_neighbours(files: Sequence[Stamped]) -> None:
    """Its job's zone, else the option, else the only one in its folder or, for a file that is
    no trainer's, in its cluster."""

    def keys(file: Stamped) -> tuple[object, object, object]:
        folder = PurePath(file.reading.source.path).parent
        return (file.cluster, file.job or file), (file.cluster, folder), file.cluster

    stated: dict[object, set[str]] = defaultdict(set)
    for file in files:
        if file.zone:
            for key in keys(file):
                stated[key].add(file.zone)
    for file in files:
        if file.zone or not file.zoneless:
            continue
        job, folder, cluster = (stated.get(key, set()) for key in keys(file))
        around = folder or (set() if file.trains else cluster)
        file.zone = min(job, default=file.reading.source.options.timezone)
        if file.zone is None:
            file.zone, file.guessed = min(around) if len(around) == 1 else None, True
