"""Tells which subsystem failed, where the catalogue does not know the message itself.

The general signatures read the errors with which a job ended. They replace only an unknown cause,
or an exception that is known by its form alone. They give low confidence and name no server.
"""

import re
from dataclasses import replace

import polars as pl

from trainledger import signatures
from trainledger.books import Incident
from trainledger.diagnosis.causes.case import (
    Case,
    candidate_clues,
    is_after,
    is_after_timeout,
    is_timeout,
)
from trainledger.diagnosis.causes.clues import ROUNDING_S, Clue
from trainledger.diagnosis.causes.hints import died_at_once
from trainledger.records import Ending
from trainledger.signatures import CLOSING_LINES, Signature

_KNOWN_BY_FORM = ("python-other-error", "python-check-failed", "native-assertion", "native-fatal")
"""Errors that any subsystem can raise. A `KeyError` is a bug, whatever words it holds."""
_MESSAGE_LINES = 3
_KILLED = re.compile(r"exitcode: -9\)|: Killed\b")


def with_subsystem(case: Case, verdict: Incident) -> Incident:
    """Returns the verdict, or a better one from the subsystem that the job's last errors name."""
    entry = signatures.catalogue().get(verdict.signature or "")
    if verdict.category == "unknown" and not (case.hang and case.hang.ranks):
        is_hint = entry is not None and entry.role == "hint"
        found = _read(_last_errors(case))
        found = [pair for pair in found if _counts(case, *pair, is_hint)]
    elif verdict.signature in _KNOWN_BY_FORM:
        found = _read(_message_of(case, verdict))
        found = [pair for pair in found if pair[1].category != verdict.category]
        found = [pair for pair in found if _counts(case, *pair, is_hint=False)]
    else:
        return verdict
    if not found:
        return verdict
    order = list(signatures.catalogue())
    clue, general = min(found, key=lambda pair: order.index(pair[1].id))
    return replace(
        verdict,
        planned=False,
        category=general.category,
        cause=general.cause,
        action="retry",
        signature=general.id,
        confidence="low",
        suspects=(),
        evidence=(clue.evidence, *verdict.evidence),
        explanation="No signature knows this message, so it is judged by its words alone.",
    )


def _read(clues: list[Clue]) -> list[tuple[Clue, Signature]]:
    """Returns the clues that a general signature matches, each with that signature."""
    if not clues:
        return []
    texts = pl.Series([clue.evidence.text for clue in clues], dtype=pl.String)
    keys, entries = signatures.classify(texts, general=True)["signature"], signatures.catalogue()
    return [(clue, entries[key]) for clue, key in zip(clues, keys, strict=True) if key]


def _message_of(case: Case, verdict: Incident) -> list[Clue]:
    """Returns the line of the verdict's exception, and those on which its message may go on."""
    first = verdict.evidence[0]
    return [
        clue
        for clue in case.clues
        if clue.evidence == first
        or (
            clue.signature.role == "general"
            and clue.evidence.source_id == first.source_id
            and 0 < clue.evidence.line - first.line <= _MESSAGE_LINES
        )
    ]


def _last_errors(case: Case) -> list[Clue]:
    """Returns the job's errors from just before it died.

    What follows a timeout or a launcher's report of an exit is the shutdown.
    """
    own = [c for role in ("general", "symptom", "hint") for c in candidate_clues(case, role)]
    own = [clue for clue in own if not clue.from_system_log]
    exits = [c for c in own if c.signature.role == "symptom" and not _is_about_a_peer(c)]
    usual = {clue.signature.id for clue in case.clues_with("general", "survived")}
    return [
        clue
        for clue in own
        if clue not in exits and clue.signature.id not in usual and not is_timeout(clue)
        if not is_after_timeout(case, clue)
        if not any(is_after(clue, other, ROUNDING_S) for other in exits)
        if clue.signature.role != "general" or _is_closing(case, clue)
    ]


def _is_about_a_peer(clue: Clue) -> bool:
    return clue.signature.component == "nccl_watchdog"


def _is_closing(case: Case, clue: Clue, lines: int = CLOSING_LINES) -> bool:
    """Returns whether its file ends, or shows the job dying, within some lines below the clue."""
    attempt, own = case.place.attempt, clue.evidence
    dying = [c.evidence for c in case.clues if c.uncaught or c.signature.role == "symptom"]
    dying += filter(None, [attempt.ending_line])
    ends = [line.line for line in dying if line.source_id == own.source_id]
    ends += [span.last_line for span in attempt.spans if span.source_id == own.source_id]
    return any(0 <= end - own.line <= lines for end in ends)


def _counts(case: Case, clue: Clue, general: Signature, is_hint: bool) -> bool:
    """Returns whether the general signature may decide. `is_hint` says that a hint would else."""
    attempt, traits = case.place.attempt, general.traits
    if "at-start" in traits and attempt.last_step is not None:
        return False
    if general.category != "network" and "last-words" not in traits:
        return True
    # A process that is killed or crashes leaves the others with errors of their own.
    if is_hint or any(_KILLED.search(other.evidence.text or "") for other in case.clues):
        return False
    if "last-words" not in traits:
        return True
    is_own_exit = attempt.ending == Ending.CRASHED and not attempt.stalled
    is_victim = any(_is_about_a_peer(c) and not is_after(c, clue, 0) for c in case.clues)
    if not is_own_exit or is_victim:
        return False
    if "at-start" in traits:  # Start-up prints many mild errors, and gets over them.
        return died_at_once(case) and _is_closing(case, clue, _MESSAGE_LINES)
    return _is_closing(case, clue, 2 * _MESSAGE_LINES)
