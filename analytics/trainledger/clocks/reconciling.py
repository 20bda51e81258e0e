"""Moves sources of one job that disagree by a whole zone offset."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import PurePath

import numpy as np
import polars as pl

from trainledger.clocks import zones
from trainledger.clocks.host_clock import Doubts, move_hosts_lines
from trainledger.clocks.stamped import (
    Stamped,
    job_times,
    named,
)
from trainledger.records import Event
from trainledger.units import HOUR

_OPENINGS = [Event.WRAPPER_START, Event.LAUNCH]


def reconcile(files: Sequence[Stamped], notes: list[str]) -> Doubts:
    logs = defaultdict(list)
    for file in files:
        if file.job and file.trains and file.extent():
            logs[file.job].append(file)
    _reconcile_within_jobs(logs, notes)
    doubts = move_hosts_lines(files, notes)
    _reconcile_with_scheduler(files, logs, notes)
    return doubts


def _reconcile_within_jobs(logs: Mapping[str, list[Stamped]], notes: list[str]) -> None:
    """Moves a file, such as standard error, that is a whole zone off its job's fullest log."""
    moved = defaultdict(list)
    for files in logs.values():
        lead = max(files, key=lambda file: file.reading["steps"].height)
        for file in files:
            unsure = file is not lead and file.zoneless and not file.reading.source.zone
            if unsure and file.cluster == lead.cluster and (offset := _file_ahead_by(file, lead)):
                file.shift += offset
                file.localise()
                moved[offset].append(file)
    notes += [
        f"{named(group)}: moved by {zones.offset_name(-offset)}, a whole zone offset, to agree "
        "with the other output of its job."
        for offset, group in moved.items()
    ]


def _file_ahead_by(file: Stamped, lead: Stamped) -> float | None:
    """A late ending alone proves nothing: hangs and time limits last whole hours too."""
    (first, last), (began, ended) = file.extent() or (0, 0), lead.extent() or (0, 0)
    ours, theirs = file.reading["steps"]["step"], lead.reading["steps"]["step"]
    offset = zones.whole_offset(first - began, 120, 120)
    if ours.len():
        twins = offset and (ours[0], ours[-1]) == (theirs[0], theirs[-1])
        return offset if twins and abs(last - ended - (offset or 0)) <= 120 else None
    if offset and ended - began > 600 and -120 <= last - offset - ended <= HOUR:
        return offset
    if last < ended - 600 and (file.reading["events"]["kind"] == Event.END).any():
        launches = (lead.reading["events"]["kind"] == Event.TRAIN_START).sum()
        if last < began - 120 or launches == 1:
            return zones.whole_offset(last - ended, 120, 780)
    return None


def _reconcile_with_scheduler(
    files: Sequence[Stamped], logs: Mapping[str, list[Stamped]], notes: list[str]
) -> None:
    """Moves whichever of a job's row and its logs is less sure of its zone."""
    for export in files:
        if not logs or not export.reading["jobs"].height:
            continue
        wanted = export.reading["jobs"].filter(pl.col("job_id").is_in(list(logs)))
        rows = defaultdict(list)
        for job, start, end in job_times(wanted, export).select("job_id", "start", "end").rows():
            if start is not None:
                rows[job].append((start, end))
        ahead = {job: _log_ahead_by(logs[job], spans) for job, spans in rows.items()}
        offsets = [offset for offset in ahead.values() if offset]
        if not offsets:
            continue
        moved = [file for job, offset in ahead.items() if offset for file in logs[job]]
        sure = all(not (file.zoneless and file.guessed) for file in moved)
        if sure and export.zoneless and len(offsets) >= len(ahead) / 2:
            offset = sorted(offsets)[len(offsets) // 2]
            system = [
                f for f in files if f.guessed and not f.trains and f.cluster == export.cluster
            ]
            moved = [export, *(f for f in system if not f.reading["jobs"].height)]
            for file in moved:
                file.shift = -offset
            other = "its jobs' logs"
        else:
            moved = [file for file in moved if file.zoneless]
            for file in moved:
                file.shift += ahead[file.job] or 0.0
            if len(offsets) == len(ahead) and len(set(offsets)) == 1:
                moved += _move_neighbours(moved, files, ahead, offsets[0])
            other = "the scheduler's rows"
        for file in moved:
            file.localise()
        if moved:
            notes.append(
                f"{named(moved)}: moved by {zones.offset_name(-moved[0].shift)}, a whole zone "
                f"offset, to agree with {other}. If that is wrong, give --timezone."
            )


def _move_neighbours(
    moved: Sequence[Stamped], files: Sequence[Stamped], listed: Container[object], offset: float
) -> list[Stamped]:
    """Logs in the same folder keep the same clock, though the export leaves their jobs out."""
    folders = {PurePath(file.reading.source.path).parent for file in moved}
    beside = [
        file
        for file in files
        if file.trains
        and file.guessed
        and not file.shift
        and file.job not in listed
        and PurePath(file.reading.source.path).parent in folders
    ]
    for file in beside:
        file.shift = offset
    return beside


def _log_ahead_by(
    files: Sequence[Stamped], rows: Sequence[tuple[float, float | None]]
) -> float | None:
    extents = [extent for file in files if (extent := file.extent())]
    first, last = min(start for start, _ in extents), max(end for _, end in extents)

    def fits(offset: float) -> bool:
        return all(
            any(start - 120 <= time - offset <= (end or np.inf) + 300 for start, end in rows)
            for time in (first, last)
        )

    if not fits(0.0):
        offsets = [zones.whole_offset(first - start, 120, 780) for start, _ in rows]
        offsets += [zones.whole_offset(last - end, 300, 120) for _, end in rows if end]
    elif any(abs(first - start) < 1800 for start, _ in rows):
        return None
    elif any(file.reading["events"]["kind"].is_in(_OPENINGS).any() for file in files):
        # A long or unfinished job spans its log in either zone, so only the launch can tell.
        offsets = [zones.whole_offset(first - start, 5, 120) for start, _ in rows]
    else:
        return None
    return next((offset for offset in offsets if offset and fits(offset)), None)
