"""What someone who quotes a run's figures should know about them."""

from collections.abc import Iterator, Mapping, Sequence

from trainledger.books import Run
from trainledger.clocks.zones import whole_offset
from trainledger.ledger.accounts.booking import Booking
from trainledger.ledger.accounts.entries import seconds_in
from trainledger.ledger.accounts.timeline import Timeline
from trainledger.ledger.launches.attempts import Draft
from trainledger.ledger.launches.scheduler_rows import Row, likeness
from trainledger.records import Ending, Event
from trainledger.units import DAY, counted, duration, percent, when

_LONG_WAIT_S = 3 * DAY


def caveats(
    run: Run, lanes: Sequence[Booking], unlogged: Mapping[object, Sequence[Row]]
) -> list[str]:
    """Whole sentences, each naming the run."""
    notes = [*_coverage(run, lanes), *(note for lane in lanes for note in _of_lane(run, lane))]
    if len(lanes) == 1 and lanes[0].extents:
        notes += [*_doubtful_gaps(lanes[0]), *_jobs_outside(run, lanes[0].drafts, unlogged)]
    return [f"{run.name}: {note}" for note in dict.fromkeys(notes)]


def _place(draft: Draft) -> str:
    line = draft.lead.first_line
    return draft.lead.source.path + (f" from line {line:,}" if line > 1 else "")


def _coverage(run: Run, lanes: Sequence[Booking]) -> Iterator[str]:
    entries = [entry for lane in lanes for entry in lane.entries]
    if not entries:
        yield (
            "the logs have no clock, so the wall time and goodput are unknown. Stamps on the "
            "log's lines, or a scheduler export with reported step times, would supply them."
        )
        return
    unknown = [entry for entry in entries if entry.account == "unknown"]
    if unknown and (span := run.totals().goodput_range):
        why = max(unknown, key=lambda entry: entry.end - entry.start).note or "The log stops"
        yield (
            f"the logs do not cover {duration(seconds_in(unknown))} of it. {why}. Over the whole "
            f"wall, goodput is between {percent(span[0])} and {percent(span[1])}."
        )


def _doubtful_gaps(lane: Booking) -> Iterator[str]:
    """Long times that the rules book as losses, though they may be none."""
    waits = [e for e in lane.entries if e.phase == "wait" and e.end - e.start > _LONG_WAIT_S]
    if waits:
        longest = max(waits, key=lambda entry: entry.end - entry.start)
        yield (
            f"{duration(longest.end - longest.start)} without a launch, from "
            f"{when(longest.start)}, count as a restart. If that was a planned pause, or a new "
            "run began after it, say so on the Incidents page."
        )
    for draft, timeline in zip(lane.drafts, lane.timelines, strict=True):
        if timeline and draft.end and not draft.row and draft.ending != Ending.OPEN:
            if any(m.spelt and m.time is None for m in draft.marks.get(Event.END, ())):
                yield (
                    f"the ending in {_place(draft)} is stamped on another clock than its steps, "
                    "so any hang before it is not seen. Add the scheduler's export of the job."
                )
                return
            silent_s, record_s = draft.end.time - timeline.last_work.time, timeline.work[-1]
            if whole_offset(silent_s, 0, min(2 * record_s + 30, 300)):
                yield (
                    f"{_place(draft)} ends {duration(silent_s)} after its last work, which counts "
                    "as lost, but is also how far zones lie apart. If its last lines are in "
                    "another zone than its steps, add the scheduler's export of the job."
                )
                return


def _jobs_outside(
    run: Run, drafts: Sequence[Draft], unlogged: Mapping[object, Sequence[Row]]
) -> Iterator[str]:
    """Jobs like the run's own before a first log that resumes, or after an unfinished last."""
    first, last = drafts[0], drafts[-1]
    before = unlogged.get(likeness(first.row), ()) if first.row and not first.afresh else ()
    after = unlogged.get(likeness(last.row), ()) if last.row and not run.completed else ()
    for rows, where in (
        ([row for row in before if row.start < (run.start or 0.0)], "before its first"),
        ([row for row in after if row.start >= (run.end or 0.0)], "after its last"),
    ):
        if rows:
            yield f"{_without_logs(rows)} {where} log. That time is not in these figures."


