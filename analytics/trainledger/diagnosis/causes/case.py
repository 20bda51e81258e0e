"""Holds the evidence about one interruption, and selects the clues that can explain it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from trainledger.books import Anomaly, Evidence, Incident
from trainledger.diagnosis.causes.clues import ROUNDING_S, TRACEBACK_LINES, Clue
from trainledger.diagnosis.causes.hangs import Hang
from trainledger.diagnosis.causes.names import ServerNames
from trainledger.diagnosis.causes.placing import RunAttempt
from trainledger.records import Ending
from trainledger.units import MINUTE

_EXCEPTION = re.compile(r"\b((?:[A-Z]\w*?)??(?:Error|Exception))\1*\b")  # Ranks print at once.


class Stop(NamedTuple):
    """A deliberate ending of an attempt."""

    category: str
    cause: str
    planned: bool = True


_STOPS = {
    Ending.CLEAN_EXIT: Stop("user", "Clean exit"),
    Ending.COMPLETED: Stop("user", "Clean exit"),
    Ending.TIME_LIMIT: Stop("scheduler", "Time limit"),
    Ending.PREEMPTED: Stop("scheduler", "Preempted"),
    Ending.CANCELLED: Stop("user", "Cancelled by the user"),
}


@dataclass(frozen=True, kw_only=True)
class Case:
    """Everything that is known about one interruption."""

    incident: Incident
    place: RunAttempt
    clues: Sequence[Clue]
    job: Mapping[str, Any]
    """The scheduler's row, if this attempt was the job's last."""
    has_last_work_timestamp: bool
    """False where the time of its last work was inferred, or is not known."""
    anomaly: Anomaly | None
    """A NaN or a divergence that lasted to the attempt's last record."""
    hang: Hang | None
    names: ServerNames

    def clues_with(self, role: str, *when: str) -> list[Clue]:
        """Returns the clues with this role and one of these timings, earliest first."""
        found = [c for c in self.clues if c.signature.role == role and c.when in when]
        return sorted(found, key=lambda c: (c.time, c.evidence.source_id, c.evidence.line))

    @cached_property
    def first_timeout(self) -> Clue | None:
        """The first collective timeout since the last logged work."""
        return next(filter(is_timeout, self.clues_with("symptom", "since")), None)


def deliberate_stop(case: Case) -> Stop | None:
    """Returns how the scheduler or the user stopped the attempt; None if neither did."""
    attempt = case.place.attempt
    endings = case.clues_with("ending", "since", "unplaced", "afterwards")
    # The job may see either as a requeue or an interrupt, so the scheduler's row decides.
    if attempt.job_state and attempt.ending in (Ending.PREEMPTED, Ending.TIME_LIMIT):
        return _STOPS[attempt.ending]
    if endings and attempt.ending != Ending.NODE_FAILURE:
        entry = endings[0].signature
        return Stop(entry.category, entry.cause, planned="unplanned" not in entry.traits)
    if attempt.ending == Ending.CANCELLED and case.job.get("cancelled_by") == "administrator":
        return Stop("scheduler", "Cancelled by an administrator", planned=False)
    if attempt.ending == Ending.CANCELLED and attempt.job_state == "REQUEUED":
        return Stop("scheduler", "Requeued")
    return _STOPS.get(attempt.ending)


def candidate_clues(case: Case, role: str) -> list[Clue]:
    """Returns the clues of a role that may have ended the attempt, earliest first.

    Clues known to follow the last logged work are preferred, then those without a timestamp, then
    those logged after the end. Only the first of these groups that has any is returned.
    """
    stopped = deliberate_stop(case)
    endings = case.clues_with("ending", "since") if stopped else []
    ending_line = case.place.attempt.ending_line if stopped else None
    silent = _was_silent_before_stop(case)
    symptoms = case.clues_with("symptom", "since", "unplaced")
    kills = [clue for clue in symptoms if _is_stop(clue) and not clue.from_system_log]

    def is_aftermath(clue: Clue) -> bool:
        """Returns whether the line was printed during shutdown, and so did not cause it."""
        later = _is_below(clue, ending_line) or any(
            is_after(clue, end, ROUNDING_S) for end in endings
        )
        if later and not (silent and clue.flushed_late):
            return True
        entry = clue.signature
        if role == "symptom" or "reported-late" in entry.traits:
            return False
        # A kill breaks pipes, files and connections, but no hardware.
        is_after_kill = any(_is_below(clue, kill.evidence) for kill in kills)
        if is_after_kill and entry.category != "hardware" and not clue.flushed_late:
            return True
        return entry.category in ("software", "unknown") and is_after_timeout(case, clue)

    healthy = stopped and not had_stalled(case)
    for when in ("since", "unplaced", "afterwards"):
        found = [clue for clue in case.clues_with(role, when) if not is_aftermath(clue)]
        if healthy and when != "since":
            found = [clue for clue in found if silent and clue.uncaught]
        if found := [clue for clue in found if not _was_handled(case, clue)]:
            return found
    return []


