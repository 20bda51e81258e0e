"""Makes the timelines of a lane's attempts."""

from collections.abc import Sequence

import numpy as np

from trainledger.ledger.accounts import step_times
from trainledger.ledger.accounts.sync_times import fit_syncs
from trainledger.ledger.accounts.timeline import Timeline
from trainledger.ledger.launches.attempts import AttemptDraft
from trainledger.ledger.launches.marks import Moment
from trainledger.ledger.launches.step_records import StepRecords, median
from trainledger.records import Event

OWN_PACE_RECORDS = 5
"""An attempt with fewer records goes by its run's pace."""


def build_timelines(
    drafts: Sequence[AttemptDraft], source_ids: Sequence[str]
) -> list[Timeline | None]:
    """Returns a timeline for each attempt; None where no step finished or steps have no time."""
    timelines = [_timeline(draft, source_ids) for draft in drafts]
    paces = [timeline.paces() if timeline else np.empty(0) for timeline in timelines]
    pooled = np.concatenate(paces)
    if not pooled.size:
        pooled = np.concatenate([draft.steps["duration_s"] for draft in drafts])
    run_pace = median(pooled[pooled >= 0])
    sizes = {draft.accelerators for draft in drafts} - {None}
    for index, draft in enumerate(drafts):
        if draft.steps.size and not timelines[index] and run_pace > 0 and len(sizes) < 2:
            timelines[index] = timeline = _timeline(draft, source_ids, run_pace)
            paces[index] = timeline.paces() if timeline else paces[index]
    if drafts[0].lane is not None:
        fit_syncs(
            [timeline for timeline in timelines if timeline and timeline.records.size], run_pace
        )
    next_resume = None
    for index in reversed(range(len(drafts))):
        if timeline := timelines[index]:
            enough = timeline.records.size >= OWN_PACE_RECORDS
            if not timeline.divide(median(paces[index]) if enough else run_pace, next_resume):
                timelines[index] = None
        if drafts[index].resume is not None:
            next_resume = drafts[index].resume
    return timelines


def _timeline(
    draft: AttemptDraft, source_ids: Sequence[str], pace_s: float | None = None
) -> Timeline | None:
    if not draft.steps.size:
        return None
    records, ready = draft.steps, draft.latest(Event.TRAIN_START)
    if not (stamped := step_times.is_stamped(draft)):
        if (times := step_times.placed_times(draft, pace_s)) is None:
            return None
        records = records.copy()
        records["time"] = times[1:]
        is_stated = ready is not None and abs(ready.time - times[0]) < 1e-3
        ready = ready if is_stated else Moment(float(times[0]), draft.lead.opening, stamped=False)
        return Timeline(draft, source_ids, records, False, ready)
    records["time"] = step_times.stamped_times(draft)
    timeline = Timeline(draft, source_ids, records, stamped, ready)
    if draft.lead.at_start:
        _starts_to_finishes(timeline)
    return timeline


def _starts_to_finishes(timeline: Timeline) -> None:
    """Converts records of steps' starts into records of their ends.

    A step's start shows that the one before had finished, either then or when the pauses between
    them began.
    """
    starts, draft = timeline.records, timeline.draft
    records = StepRecords.joined([starts[:1].blanked(), starts[:-1]])
    records["source"], records["line"] = starts["source"], starts["line"]
    records["step"], records["time"] = starts["step"] - 1, (times := starts["time"].copy())
    for start, end in sorted(filter(None, (pause.span for pause in draft.pauses)), reverse=True):
        at = int(np.searchsorted(starts["time"], end - 1e-2))
        if 0 < at < times.size and times[at] - end < 1 and start > times[at - 1]:
            times[at] = min(times[at], start)
    if records["step"][0] <= (draft.base or 0):
        timeline.ready = Moment(float(times[0]), timeline.line(0))
        records = records[1:]
    timeline.records = records
