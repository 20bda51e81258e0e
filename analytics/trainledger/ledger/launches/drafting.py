"""Builds the draft of each attempt from its launch's pieces and its scheduler row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from trainledger.books import Evidence
from trainledger.ledger.launches import names
from trainledger.ledger.launches.attempts import AttemptDraft, mark_time, moment
from trainledger.ledger.launches.bounds import extend_to_stated_length
from trainledger.ledger.launches.endings import find_ending
from trainledger.ledger.launches.launch import Launch, completeness, is_tracked
from trainledger.ledger.launches.marks import Mark, Moment
from trainledger.ledger.launches.order import in_order
from trainledger.ledger.launches.pauses import Pause, find_pauses
from trainledger.ledger.launches.pieces import Piece, each_step_once
from trainledger.ledger.launches.scheduler_rows import SchedulerRow
from trainledger.ledger.launches.step_records import StepRecords, median
from trainledger.ledger.launches.syncs import find_syncs
from trainledger.ledger.logs import Logs
from trainledger.records import Clock, Ending, Event, Setting


def draft_attempts(
    launches: Sequence[Launch], rows: Mapping[Launch, SchedulerRow], logs: Logs
) -> list[AttemptDraft]:
    """Builds a draft for each launch, with its scheduler row and its ending, in order."""
    source_ids, doubts = [reading.source.id for reading in logs.readings], logs.doubts
    drafts = in_order([_build_draft(launch, rows.get(launch), source_ids) for launch in launches])
    of_row = defaultdict(list)
    for draft in drafts:
        if draft.row:
            of_row[draft.row, draft.lane].append(draft)
    for (row, _), held in of_row.items():
        _fit_to_row(row, held)
    for draft in drafts:
        if doubts:
            marks = (mark for piece in draft.pieces for mark in piece.marks)
            draft.doubtful_s = max((doubts.get((m.source_id, m.line), 0) for m in marks), default=0)
        _add_leaps(draft, logs.leaps.get(draft.lead.source.id, ()))
        closed = draft.row if draft.closes_job else None
        draft.ending, draft.ending_line = find_ending(_endings(draft, closed), closed)
        if draft.ending != Ending.COMPLETED and _has_reached_last_step(draft):
            draft.ending, draft.ending_line = Ending.COMPLETED, None
        pieces = sorted(
            draft.pieces,
            key=lambda piece: (is_tracked(piece), not piece.is_from_trainer, piece.start or 0.0),
        )
        found = (piece.landmarks for piece in pieces if piece.landmarks)
        draft.landmarks = tuple(sorted(found, key=lambda marks: not marks.anchor))
    return in_order(drafts)


def _endings(draft: AttemptDraft, row: SchedulerRow | None) -> list[Mark]:
    """Returns its endings. A tracker reports success after many a crash, so a row overrules it."""
    marks = draft.marks.get(Event.END, [])
    if draft.steps.size:
        marks = [m for m in marks if (m.name, m.step) != (Ending.CRASHED, 0)]
    tracked = {piece.source.id for piece in draft.pieces if row and row.end and is_tracked(piece)}
    return [m for m in marks if not (m.name == Ending.CLEAN_EXIT and m.source_id in tracked)]


def _add_leaps(draft: AttemptDraft, leaps: Sequence[tuple[float, float]]) -> None:
    """Adds a pause for each hour that the clock skips between two steps."""
    draft.leaps = leaps
    times = draft.steps["time"]
    for start, end in leaps:
        if (times <= start).any() and (times >= end).any():
            after = int(draft.steps["step"][times <= start][-1])
            opening = draft.lead.opening
            draft.pauses.append(
                Pause(account="unknown", after=after, opening=opening, start=start, end=end)
            )


def _build_draft(
    launch: Launch, row: SchedulerRow | None, source_ids: Sequence[str]
) -> AttemptDraft:
    pieces = sorted(launch.pieces, key=completeness, reverse=True)
    elapsed = launch.start == np.inf and row is None
    marks = defaultdict(list)
    for piece in pieces:
        for mark in piece.marks:
            mark.time = mark.time if elapsed else mark.instant
            marks[mark.kind].append(mark)
    steps = _merged_steps(pieces)
    stamps = [mark for kind in marks.values() for mark in kind if mark.time is not None]
    moments = [moment(pick(stamps, key=mark_time)) for pick in (min, max)] if stamps else []
    if pieces[0].stamped and (elapsed or pieces[0].clock != Clock.RELATIVE):
        for index in np.nanargmin(steps["time"]), np.nanargmax(steps["time"]):
            record = steps.row(int(index))
            line = Evidence(source_ids[record["source"]], record["line"])
            moments.append(Moment(record["time"], line))
    draft = AttemptDraft(
        pieces=pieces,
        marks=dict(marks),
        settings=launch.settings,
        cluster=launch.lead.cluster or (row.cluster if row else None),
        job_id=row.job_id if row else launch.job_id,
        row=row,
        may_be_any_job=launch.may_be_any_job,
        steps=steps,
        pauses=find_pauses(pieces, elapsed),
        syncs=find_syncs(pieces),
        elapsed=elapsed,
        dated=not elapsed and all(p.clock != Clock.YEARLESS for p in pieces if p.start is not None),
        launch=min(moments, key=lambda moment: moment.time, default=None),
        last_line=max(moments, key=lambda moment: moment.time, default=None),
    )
    if elapsed and draft.launch:
        draft.launch = Moment(min(0.0, draft.launch.time), pieces[0].opening, stamped=False)
    draft.end = draft.last_line
    _find_resume(draft)
    extend_to_stated_length(draft)
    return draft


def _merged_steps(pieces: Sequence[Piece]) -> StepRecords:
    """Returns the lead piece's steps, and those that pieces on the same kind of clock add."""
    lead = pieces[0]
    parts = [lead.steps]
    for piece in pieces[1:]:
        steps = piece.steps
        if not steps.size:
            continue
        if _kind_of_clock(piece) != _kind_of_clock(lead):
            steps = steps[np.isin(steps["step"], lead.steps["step"])]
            steps["time"] = np.nan
        parts.append(steps)
        if len(parts) > 32:
            parts = [each_step_once(StepRecords.joined(parts))]
    if len(parts) == 1:
        return parts[0].copy()
    return each_step_once(StepRecords.joined(parts))


