"""Slurm and a job script stamp by the host's clock. A trainer in a container may keep another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import polars as pl

from trainledger.clocks import zones
from trainledger.clocks.stamped import LOCAL, UTC, Stamped, job_times, named
from trainledger.records import Clock, Event
from trainledger.units import DAY, HOUR, MINUTE, duration

Doubts = dict[tuple[str, int], float]
"""By source id and line: how far back a kill was moved that may have ended a hang instead."""

_SKEW_S = 120.0
_SAME_SEASON_S = 7 * DAY
"""Kills this close together are taken to be on the same side of a change to summer time."""


def fit_trainers_to_scripts(files: Sequence[Stamped], notes: list[str]) -> None:
    """Where a job script states its zone, the trainer's first stamp shows whether it shares it."""
    in_utc = []
    for file in files:
        if not (file.zone and file.zoneless and file.trains):
            continue
        events = file.reading["events"]
        starts = (events["kind"] == Event.WRAPPER_START) & (events["clock"] == Clock.UTC)
        if not starts.any():
            continue
        line, began = events.filter(starts).select("line", "time").row(0)
        later = np.flatnonzero((file.clock == LOCAL) & (file.line > line) & ~file.by_scheduler)
        if not later.size:
            continue
        wall = file.time[later[[file.line[later].argmin()]]]
        lead_s = zones.readings_of(wall, file.zone)[0][0] - began
        fits_utc = -_SKEW_S <= wall[0] - began < 45 * MINUTE
        if fits_utc and abs(wall[0] - began - lead_s) >= HOUR:
            in_utc.append(file)
        elif off := _offset_after_script(lead_s):
            file.zone = zones.offset_name(wall[0] - began - lead_s + off)
            notes.append(
                f"{named([file])}: the trainer's stamps only fit its script's start if they are "
                f"in the zone {file.zone}, so they are read in it."
            )
    jobs = {(file.cluster, file.job) for file in in_utc if file.job}
    in_utc += [f for f in files if (f.cluster, f.job) in jobs and f.trains and not f.zone]
    for file in in_utc:
        file.clock[(file.clock == LOCAL) & ~file.by_scheduler] = UTC
    if in_utc:
        notes.append(
            f"{named(in_utc)}: the trainer's stamps fit the job script's only as UTC, so they are "
            "read as UTC."
        )


def _offset_after_script(lead_s: float) -> float | None:
    """The zone offset in the time from a script's start to its trainer's first line. An hour or
    two may be a real wait."""
    offset = zones.whole_offset(lead_s, _SKEW_S, 780)
    return offset if offset and not 0 < offset < 3 * HOUR else None


def _move_scripts(files: Sequence[Stamped], notes: list[str]) -> dict[Stamped, float]:
    """Moves a script's stamps that state no zone. Gives how far ahead its host is, where known."""
    ahead: dict[Stamped, float] = {}
    for file in files:
        events = file.reading["events"]
        if not file.zoneless or Event.WRAPPER_START not in events["kind"]:
            continue
        starts = events["line"].filter(events["kind"] == Event.WRAPPER_START).to_numpy()
        lines, times = _trainers_stamps(file)
        rows = np.flatnonzero((file.clock == LOCAL) & np.isin(file.line, starts))
        for line, time in dict(
            zip(file.line[rows].tolist(), file.settled[rows], strict=True)
        ).items():
            at = lines.searchsorted(line)
            if at == lines.size or ((line < starts) & (starts < lines[at])).any():
                continue  # The trainer never spoke after this start.
            if offset := _offset_after_script(times[at] - time):
                if offset > 0 and _killed_after_its_work(file, files):
                    continue  # The host's clock is not behind, so the script did take that long.
                file.move_line(line, offset)
                ahead[file] = -offset
            elif -_SKEW_S <= times[at] - time < 15 * MINUTE:
                ahead.setdefault(file, 0.0)
    if moved := [file for file, offset in ahead.items() if offset]:
        notes.append(
            f"{named(moved)}: the job script's stamps are moved by "
            f"{zones.offset_name(-ahead[moved[0]])}, a whole zone offset, to agree with the "
            "trainer's."
        )
    return ahead


