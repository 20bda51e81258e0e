"""Checks a lane's entries against the rest of its logs. Time that fails a check is unknown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trainledger.ledger.accounts import step_times
from trainledger.ledger.accounts.entries import Entry
from trainledger.ledger.accounts.lanes import Extent
from trainledger.ledger.accounts.timeline import Timeline
from trainledger.ledger.accounts.unknowns import Unknown
from trainledger.ledger.launches.attempts import AttemptDraft
from trainledger.ledger.launches.launch import is_tracked
from trainledger.records import Ending, Event
from trainledger.units import DAY, MINUTE

_SLACK_S = 2 * MINUTE
_FACTOR = 1.5
"""Two figures for the same time contradict each other if one is this many times the other."""
_LEAST_SHARE = 0.05
_OUTSIDE_S = 10 * MINUTE
_USUAL_OVERHEAD_S = 15 * MINUTE
"""Start-up and shutdown may take this long, or a quarter of the attempt, and log nothing."""


class Doubt(NamedTuple):
    """A period that failed a check, and why."""

    start: float
    end: float
    why: Unknown


def find_doubts(draft: AttemptDraft, timeline: Timeline | None, extent: Extent) -> Iterator[Doubt]:
    """Yields the periods of an attempt that its durations, totals or scheduler row contradict."""
    start, end = extent.launch.time, extent.end.time
    yield from (Doubt(*leap, Unknown.CLOCK_CHANGE) for leap in draft.leaps)
    if timeline is None or timeline.ready is None:
        if draft.ending == Ending.COMPLETED:  # Training that completes has productive time.
            ready = draft.latest(Event.TRAIN_START)
            yield Doubt(ready.time if ready else start, end, Unknown.UNSEEN_STEPS)
        return
    began, worked = timeline.ready.time, timeline.last_work.time
    if is_tracked(draft.lead) and not timeline.pace_s > 0:  # One record shows no pace.
        yield Doubt(start, worked, Unknown.UNTIMED_STEPS)
    if _durations_overflow(timeline, end - start):
        yield Doubt(start, end, Unknown.DURATIONS_DISAGREE)
    if _total_disagrees(timeline, end - start):
        yield Doubt(start, end, Unknown.TOTAL_DISAGREES)
    if draft.clock_back_s > (end - start) / 2:
        yield Doubt(start, end, Unknown.CLOCK_GOES_BACK)
    if _leaves_time_unexplained(timeline, end - start):
        yield Doubt(start, began, Unknown.TIME_UNEXPLAINED)
        yield Doubt(worked, end, Unknown.TIME_UNEXPLAINED)
    if _steps_take_no_time(timeline, worked - began):
        yield Doubt(start, end, Unknown.TIME_UNEXPLAINED)
    if _overlong_last_pause(timeline):
        yield Doubt(float(timeline.bounds[-1]), end, Unknown.TIME_UNEXPLAINED)
    if draft.buffered_steps:
        yield Doubt(
            worked, min(end, worked + draft.buffered_steps * timeline.pace_s), Unknown.LOG_STOPS
        )
    if draft.bounded_by == "total":
        yield Doubt(worked, end, Unknown.TIME_UNEXPLAINED)
    if row := draft.row:
        if began < row.start - _OUTSIDE_S:
            yield Doubt(start, row.start, Unknown.OUTSIDE_JOB)
        if row.end is not None and worked > row.end + _OUTSIDE_S:
            yield Doubt(row.end, end, Unknown.OUTSIDE_JOB)


def _durations_overflow(timeline: Timeline, wall_s: float) -> bool:
    """Returns whether the reported step times add up to far more than the attempt lasted.

    Durations from a guessed pattern are weaker evidence than timestamps, and do not count against
    them.
    """
    draft = timeline.draft
    if draft.lead.source.inferred and draft.lead.stamped:
        return False
    spans = step_times.reported_spans(draft)
    return spans is not None and float(spans[1:].sum()) > _FACTOR * wall_s + _SLACK_S


def _total_disagrees(timeline: Timeline, wall_s: float) -> bool:
    """Returns whether the trainer's total is far below its steps' time or above the attempt's."""
    draft = timeline.draft
    totals = [mark.duration_s for mark in draft.marks.get(Event.END, ()) if mark.duration_s]
    if not totals:
        return False
    too_long = draft.afresh and min(totals) > _FACTOR * wall_s + _SLACK_S  # A resume may add up.
    return too_long or float(np.sum(timeline.work)) > _FACTOR * max(totals) + _SLACK_S


