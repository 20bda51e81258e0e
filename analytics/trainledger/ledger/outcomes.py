"""Checks each correction against the runs: it is in force, refused, or has lost its attempt."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from trainledger import ids
from trainledger.books import Correction, Place, Run, find_attempt
from trainledger.ledger.corrections import clock_shift, pause_span
from trainledger.notices import Notice, notice


def runs_by_log(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Returns the runs by the source id of each of their logs."""
    found: dict[str, list[Run]] = {}
    for run in runs:
        for source_id in run.outline.logs:
            found.setdefault(source_id, []).append(run)
    return found


def runs_with_logs(
    runs: Sequence[Run], by_log: Mapping[str, Sequence[Run]], source_ids: Iterable[str]
) -> list[Run]:
    """Returns, in their order, the runs that have one of these logs."""
    wanted = {run for source_id in source_ids for run in by_log.get(source_id, ())}
    return list(filter(wanted.__contains__, runs) if len(wanted) > 1 else wanted)


def outcomes(
    runs: Sequence[Run],
    by_log: Mapping[str, Sequence[Run]],
    corrections: Sequence[Correction],
    refused: Mapping[str, Notice],
) -> tuple[dict[Run, list[Correction]], tuple[Correction, ...], dict[str, Notice]]:
    """Returns the corrections in force by run, the unmatched ones, and the refusals by id.

    `refused` holds the reasons that booking gave. A run lists the chain that made it already.
    """
    in_force: dict[Run, list[Correction]] = {}
    has_chains = any(made.kind == "chain" for made in corrections)
    opened = {chain.id for run in runs for chain in run.corrections} if has_chains else ()
    unmatched, reasons = [], {}
    keys = [key for made in corrections for key in (made.attempt, made.other_attempt) if key]
    named = {source_id for key in keys for source_id in ids.sources_in(key)}
    holders = runs_with_logs(runs, by_log, named)
    held = {source_id for run in holders for source_id in run.outline.logs}

    def find(key: str | None) -> Place | None:
        """An attempt whose file is in a run is among the few runs that have a named file."""
        return find_attempt(runs if held.isdisjoint(ids.sources_in(key)) else holders, key)

    for correction in corrections:
        place, other = find(correction.attempt), find(correction.other_attempt)
        if correction.id in opened:
            continue
        if correction.id in refused and (place or correction.kind == "chain"):
            reasons[correction.id] = refused[correction.id]
        elif place is None or (correction.kind == "merge" and other is None):
            unmatched.append(correction)
        elif code := _refusal_code(correction, place, other):
            reasons[correction.id] = notice(code)
        else:
            in_force.setdefault(place[0], []).append(_on_present_clock(correction, place, other))
    return in_force, tuple(unmatched), reasons


def _on_present_clock(correction: Correction, place: Place, other: Place | None) -> Correction:
    """Returns the correction with its anchors and times as the files are read now."""
    attempt = place[0].attempts[place[1]]
    shift = clock_shift(correction, attempt)
    return replace(
        correction,
        attempt=attempt.anchors[0],
        other_attempt=other[0].attempts[other[1]].anchors[0] if other else None,
        time=attempt.last_work if place[0].dated else None,
        start=None if correction.start is None else correction.start + shift,
        end=None if correction.end is None else correction.end + shift,
        other_time=other[0].attempts[other[1]].last_work if other and other[0].dated else None,
    )


def _refusal_code(correction: Correction, place: Place, other: Place | None) -> str | None:
    """Returns the notice code that says why a correction cannot apply; None if it can."""
    run, index = place
    if correction.kind == "merge" and other and other[0] is not run:
        return "merge_not_applied" if run.from_logs and other[0].from_logs else "merge_of_jobs"
    if correction.kind == "split" and index > 0:
        return "split_not_applied"
    if correction.kind == "pause" and not pause_span(run.attempts, index, correction):
        return "pause_without_gap"
    if correction.kind in ("cause", "note") and all(
        incident.attempt != index for incident in run.incidents
    ):
        return "no_interruption"
    return None
