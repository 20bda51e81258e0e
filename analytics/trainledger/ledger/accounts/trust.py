"""Rates how far a run's goodput can be trusted, and gives the main reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from trainledger.books import Totals, Trust
from trainledger.ledger.accounts.entries import Entry
from trainledger.ledger.accounts.unknowns import Unknown
from trainledger.notices import Notice, notice

_ESTIMATES = (
    "waits_unseen",
    "last_steps_overran",
    "loop_only",
    "clock_goes_back_at_step",
    "joined_by_circumstance",
    "steps_between_timestamps",
    "steps_by_durations",
    "steps_by_elapsed",
    "pauses_hidden",
    "ending_on_other_clock",
    "ending_hours_later",
    "earlier_work_missing",
    "islands_missing",
    "syncs_second_hand",
    "syncs_for_steps",
    "islands_unsynced",
    "smaller_after_failure",
    "lines_guessed",
)
"""The notices that make goodput an estimate, those that can move it most first."""


def notices_and_trust(
    run_id: str,
    entries: Sequence[Entry],
    totals: Totals,
    doubts: Sequence[Notice],
    *,
    trained: bool,
) -> tuple[tuple[Notice, ...], Trust]:
    """Returns a run's notices and its trust.

    Guessed lines lower the trust, but their notice belongs to the file and not to the run.
    """
    found = [unknown_time(entries, totals)]
    if trained and not totals.wall_s:
        found.append(notice("no_clock"))
    lost_much = totals.seconds["lost_progress"] > 0.01 * totals.wall_s
    found += [item for item in doubts if lost_much or item.code != "joined_by_circumstance"]
    all_notices = [replace(item, run_id=run_id) for item in dict.fromkeys(found) if item]
    rated = judge(totals, all_notices, trained=trained)
    notices = tuple(item for item in all_notices if item.code != "lines_guessed")
    return notices, replace(rated, reason=replace(rated.reason, run_id=run_id))


def unknown_time(entries: Sequence[Entry], totals: Totals) -> Notice | None:
    """Returns a notice for the largest cause of unknown time, if over 1% is unknown."""
    if (span := totals.goodput_range) is None:
        return None
    seconds = Counter[str]()
    for entry in entries:
        if entry.account == "unknown":
            seconds[entry.note or ""] += round((entry.end - entry.start) * entry.share)
    note = max(seconds, key=seconds.__getitem__)
    why = Unknown(note) if note in list(Unknown) else Unknown.LOG_STOPS
    code = f"unknown_{why.name.lower()}"
    return notice(code, seconds=totals.seconds["unknown"], low=span[0], high=span[1])


def judge(totals: Totals, notices: Sequence[Notice], *, trained: bool) -> Trust:
    """Rates goodput as unknown, estimated or measured, by its most serious notice."""
    by_code = {notice.code: notice for notice in reversed(notices)}
    unknown = next((notice for notice in notices if notice.code.startswith("unknown_")), None)
    if totals.goodput is None:
        return Trust("unknown", unknown or notice("no_clock"))
    estimate = next((by_code[code] for code in _ESTIMATES if code in by_code), None)
    if reason := unknown or estimate:
        return Trust("estimated", reason)
    return Trust("measured", notice("stamped_steps" if trained else "no_step"))
