"""Makes one launch of a log and its trackers' records.

The log keeps its steps, their numbers, its settings and its ending. The tracker adds dates, the
times of steps, and whatever the log lacks.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from trainledger.clocks.zones import Floats
from trainledger.ledger.launches.launch import Launch
from trainledger.ledger.launches.marks import Mark
from trainledger.ledger.launches.pieces import Piece, each_step_once
from trainledger.ledger.launches.step_records import NO_STEPS, StepRecords, median
from trainledger.ledger.launches.trackers.matching import TrackerMatch, may_be_at_once
from trainledger.ledger.launches.trackers.numbering import interval_of
from trainledger.records import Clock, Event, Setting

_SAME_TIME_S = 5.0
_UNFLUSHED_S = 1800.0
_LEFT_TO_THE_LOG = (Setting.MODEL, Setting.LAST_STEP, Setting.LENGTH)
"""A log and a tracker spell or count these differently, so a run's launches could not agree."""


def joined(match: TrackerMatch) -> Launch:
    """Returns the launch with the pieces of its records."""
    log, best = match.launch, match.records[0]
    steps = NO_STEPS
    if match.numbering and best.lead.has_dated_steps and may_be_at_once(best, log):
        steps = best.lead.steps.copy()
        steps["step"] = match.numbering.steps
        steps = each_step_once(steps[np.isfinite(steps["time"]) & (steps["step"] >= 0)])
        if match.is_shared:
            first, last = log.lead.steps["step"][0], log.latest.steps["step"][-1]
            steps = steps[(first <= steps["step"]) & (steps["step"] <= last)]
    logged = [piece for part in (log, *match.copies) for piece in part.pieces]
    found = Launch()
    for piece in logged:
        if piece.source.format == "wandb-summary" and not match.is_shared:
            found.add(_run_time_as_sign(piece, best), log.job_id)
        else:
            found.add(_timed(piece, steps, best), log.job_id)
    lead = found.lead
    for record in match.records:
        is_timed = may_be_at_once(record, log) and not match.is_shared
        for piece in record.pieces:
            own = steps if piece is best.lead else NO_STEPS
            found.add(_beside(piece, own, log, lead, is_timed=is_timed), record.job_id)
    return found


def _run_time_as_sign(summary: Piece, record: Launch) -> Piece:
    """Takes from W&B's summary only how far a killed job outlived what its record had flushed.

    After a resume, a run time far beyond that includes the earlier launches.
    """
    first = record.lead.steps["step"][:1]
    most_s = _UNFLUSHED_S if (first > interval_of(record.lead)).any() else np.inf
    marks = [
        replace(mark, kind=Event.ALIVE, time=time, clock=Clock.UTC, duration_s=None)
        for mark in summary.marks
        if 0 < (time := record.start + (mark.duration_s or 0.0)) - record.end < most_s
    ]
    return replace(summary, marks=[] if record.ended else marks)