def had_stalled(case: Case) -> bool:
    """Returns whether the attempt had stalled before it was stopped.

    A preempted job is told to stop a grace period before it ends. That silence is no stall, unless
    something else had gone wrong first.
    """
    attempt = case.place.attempt
    if not attempt.stalled or attempt.ending != Ending.PREEMPTED:
        return attempt.stalled
    symptoms = case.clues_with("symptom", "since")
    request = next(filter(_is_stop, symptoms), None)
    if request is None or any(is_after(request, other, ROUNDING_S) for other in symptoms):
        return True
    return _was_silent_before_stop(case)


def _was_silent_before_stop(case: Case) -> bool:
    """Returns whether the attempt had missed several step records when it was told to stop.

    Without timestamps on its steps this cannot be ruled out, so the answer is yes.
    """
    place = case.place
    if not case.has_last_work_timestamp:
        return True
    stop_times = [
        c.time for c in case.clues if c.has_timestamp and c.when == "since" and _is_stop(c)
    ]
    stopped = min(stop_times, default=place.attempt.end)
    return stopped is not None and stopped - place.since > MINUTE + 2 * place.record_s


def _is_stop(clue: Clue) -> bool:
    return clue.signature.role == "ending" or "stop-request" in clue.signature.traits


def _was_handled(case: Case, clue: Clue) -> bool:
    """Returns whether the clue is a generic Python exception that did not end the attempt.

    Start-up prints many exceptions that the process survives, and in a chain of exceptions only the
    last one is fatal.
    """
    if "catchable" not in clue.signature.traits or clue.uncaught:
        return False
    fatal = (other for other in case.clues if other.uncaught and other.when != "survived")
    if any(
        other.signature.role in ("cause", "hint") and not _wraps(other, clue) for other in fatal
    ):
        return True
    return clue.uncaught is False and deliberate_stop(case) is not None


def _wraps(wrapper: Clue, clue: Clue) -> bool:
    """Returns whether `wrapper` passes on the exception of `clue`, within one traceback."""
    outer, inner = wrapper.evidence, clue.evidence
    near = outer.source_id == inner.source_id and abs(outer.line - inner.line) <= TRACEBACK_LINES
    return near and "wrapper" in wrapper.signature.traits


def is_timely(case: Case, clue: Clue) -> bool:
    """Returns whether the clue came no later than the steps stopped."""
    place = case.place
    if place.attempt.last_step is None:
        return not is_after_timeout(case, clue)
    return clue.time - place.since <= MINUTE + 2 * place.record_s


def is_timeout(clue: Clue) -> bool:
    """Returns whether the clue is a collective's timeout."""
    return "timeout" in clue.signature.traits


def is_after_timeout(case: Case, clue: Clue) -> bool:
    """Returns whether the clue follows the attempt's first collective timeout."""
    timeout = case.first_timeout
    return timeout is not None and is_after(clue, timeout, -ROUNDING_S)


def _is_below(clue: Clue, line: Evidence | None) -> bool:
    own = clue.evidence
    return line is not None and line.source_id == own.source_id and line.line < own.line


def is_after(clue: Clue, other: Clue, by_s: float) -> bool:
    """Returns whether `clue` follows `other`: by line within a file, else by over `by_s`."""
    if clue.evidence.source_id == other.evidence.source_id:
        return _is_below(clue, other.evidence)
    return clue.has_timestamp and other.has_timestamp and clue.time > other.time + by_s


def verdict_from_clue(case: Case, clue: Clue, **fields: Any) -> Incident:
    """Returns the incident as a failure that `clue` explains. `fields` override its values."""
    entry = clue.signature
    cause = entry.cause
    if "names-exception" in entry.traits and (name := _EXCEPTION.search(clue.evidence.text or "")):
        cause = f"{cause}: {name[1]}"
    stated: dict[str, Any] = {
        "planned": False,
        "category": entry.category,
        "cause": cause,
        "action": entry.action,
        "signature": entry.id or None,
        "evidence": (clue.evidence,),
    }
    return replace(case.incident, **stated | fields)


def servers_of(clues: Iterable[Clue]) -> tuple[str, ...]:
    """Returns the distinct servers that the clues name, in order."""
    return tuple(dict.fromkeys(node for clue in clues for node in clue.servers))


def failed_node(case: Case) -> str | None:
    """Returns the server that the scheduler reports as failed, else the job's only server."""
    attempt, cluster = case.place.attempt, case.place.run.cluster
    named = case.names.servers(case.job.get("failed_node"), attempt.end, cluster)
    own = [node for node in named if node in attempt.nodes or not attempt.nodes]
    return own[0] if own else attempt.nodes[0] if len(attempt.nodes) == 1 else None
