"""What people say about an incident outranks what the logs suggest."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from trainledger import hosts
from trainledger.books import Correction, Incident, Run, find_attempt
from trainledger.diagnosis.clues import ROUNDING_S, SCHEDULER_LAG_S
from trainledger.signatures import SERVER_CATEGORIES

_ACTIONS = {
    "hardware": "drain",
    "network": "drain",
    "storage": "repair",
    "software": "fix the code",
    "numerics": "roll back",
}


def corrected(runs: Sequence[Run], corrections: Iterable[Correction]) -> list[Run]:
    """The runs with the causes and notes that are anchored in them, the latest last."""
    incidents = {run: {incident.attempt: incident for incident in run.incidents} for run in runs}
    for correction in sorted(corrections, key=lambda one: one.created):
        if correction.kind in ("cause", "note") and (
            place := find_attempt(runs, correction.attempt)
        ):
            own, index = incidents[place[0]], place[1]
            if incident := own.get(index):
                if correction.kind == "cause":
                    incident = _overruled(incident, correction)
                own[index] = replace(incident, corrections=(*incident.corrections, correction))
    return [replace(run, incidents=tuple(own.values())) for run, own in incidents.items()]


def _overruled(incident: Incident, correction: Correction) -> Incident:
    """Of category, cause, server and whether it was planned, only what is given changes."""
    category = correction.category or incident.category
    moved = category != incident.category
    node = incident.node if correction.node is None else hosts.canonical(correction.node) or None
    suspects = () if moved or correction.node is not None else incident.suspects
    if node and category not in SERVER_CATEGORIES:
        suspects, node = (node,), None
    planned = incident.planned if correction.planned is None else correction.planned
    cause = correction.cause or incident.cause
    was = f"{incident.category}, “{incident.cause}”" + f", {incident.node}" * bool(incident.node)
    first = not any(one.kind == "cause" for one in incident.corrections)
    return replace(
        incident,
        category=category,
        cause=cause,
        node=node,
        suspects=suspects,
        planned=planned,
        confidence="high",
        action=_ACTIONS.get(category, "retry") if moved and not planned else incident.action,
        signature=None if moved or cause != incident.cause else incident.signature,
        explanation=f"Corrected by hand. The logs alone gave: {was}."
        if first
        else incident.explanation,
    )


def cleared(before: Run, after: Run) -> Iterable[tuple[str, float, float]]:
    """The servers that corrections took the blame from, each with the period concerned."""
    for old, new in zip(before.incidents, after.incidents, strict=True):
        attempt = before.attempts[old.attempt]
        if old.node and old.node != new.node and attempt.last_work and attempt.end:
            yield old.node, attempt.last_work - ROUNDING_S, attempt.end + SCHEDULER_LAG_S
