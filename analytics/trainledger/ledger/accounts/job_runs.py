"""A chain of scheduler jobs without logs, opened as a run whose accounts are assumed."""

from collections.abc import Iterator, Sequence

import polars as pl

from trainledger.books import RUN_STEPS, Attempt, Correction, Run, Trust
from trainledger.ledger.accounts import entries as rows
from trainledger.ledger.accounts.entries import Entry
from trainledger.ledger.accounts.incidents import find_incidents
from trainledger.ledger.corrections import applied_pauses, located
from trainledger.ledger.launches.endings import BY_CHOICE, OF_STATE
from trainledger.ledger.launches.pieces import anchor
from trainledger.ledger.launches.scheduler_rows import Row, rows_of
from trainledger.notices import notice
from trainledger.records import Ending
from trainledger.units import duration


def book_jobs(
    jobs: pl.DataFrame, chain: Correction, corrections: Sequence[Correction]
) -> Run | None:
    """None if none of the chain's jobs started. A job that is cut off loses half an interval."""
    found = rows_of(jobs.filter(pl.col("job_id").is_in(list(chain.job_ids))))
    members: list[Row] = []
    for row in found:
        ours = not (chain.cluster and row.cluster) or row.cluster == chain.cluster
        if ours and row.seen_until and (not members or row.start >= (members[-1].seen_until or 0)):
            members.append(row)
    if not members:
        return None
    interval_s, name = chain.checkpoint_interval_s or 0.0, chain.text or members[0].name or "jobs"
    attempts = tuple(_attempt(row, last=row is members[-1]) for row in members)
    own = located(attempts, members[0].cluster, corrections)
    entries, paused_s = applied_pauses(list(_entries(members, attempts, interval_s)), attempts, own)
    notes = [
        f"{name}: made from scheduler rows alone. A job that was cut off is assumed to lose half "
        f"of a {duration(interval_s)} checkpoint interval, and all its other time to be "
        "productive, so goodput is an upper bound."
    ]
    if left := len(found) - len(members):
        notes.append(f"{name}: {left:,} of its job records overlap others and are left out.")
    return Run(
        id=f"r-{attempts[0].anchors[0]}",
        name=name,
        cluster=members[0].cluster,
        attempts=attempts,
        entries=rows.frame(entries),
        steps=pl.DataFrame(schema=RUN_STEPS),
        incidents=find_incidents(attempts, [a.ending in BY_CHOICE for a in attempts], entries, {}),
        start=attempts[0].launch,
        end=attempts[-1].end,
        dated=True,
        completed=attempts[-1].ending == Ending.COMPLETED,
        accelerators=members[-1].accelerators,
        first_step=None,
        last_step=None,
        lost_steps=None,
        unsaved_steps=None,
        queued_s=members[0].start - members[0].submit if members[0].submit else None,
        paused_s=paused_s,
        from_logs=False,
        trust=Trust("estimated", notice("jobs_alone", interval_s=interval_s)),
        corrections=(chain,),
        warnings=tuple(notes),
    )


def _attempt(row: Row, *, last: bool) -> Attempt:
    ending = OF_STATE.get(row.state or "", Ending.OPEN if last else Ending.VANISHED)
    return Attempt(
        anchors=(anchor(row.job_id, row.start % 900),),
        job_id=row.job_id,
        job_state=row.state,
        job_row=row.evidence,
        nodes=row.servers,
        accelerators=row.accelerators,
        launch=row.start,
        last_work=row.seen_until,
        last_work_line=row.evidence,
        end=row.seen_until,
        ending=Ending.COMPLETED if last and ending == Ending.CLEAN_EXIT else ending,
        ending_line=row.evidence,
    )


def _entries(
    jobs: Sequence[Row], attempts: Sequence[Attempt], interval_s: float
) -> Iterator[Entry]:
    for index, (row, attempt) in enumerate(zip(jobs, attempts, strict=True)):
        following = jobs[index + 1] if index + 1 < len(jobs) else row
        end = row.seen_until or row.start
        cut_off = following is not row and attempt.ending != Ending.CLEAN_EXIT
        saved = max(row.start, end - interval_s / 2) if cut_off else end
        line, size = row.evidence, row.accelerators
        gap = ("restart_overhead", "wait", "measured", index, line, following.evidence)
        for entry in (
            Entry(row.start, saved, "productive", None, "assumed", index, line, line),
            Entry(saved, end, "lost_progress", None, "assumed", index, line, line, index),
            Entry(end, following.start, *gap, index, held=False),
        ):
            if entry.end > entry.start:
                yield entry._replace(accelerators=size)