def _killed_after_its_work(file: Stamped, files: Sequence[Stamped]) -> bool:
    """Whether Slurm stamped a kill of this job no earlier than the trainer's line before it."""
    (lines, times), keys = _trainers_stamps(file), set(_job_keys(file))
    for other in files:
        kills = other.by_scheduler & (other.clock == LOCAL)
        if kills.any() and keys.intersection(_job_keys(other)):
            before = lines.searchsorted(other.line[kills]) - 1 if other is file else -1
            if (other.settled[kills] >= times[before] - _SKEW_S).any():
                return True
    return False


@dataclass(kw_only=True)
class _Kill:
    """A line of the scheduler's in a job's output."""

    file: Stamped
    line: int
    time: float
    ahead_s: float
    """How much later it is stamped than the trainer's line beside it."""
    offset: float | None
    """The zone offset that would put it within a logging interval of that line."""
    certain: bool
    """No hang can explain that offset."""
    listed: bool
    """An export has its job, and so tells when that ended."""

    @property
    def scheduler(self) -> object:
        return self.file.cluster, PurePath(self.file.reading.source.path).parent


def move_hosts_lines(files: Sequence[Stamped], notes: list[str]) -> Doubts:
    """Moves the script's and Slurm's lines onto the trainer's clock.

    The kill that follows its trainer's last line most closely shows the offset, for all kills in
    its folder and its week. One kill alone cannot tell a zone from a hang of whole hours.
    """
    by_scheduler = defaultdict(list)
    for kill in _kills(files, _move_scripts(files, notes)):
        by_scheduler[kill.scheduler].append(kill)
    moves: list[tuple[_Kill, float, bool]] = []
    for kills in by_scheduler.values():
        kills.sort(key=lambda kill: kill.time)
        times = np.array([kill.time for kill in kills])
        for kill in kills if any(kill.offset for kill in kills) else ():
            if kill.certain and not kill.ahead_s:
                continue  # Its own job shows that the clocks agree.
            low, high = times.searchsorted([kill.time - _SAME_SEASON_S, kill.time + _SAME_SEASON_S])
            near = kills[low:high]
            if offset := min(near, key=lambda one: one.ahead_s).offset:
                alike = [one for one in near if one.offset == offset]
                repeated = alike[-1].time - alike[0].time > 10 * MINUTE
                moves.append((kill, offset, repeated or any(one.certain for one in alike)))
    doubts: Doubts = {}
    moved: dict[tuple[float, bool], dict[Stamped, None]] = defaultdict(dict)
    for kill, offset, certain in moves:
        kill.file.move_line(kill.line, -offset)
        if not (certain or kill.listed):
            doubts[kill.file.reading.source.id, kill.line] = offset
        if not kill.listed:
            moved[offset, certain][kill.file] = None
    for (offset, certain), group in moved.items():
        notes.append(
            f"{named(list(group))}: Slurm's stamps are moved by {zones.offset_name(-offset)}, a "
            "whole zone offset, to agree with the trainer's."
            + f" A hang of {duration(abs(offset))} would look the same: add the scheduler's export "
            "of the job to settle it." * (not certain)
        )
    return doubts


def _kills(files: Sequence[Stamped], hosts_ahead: Mapping[Stamped, float]) -> Iterator[_Kill]:
    killed = [file for file in files if (file.by_scheduler & (file.clock == LOCAL)).any()]
    if not killed:
        return
    of_job = defaultdict(list)
    for file in files:
        if file.trains:
            for key in _job_keys(file):
                of_job[key].append(file)
    starts = _starts_of_jobs(files, {file.job for file in killed if file.job})
    jobs: dict[object, _Job] = {}
    for file in killed:
        key = max(_job_keys(file), key=lambda key: len(of_job[key]))
        if key not in jobs:
            jobs[key] = _Job(of_job[key], starts.get(file.job, []), hosts_ahead)
        if not jobs[key].states_zone:
            yield from _kills_in(file, jobs[key])


