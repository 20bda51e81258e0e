"""Finds the caveats that someone who quotes a run's figures should know."""

from collections.abc import Iterator, Mapping, Sequence

from trainledger.clocks.zones import whole_offset
from trainledger.ledger.accounts.booking import Booking
from trainledger.ledger.accounts.pace import overrun_at_end
from trainledger.ledger.accounts.timeline import Timeline
from trainledger.ledger.launches.attempts import AttemptDraft
from trainledger.ledger.launches.scheduler_rows import SchedulerRow, job_family
from trainledger.notices import Fact, Notice, notice
from trainledger.records import Ending, Event

_LISTED = 10


def caveats(
    lanes: Sequence[Booking], unlogged: Mapping[object, Sequence[SchedulerRow]]
) -> list[Notice]:
    """Returns the notices about a run's attempts, resumes, timing, size and missing logs."""
    found = [
        caveat
        for lane in lanes
        for part in (_attempt_caveats, _resume_caveats, _timing_caveats, _slow_ends, _size_caveats)
        for caveat in part(lane)
    ]
    if len(lanes) == 1 and lanes[0].extents:
        found += [*_doubtful_endings(lanes[0]), *_jobs_without_logs(lanes[0], unlogged)]
    return found


def _notice_at(draft: AttemptDraft, code: str, **facts: Fact) -> Notice:
    return notice(code, source_id=draft.lead.source.id, line=draft.lead.first_line, **facts)


def _attempt_caveats(lane: Booking) -> Iterator[Notice]:
    for draft in lane.drafts:
        yield from draft.notices
        for piece in (piece for piece in draft.pieces if piece.renumbered):
            way = "lower" if piece.renumbered > 0 else "higher"
            yield notice("steps_renumbered", source_id=piece.source.id, way=way)
        if draft.counter_reset:
            yield _notice_at(draft, "counter_reset", step=draft.loaded)


def _resume_caveats(lane: Booking) -> Iterator[Notice]:
    drafts = lane.drafts
    for index in sorted(lane.descent.after_gap)[:5]:
        yield _notice_at(drafts[index], "resume_unreached", step=drafts[index].resume)
    if lane.descent.false_starts:
        yield _notice_at(drafts[lane.descent.false_starts[-1]], "false_start")
    sparse = [d.interval for d in drafts[:-1] if d.steps.size and d.interval > 1]
    if sparse:
        yield notice("sparse_logging", interval=max(sparse))
    if drafts[0].lane is not None:
        return
    saved = {save.step for draft in drafts for save in draft.saves}
    guessed = [
        d for d in drafts[1:] if d.lacks_start_up and d.base and saved and d.base not in saved
    ]
    if guessed:
        yield _notice_at(guessed[0], "start_up_unseen")
    first = next((draft for draft in drafts if draft.steps.size), None)
    if first and (first.base or 0) > first.interval and (first.steps.size > 1 or first.loaded):
        yield notice("earlier_work_missing", step=first.base)
    if lane.extents and not saved and any((draft.base or 0) > 0 for draft in drafts[1:]):
        yield notice("no_save_logged")


def _timing_caveats(lane: Booking) -> Iterator[Notice]:
    timelines = [timeline for timeline in lane.timelines if timeline]
    if timelines and all(draft.elapsed for draft in lane.drafts):
        yield notice("loop_only")
    placed = [timeline.draft.lead for timeline in timelines if not timeline.stamped]
    if any(lead.stamped for lead in placed):
        yield notice("steps_by_elapsed")
    for lead in placed:
        if not lead.stamped:
            untimed = lead.steps.blank("duration_s").all()
            yield notice("steps_between_timestamps" if untimed else "steps_by_durations")
    if any(map(_is_loop_unanchored, timelines)):
        yield notice("loop_start_unseen")
    if any(timeline.hides_pauses for timeline in timelines):
        yield notice("pauses_hidden")


def _slow_ends(lane: Booking) -> Iterator[Notice]:
    """Flags last steps that count as productive and may hold a hang, if over 1% of the wall."""
    overruns = [
        (overrun_at_end(timeline.work, timeline.counts), timeline)
        for timeline, kept_until in zip(lane.timelines, lane.descent.kept_until, strict=True)
        if timeline and timeline.records["step"][-1] <= kept_until
    ]
    seconds = sum(overrun for overrun, _ in overruns)
    if seconds and seconds > 0.01 * (lane.end.time - lane.extents[0].launch.time):
        line = max(overruns, key=lambda pair: pair[0])[1].line(-1)
        yield notice(
            "last_steps_overran", source_id=line.source_id, line=line.line, seconds=seconds
        )


def _is_loop_unanchored(timeline: Timeline) -> bool:
    """Returns whether nothing ties its unstamped steps to the clock of its job."""
    draft = timeline.draft
    if timeline.stamped or draft.elapsed:
        return False
    return not draft.first(Event.TRAIN_START) and not any(p.start or p.end for p in draft.pauses)


def _size_caveats(lane: Booking) -> Iterator[Notice]:
    if any(size.running and size.full and size.running < size.full for size in lane.sizes):
        yield notice("smaller_after_failure")


def _doubtful_endings(lane: Booking) -> Iterator[Notice]:
    """Flags a long silence that is booked as a hang but may be a time zone's offset."""
    for draft, timeline in zip(lane.drafts, lane.timelines, strict=True):
        if timeline and draft.end and not draft.row and draft.ending != Ending.OPEN:
            if any(m.as_written and m.time is None for m in draft.marks.get(Event.END, ())):
                yield _notice_at(draft, "ending_on_other_clock")
                return
            silent_s, record_s = draft.end.time - timeline.last_work.time, timeline.work[-1]
            if whole_offset(silent_s, 0, min(2 * record_s + 30, 300)):
                yield _notice_at(draft, "ending_hours_later", seconds=float(silent_s))
                return


def _jobs_without_logs(
    lane: Booking, unlogged: Mapping[object, Sequence[SchedulerRow]]
) -> Iterator[Notice]:
    """Flags jobs like the run's own that have no log: before, between or after its logs."""
    first, last = lane.drafts[0], lane.drafts[-1]
    start, end = lane.extents[0].launch.time, lane.end.time
    before = unlogged.get(job_family(first.row), ()) if first.row and not first.afresh else ()
    after = unlogged.get(job_family(last.row), ()) if last.row else ()
    held = {draft.job_id for draft in lane.drafts}
    for code, rows in (
        ("jobs_before_logs", [row for row in before if row.start < start]),
        ("jobs_between_logs", lane.jobs_without_logs),
        (
            "jobs_after_logs",
            [r for r in after if r.start >= end and last.ending != Ending.COMPLETED],
        ),
    ):
        if requeued := [row for row in rows if row.job_id in held and row.start < end]:
            yield notice("requeue_overwrote_log", job=requeued[0].job_id)
        if rows:
            listed = ", ".join(row.job_id or "?" for row in rows[:_LISTED])
            yield notice(code, jobs=len(rows), ids=listed + " and more" * bool(rows[_LISTED:]))