def _timed(piece: Piece, known: StepRecords, record: Launch) -> Piece:
    """Gives an undated log's steps the tracker's times, and its own pace between and beyond."""
    if piece.has_dated_steps or not (piece.steps.size and known.size):
        return piece
    numbers, (own, is_seconds) = piece.steps["step"], _own_clock(piece)
    knots = known[(numbers[0] <= known["step"]) & (known["step"] <= numbers[-1])]
    # Reported step times show the pauses that a few timestamps would hide.
    enough = min(numbers.size, max(2, numbers.size // 2 * is_seconds))
    if knots.size < (1 if piece.stamped else enough):
        return piece
    at, times = np.interp(knots["step"], numbers, own), np.maximum.accumulate(knots["time"])
    pace = 1.0 if is_seconds or numbers.size == 1 else median(np.diff(times) / np.diff(at))
    last = record.end if record.ended else np.inf
    to_time = _mapping(at, times, pace, (record.start, max(last, times[-1])))
    steps = piece.steps.copy()
    steps["time"] = to_time(own)
    marks = [
        replace(mark, time=float(to_time(np.array(mark.time))), clock=Clock.UTC)
        if piece.stamped and mark.clock == Clock.RELATIVE and mark.time is not None
        else mark
        for mark in piece.marks
    ]
    if piece.stamped and not any(m.kind == Event.TRAIN_START and m.time for m in marks):
        began = max(record.start, float(to_time(np.array(0.0))))  # Elapsed times count from then.
        marks.append(_mark(piece, Event.TRAIN_START, int(steps["line"][0]), began, None))
    return replace(piece, steps=steps, marks=marks, clock=Clock.UTC)


def _own_clock(piece: Piece) -> tuple[Floats, bool]:
    """Returns how far the log had come at each step, and whether that is in seconds."""
    steps, numbers = piece.steps, piece.steps["step"]
    if piece.stamped:
        known = np.isfinite(steps["time"])
        elapsed = np.interp(numbers, numbers[known], steps["time"][known])
        # Elapsed times are cut to seconds, so several steps may share one.
        return np.maximum.accumulate(elapsed) + 1e-6 * np.arange(steps.size), True
    if (known := steps["duration_s"] > 0).any():
        durations = np.where(known, steps["duration_s"], median(steps["duration_s"][known]))
        return np.cumsum(durations * np.diff(numbers, prepend=numbers[0])), True
    return numbers.astype(float), False


def _mapping(
    at: Floats, times: Floats, pace: float, limits: tuple[float, float]
) -> Callable[[Floats], Floats]:
    def to_time(own: Floats) -> Floats:
        outside = np.minimum(own - at[0], 0) + np.maximum(own - at[-1], 0)
        found = np.interp(own, at, times) + pace * outside
        return np.asarray(
            np.clip(found, min(limits[0], times[0]) if pace != 1 else None, limits[1])
        )

    return to_time


def _beside(piece: Piece, steps: StepRecords, log: Launch, lead: Piece, *, is_timed: bool) -> Piece:
    """Returns what a tracker's piece adds to the log, whose fullest piece is now `lead`."""
    stated = (mark for mark in piece.marks if mark.kind == Event.SETTING)
    marks = [replace(mark, time=None) for mark in stated if _is_new(mark, log)]
    if not lead.steps.size:
        timed = [mark for mark in piece.marks if mark.kind != Event.SETTING]
        marks += [_without_ending(mark) if log.ended else mark for mark in timed]
        steps = piece.steps
        if not is_timed:
            marks, steps = [mark for mark in marks if mark.time is None], NO_STEPS
        return replace(piece, steps=steps, marks=marks, lane=lead.lane)
    adds_steps = lead.has_dated_steps and _agree_in_time(steps, lead.steps)
    last_step = int(max([lead.steps["step"][-1], *steps["step"][-1:] * adds_steps]))
    has_work = any(part.has(Event.WORK_START, Event.WORK_END) for part in log.pieces)
    for mark in piece.marks if is_timed else ():
        if mark.kind == Event.LAUNCH:
            marks.append(mark)
        elif mark.kind == Event.END:
            marks.append(replace(_without_ending(mark) if log.ended else mark, after=last_step))
        elif mark.kind == Event.ALIVE and not _outlasts(lead, piece):
            marks.append(replace(mark, after=last_step))
        elif mark.kind == Event.WORK_END and adds_steps and not has_work:
            before = steps["step"][steps["time"] <= (mark.time or 0.0)]
            marks.append(replace(mark, after=int(before[-1]) if before.size else None))
    if not lead.has_dated_steps:
        marks += _signs_at(steps, piece)
    return replace(piece, steps=steps if adds_steps else NO_STEPS, marks=marks, lane=lead.lane)


def _is_new(mark: Mark, log: Launch) -> bool:
    """Returns whether a tracker's setting is one that the log does not settle."""
    if mark.name == Setting.OPTION:
        option = (mark.value or "").partition("=")[0] + "="
        stated = (m.value for p in log.pieces for m in p.marks if m.name == Setting.OPTION)
        return not any(value and value.startswith(option) for value in stated)
    if mark.name == Setting.JOB_ID:
        return log.job_id is None
    if mark.name in _LEFT_TO_THE_LOG and log.lead.steps.size:
        return False
    return mark.name == Setting.TRACKER_ID or mark.name not in log.settings


def _without_ending(mark: Mark) -> Mark:
    """Keeps only the time of a tracker's end. It reports success after many a traceback."""
    return replace(mark, name=None) if mark.kind == Event.END else mark


def _agree_in_time(steps: StepRecords, logged: StepRecords) -> bool:
    known = logged[np.isfinite(logged["time"])]
    times = np.interp(steps["step"], known["step"], known["time"], np.nan, np.nan)
    apart = np.abs(times - steps["time"])
    return bool(median(apart[np.isfinite(apart)]) <= _SAME_TIME_S)


def _outlasts(log: Piece, tracker: Piece) -> bool:
    """Returns whether the log's steps take longer than the record of a killed job, which lacks
    what was never flushed."""
    if log.has_dated_steps:
        return (log.end or 0.0) > (tracker.end or 0.0)
    own, is_seconds = _own_clock(log)
    return is_seconds and own[-1] > (tracker.end or 0.0) - (tracker.start or 0.0)


def _signs_at(steps: StepRecords, piece: Piece) -> list[Mark]:
    """Returns a tracker's steps as timestamped lines among those of the log."""
    rows = zip(*(steps[name].tolist() for name in ("line", "time", "step")), strict=True)
    return [
        _mark(piece, Event.ALIVE, line, time, step - 1) for line, time, step in rows if step > 0
    ]


def _mark(piece: Piece, kind: Event, line: int, time: float, after: int | None) -> Mark:
    unstated: dict[str, Any] = dict.fromkeys(
        ("as_written", "step", "duration_s", "name", "value", "rank")
    )
    return Mark(piece.source.id, line, kind, time, Clock.UTC, **unstated, position=0, after=after)