def _kind_of_clock(piece: Piece) -> tuple[bool, bool, bool]:
    return piece.has_dated_steps, piece.stamped, piece.at_start


def _find_resume(draft: AttemptDraft) -> None:
    """Sets the draft's logging interval, and the checkpoint and step that it starts from.

    `loaded` is the checkpoint's step, and `base` the step before the attempt's first:

    - It loads step 500 and logs 510: both are 500.
    - It says nothing and logs 510: `base` is 509, and `loaded` is None.
    - It loads step 500 of another run and logs 10: `base` is 0, and it is `fresh`.
    """
    numbers = draft.steps["step"]
    if numbers.size > 1:
        draft.interval = max(1, round(median(np.diff(numbers[-200:]))))
    if numbers.size < 3:
        draft.interval = max(draft.interval, draft.number(Setting.LOG_INTERVAL) or 1)
    loads = draft.restores
    stated = [mark.step for mark in loads if mark.step is not None and mark.step >= 0]
    begins = [m.step for m in draft.marks.get(Event.TRAIN_START, ()) if m.step is not None]
    draft.fresh = Event.FRESH_START in draft.marks and not stated
    draft.loaded = stated[-1] if stated else None
    draft.base = begins[0] if begins else 0 if draft.fresh else draft.loaded
    if numbers.size:
        before_first = int(numbers[0]) - 1
        if draft.base is None:
            draft.base = before_first
        elif draft.base > before_first + 1:  # the counter starts again, within one interval of 0
            draft.base = min(0, before_first) if numbers[0] <= draft.interval else before_first
        else:
            draft.base = min(draft.base, before_first)
    if not draft.loaded or (draft.counter_reset and not _loads_own_checkpoint(draft, loads)):
        draft.fresh = draft.fresh or (draft.loaded is not None and (draft.base or 0) <= 0)
        draft.loaded = None


def _loads_own_checkpoint(draft: AttemptDraft, loads: Sequence[Mark]) -> bool:
    """Returns whether it loads from its own save folder. Another run's weights are no resume."""
    own = draft.settings.get(Setting.CHECKPOINT_DIR, "").rstrip("/")
    paths = [mark.value for mark in loads if mark.value]
    paths = paths or [draft.settings.get(Setting.LOAD_DIR, own)]
    return any(not own or names.is_inside(path, own) for path in paths)


def _fit_to_row(row: SchedulerRow, drafts: Sequence[AttemptDraft]) -> None:
    """Takes the first attempt's launch and the last attempt's end from the scheduler's row."""
    first, last = drafts[0], drafts[-1]
    working = [first.first(Event.TRAIN_START), first.last_line]
    if first.lead.has_dated_steps:
        working.append(Moment(float(np.nanmin(first.steps["time"])), row.evidence))
    if all(row.start <= moment.time for moment in working if moment):
        first.launch = Moment(row.start, row.evidence)
    last.closes_job = True
    if row.seen_until is None:
        last.end = last.end or last.launch
        return
    if row.end is not None or last.end is None or row.seen_until > last.end.time:
        last.end = Moment(row.seen_until, row.evidence)


def _has_reached_last_step(draft: AttemptDraft) -> bool:
    """Returns whether the attempt finished the run's last step, and did not die saving it."""
    goal = draft.number(Setting.LAST_STEP)
    is_own_loop = draft.lead.source.inferred or draft.lead.source.format == "text/deepspeed"
    has_no_end_line = is_own_loop or is_tracked(draft.lead)
    if goal is None and draft.last_step is not None and has_no_end_line:
        # Nothing says that a loop which exits cleanly, or at a length that it names, fell short.
        left = (draft.number(Setting.LENGTH) or 0) - draft.last_step
        # The rest is too short to be logged, or is the one step by which counting from 0 is short.
        at_length = draft.ending == Ending.OPEN and 0 <= left < max(draft.interval, 2)
        return at_length or draft.ending == Ending.CLEAN_EXIT
    if goal is None or draft.last_step != goal or draft.lead.at_start:
        return False
    last_saves = [save.finished for save in draft.saves if save.step == goal]
    is_bare = draft.lead.source.inferred and draft.steps.blank("loss").all()
    if is_bare and draft.ending == Ending.CRASHED:
        return any(last_saves)  # A bare counter's total may be that of the first epoch alone.
    return any(last_saves) or not last_saves or draft.ending in (Ending.OPEN, Ending.CLEAN_EXIT)