def _without_logs(rows: Sequence[Row]) -> str:
    listed = ", ".join(row.job_id or "?" for row in rows[:10]) + (" and more" if rows[10:] else "")
    return f"no log was given for {counted(len(rows), 'job')} of its name ({listed})"


def _floats(timeline: Timeline | None) -> bool:
    """Whether nothing ties its unstamped steps to the clock of its job."""
    if timeline is None or timeline.stamped or timeline.draft.elapsed:
        return False
    draft = timeline.draft
    return not draft.first(Event.TRAIN_START) and not any(p.start or p.end for p in draft.pauses)


def _of_lane(run: Run, lane: Booking) -> Iterator[str]:
    drafts = lane.drafts
    for draft in drafts:
        yield from draft.notes
        for piece in (piece for piece in draft.pieces if piece.renumbered):
            way = "lower" if piece.renumbered > 0 else "higher"
            yield (
                f"{piece.source.path} numbers each step one {way} than the trainer's log does. "
                "Steps are given as the trainer numbers them."
            )
        if draft.counter_reset:
            yield (
                f"{_place(draft)} loads the run's own checkpoint of step {draft.loaded:,}, yet "
                "its step counter starts again. The earlier work is kept. If a new run began "
                "there, split it on the Incidents page."
            )
    for index in sorted(lane.descent.after_gap)[:5]:
        yield (
            f"{_place(drafts[index])} resumes from step {drafts[index].resume:,}, which no log "
            "reaches, so the time before it is unknown. Import the missing log."
        )
    if lane.jobs_without_logs:
        yield f"{_without_logs(lane.jobs_without_logs)}."
    saved = {save.step for draft in drafts for save in draft.saves}
    guessed = [d for d in drafts[1:] if d.headless and d.base and saved and d.base not in saved]
    if guessed and guessed[0].lane is None:
        yield (
            f"{_place(guessed[0])} shows no start-up, and no save holds the step before its first. "
            "If its beginning was cut off, some training is booked as a restart."
        )
    if lane.descent.false_starts:
        yield (
            f"{_place(drafts[lane.descent.false_starts[-1]])} starts afresh and has saved nothing, "
            "so it does not replace the earlier checkpoint and its steps count as lost. If it is a "
            "new run, split it on the Incidents page."
        )
    sparse = [d.interval for d in drafts[:-1] if d.steps.size and d.interval > 1]
    if sparse:
        yield (
            f"one step in {max(sparse):,} is logged, and those after an attempt's last line are "
            "not seen. Lost steps are a lower bound; their time is in the detect phase."
        )
    if lane.extents and all(draft.elapsed for draft in drafts):
        yield (
            "its steps carry elapsed time and nothing gives a date, so only the training loop is "
            "seen, without start-up or shutdown. A scheduler export would supply them."
        )
    placed = [one.draft.lead for one in lane.timelines if one and not one.stamped]
    if any(lead.stamped for lead in placed):
        yield "step lines have no date, so they are placed in their job by their elapsed times."
    if not all(lead.stamped for lead in placed):
        yield "step lines have no stamps, so they are placed by the durations that they report."
    if any(_floats(timeline) for timeline in lane.timelines):
        yield (
            "no line says when steps began, so how the time outside them divides between "
            "start-up and detect is a guess. Goodput does not depend on it; ETT does."
        )
    if any(timeline and timeline.hides_pauses for timeline in lane.timelines):
        yield (
            "saves or evaluations without stamps fall in every logging interval, so their time "
            "cannot be told from the steps' and counts as training."
        )
    if any(size.running and size.full and size.running < size.full for size in lane.sizes):
        yield (
            "it went on with fewer accelerators after a failure, and the missing share is booked "
            "as a wait. If the smaller size was planned, mark the incident before it as planned."
        )
    if drafts[0].lane is not None and any(draft.steps.size for draft in drafts[:-1]):
        yield (
            "the logs do not show when islands sync, so an island's steps between its last sync "
            "and a restart count as productive, unless it went back over them."
        )
    first = next((draft for draft in drafts if draft.steps.size), None)
    if first and (first.base or 0) > first.interval and first.lane is None:
        yield f"the logs begin at step {first.base:,}; earlier work is not in these figures."
    resumed = any((draft.base or 0) > 0 for draft in drafts[1:] if draft.lane is None)
    if run.entries.height and resumed and not any(draft.saves for draft in drafts):
        yield "no save is logged, so any time spent saving is counted as training or as idle."