class _Job:
    """What all the output of one job says about its clocks."""

    def __init__(
        self,
        files: Sequence[Stamped],
        starts: Sequence[float],
        hosts_ahead: Mapping[Stamped, float],
    ) -> None:
        self.states_zone = any(file.reading.source.zone for file in files)
        """Both clocks are known already."""
        self.lead = max(files, key=lambda file: file.reading["steps"].height)
        self.stamps = {} if self.states_zone else {file: _trainers_stamps(file) for file in files}
        times = np.concatenate([np.empty(0), *(times for _, times in self.stamps.values())])
        self.last = times.max(initial=-np.inf)
        self.listed = bool(starts)
        first = times.min(initial=np.inf)
        on_time = any(-_SKEW_S <= first - start < 30 * MINUTE for start in starts)
        told = (hosts_ahead[file] for file in files if file in hosts_ahead)
        self.host_ahead_s = next(told, 0.0 if on_time else None)
        """As its script's start shows, or its row's."""
        self.relaunched = (self.lead.reading["events"]["kind"] == Event.LAUNCH).sum() > 1
        between = self.lead.reading["steps"]["time"].tail(20).diff().drop_nulls().to_numpy()
        self.record_s = min(between.max(initial=0), 15 * MINUTE)


def _job_keys(file: Stamped) -> list[object]:
    path = PurePath(file.reading.source.path)
    return [(file.cluster, file.job or file), (path.parent, path.name.partition(".")[0])]


def _starts_of_jobs(files: Sequence[Stamped], jobs: set[str]) -> dict[str | None, list[float]]:
    starts = defaultdict(list)
    for export in files:
        if export.reading["jobs"].height:
            rows = job_times(export.reading["jobs"].filter(pl.col("job_id").is_in(jobs)), export)
            for job, start in rows.select("job_id", "start").drop_nulls().rows():
                starts[job].append(start)
    return starts


def _kills_in(file: Stamped, job: _Job) -> Iterator[_Kill]:
    lines, times = job.stamps[file]
    rows = np.flatnonzero(file.by_scheduler & (file.clock == LOCAL))
    for line, time in dict(zip(file.line[rows].tolist(), file.settled[rows], strict=True)).items():
        at = int(lines.searchsorted(line))
        if file is job.lead and 0 < at < lines.size:
            before = times[at - 1]
        else:  # Which of several launches in another file it ended is not known yet.
            before = -np.inf if job.relaunched and file is not job.lead else job.last
        ahead_s, late_s = time - before, job.record_s + MINUTE
        offset = zones.whole_offset(ahead_s, _SKEW_S, late_s) if ahead_s < np.inf else None
        certain = bool(offset and offset < 0)
        if at < lines.size:  # A launcher answers the kill at once, and a relaunch comes after it.
            answer_s = time - times[at]
            if abs(answer_s) <= _SKEW_S:
                ahead_s, offset = 0.0, None
            elif answer_s > 0:
                offset, certain = zones.whole_offset(answer_s, MINUTE, 5) or offset, True
        if job.host_ahead_s is not None:
            ahead_s, offset, certain = job.host_ahead_s, job.host_ahead_s or None, True
        if offset or ahead_s >= -_SKEW_S:
            yield _Kill(
                file=file,
                line=line,
                time=time,
                ahead_s=offset or ahead_s,
                offset=offset,
                certain=certain,
                listed=job.listed,
            )


def _trainers_stamps(file: Stamped) -> tuple[np.ndarray, zones.Floats]:
    """The lines and times, in order of line, of what neither Slurm nor the job script wrote."""
    events = file.reading["events"]
    script = events["line"].filter(events["kind"] == Event.WRAPPER_START).to_numpy()
    rows = np.flatnonzero((file.clock <= LOCAL) & ~file.by_scheduler & ~np.isin(file.line, script))
    rows = rows[np.argsort(file.line[rows], kind="stable")]
    return file.line[rows], file.settled[rows]