def _steps_take_no_time(timeline: Timeline, training_s: float) -> bool:
    """Returns whether guessed steps fill so little of the loop that they must be misread."""
    blocks = (block for block in (*timeline.timed, *timeline.untimed) if block.basis == "inferred")
    paused = sum(block.end - block.start for block in blocks if block.account == "evaluation")
    crowded_out = training_s > _SLACK_S and paused > (1 - _LEAST_SHARE) * training_s
    instant = timeline.work.size > 1 and not timeline.work.sum() > 0
    return timeline.draft.lead.source.inferred and (crowded_out or instant)


def _overlong_last_pause(timeline: Timeline) -> bool:
    """Returns whether a guessed pause after the last step far outlasts every gap between steps.

    Only its closing line is logged, and that may belong to the next launch.
    """
    draft, gaps = timeline.draft, np.diff(timeline.bounds)
    tail_s = timeline.last_work.time - timeline.bounds[-1]
    unopened = any(p.after == draft.last_step and p.length is None for p in draft.pauses)
    is_long = tail_s > max(_USUAL_OVERHEAD_S, 10 * gaps.max(), gaps.sum())
    return bool(draft.lead.source.inferred and unopened and is_long)


def _leaves_time_unexplained(timeline: Timeline, wall_s: float) -> bool:
    """Returns whether estimated steps leave more of the attempt than start-up explains.

    An unknown trainer's step time may leave out data loading, and a job script may run other
    stages.
    """
    lead = timeline.draft.lead
    guessed = not lead.stamped and (
        lead.source.inferred or lead.sampled or lead.steps.blank("duration_s").all()
    )
    bounded = timeline.draft.bounded_by == "script" or (
        not timeline.stamped and any(map(is_tracked, timeline.draft.pieces))
    )
    if not (guessed or bounded) or timeline.ready is None:
        return False
    around_s = wall_s - (timeline.last_work.time - timeline.ready.time)
    return around_s > max(_USUAL_OVERHEAD_S, wall_s / 4)


def apply_doubts(entries: Iterable[Entry], found: Iterable[Doubt]) -> list[Entry]:
    """Returns the entries with all doubtful time booked as unknown."""
    entries = [
        _as_unknown(entry, Unknown.LONG_SILENCE) if _is_long_silence(entry) else entry
        for entry in entries
    ]
    for doubt in found:
        entries = [part for entry in entries for part in _rebooked(entry, doubt)]
    return entries


def _is_long_silence(entry: Entry) -> bool:
    """Returns whether the entry is over a day of silence, which may hide a launch or steps."""
    silent = entry.account in ("idle", "startup") or entry.phase in ("initialise", "warmup")
    return silent and entry.held is True and entry.end - entry.start > DAY


def _rebooked(entry: Entry, doubt: Doubt) -> Iterator[Entry]:
    start, end = max(entry.start, doubt.start), min(entry.end, doubt.end)
    if end <= start or entry.account == "unknown":
        yield entry
        return
    if entry.start < start:
        yield entry.part(entry.start, start)
    yield _as_unknown(entry.part(start, end), doubt.why)
    if end < entry.end:
        yield entry.part(end, entry.end)


def _as_unknown(entry: Entry, why: Unknown) -> Entry:
    return entry._replace(
        account="unknown", phase=None, basis="inferred", incident=None, slow_s=0.0, note=why.value
    )
