"""Decides the cause of one interruption.

The first of these that applies wins: the earliest specific line since the last logged work; the
scheduler's row; a NaN or divergence that lasted to the end; a deliberate stop of a healthy job;
a server's reboot; Flight Recorder dumps; a line that only hints; the subsystem of its last errors.
A symptom such as a timeout shows how the job died but not which server caused it, and blames none.
"""

from collections.abc import Iterable
from dataclasses import replace

from trainledger import hosts, signatures
from trainledger.books import Evidence, Incident
from trainledger.diagnosis.causes.case import (
    Case,
    candidate_clues,
    deliberate_stop,
    failed_node,
    had_stalled,
    is_timeout,
    servers_of,
    verdict_from_clue,
)
from trainledger.diagnosis.causes.clues import Clue, row_signature
from trainledger.diagnosis.causes.hints import by_hint, hints_of, lost_contact, never_got_past
from trainledger.diagnosis.causes.peers import with_common_peer
from trainledger.diagnosis.causes.shutdowns import by_reboot, unless_withdrawn
from trainledger.diagnosis.causes.specific import NAN_IS_A_SYMPTOM, by_specific_line
from trainledger.diagnosis.causes.subsystems import with_subsystem
from trainledger.records import Ending
from trainledger.signatures import SERVER_CATEGORIES
from trainledger.units import MINUTE, duration

_MAX_EVIDENCE = 5


def explain(case: Case) -> Incident:
    """Returns the incident with its cause, its evidence and an explanation."""
    rules = (
        by_specific_line,
        _by_scheduler_row,
        _by_anomaly,
        _by_deliberate_stop,
        by_reboot,
        _by_flight_recorder,
        by_hint,
    )
    verdict = next(filter(None, (rule(case) for rule in rules)), None) or _unexplained(case)
    verdict = with_common_peer(case, with_subsystem(case, unless_withdrawn(case, verdict)))
    attempt = case.place.attempt
    closing = [*(c.evidence for c in case.clues_with("symptom", "since", "unplaced")[:1])]
    closing += filter(None, (attempt.ending_line, attempt.job_row))
    evidence = _distinct([*verdict.evidence, *closing])[:_MAX_EVIDENCE]
    sentences = [verdict.explanation, *_side_notes(case)]
    return replace(
        verdict,
        evidence=tuple(evidence or filter(None, [attempt.last_work_line])),
        explanation=" ".join(filter(None, sentences)),
        suspect_ranks=case.hang.ranks if case.hang else (),
    )


def _distinct(lines: Iterable[Evidence]) -> list[Evidence]:
    found: dict[tuple[str, int], Evidence] = {}
    for line in lines:
        found.setdefault((line.source_id, line.line), line)
    return list(found.values())


def _by_scheduler_row(case: Case) -> Incident | None:
    """Explains a job that the scheduler says lost a server or ran out of memory."""
    attempt = case.place.attempt
    line = attempt.job_row if attempt.job_state else attempt.ending_line
    if attempt.ending == Ending.NODE_FAILURE or attempt.job_state in ("NODE_FAIL", "BOOT_FAIL"):
        node = failed_node(case)
        if node is None and (rebooted := by_reboot(case)):
            return rebooted
        why = "The scheduler says that a server failed"
        why += "." if node else ", but not which. Its own log would (slurmctld.log, or events)."
        entry = replace(row_signature("hardware", "Server failed"), id="slurm-node-failure")
    elif attempt.job_state == "OUT_OF_MEMORY":
        node, why = None, "The scheduler says that the job ran out of memory."
        entry = signatures.catalogue()["host-out-of-memory"]
    else:
        return None
    return replace(
        case.incident,
        planned=False,
        category=entry.category,
        cause=entry.cause,
        action=entry.action,
        signature=entry.id,
        confidence="medium" if entry.category in SERVER_CATEGORIES and not node else "high",
        node=node,
        evidence=(line,) if line else (),
        explanation=why,
    )


def _by_anomaly(case: Case) -> Incident | None:
    """Explains an attempt that ended with a NaN, or was cancelled after its loss diverged."""
    anomaly = case.anomaly
    if anomaly is None:
        return None
    nan = anomaly.kind == "nan"
    if not nan and case.place.attempt.ending != Ending.CANCELLED:
        return None
    return replace(
        case.incident,
        planned=False,
        category="numerics",
        cause="NaN or Inf" if nan else "Cancelled after the loss diverged",
        confidence="medium",
        action="roll back",
        signature="nan" if nan else None,
        suspects=anomaly.suspects,
        evidence=(anomaly.evidence,) if anomaly.evidence else (),
        explanation=f"It began at step {anomaly.step:,}. {anomaly.detail}"
        + f" {NAN_IS_A_SYMPTOM}" * nan,
    )


def _by_deliberate_stop(case: Case) -> Incident | None:
    """Explains a stop by the scheduler or the user, if training was healthy until then."""
    stopped, attempt = deliberate_stop(case), case.place.attempt
    timed_out = any(map(is_timeout, candidate_clues(case, "symptom")))
    crashed = any(clue.uncaught or never_got_past(case, clue) for clue in hints_of(case))
    if stopped is None or had_stalled(case) or timed_out or crashed:
        return None
    endings = case.clues_with("ending", "since", "unplaced", "afterwards")[:1]
    cancelled = attempt.ending == Ending.CANCELLED and stopped.category == "user"
    anonymous = cancelled and not endings and not case.job.get("cancelled_by")
    return replace(
        case.incident,
        planned=stopped.planned,
        category=stopped.category,
        cause="Cancelled" if anonymous else stopped.cause,
        confidence="medium" if anonymous else "high",
        action="retry",
        signature=endings[0].signature.id if endings else None,
        evidence=tuple(clue.evidence for clue in endings),
        explanation=(
            "Training was healthy until then."
            if attempt.last_step is not None
            else "It had logged neither a step nor an error by then."
        )
        + " The logs do not say who cancelled it; the user is assumed." * anonymous,
    )


def _by_flight_recorder(case: Case) -> Incident | None:
    """Explains a hang by the ranks that Flight Recorder dumps show were missing."""
    hang, attempt, cluster = case.hang, case.place.attempt, case.place.run.cluster
    if hang is None or not (hang.ranks or hang.mismatch):
        return None
    hints = hints_of(case)
    if hang.mismatch:
        entry = signatures.catalogue()["collective-mismatch"]
        clue = Clue(signature=entry, evidence=hang.evidence[0], when="since", time=0.0)
        fields = {"confidence": "medium", "evidence": hang.evidence, "explanation": hang.sentence}
        return verdict_from_clue(case, clue, **fields)
    servers = [case.names.of_rank(attempt, rank, cluster) for rank in hang.ranks]
    suspects = tuple(dict.fromkeys(filter(None, servers)))
    where = "The logs do not say where that ran."
    if suspects:
        stated = hang.ranks[0] in attempt.hosts or len(attempt.nodes) == 1
        order = "" if stated else ", if ranks filled the servers in order"
        where = f"That is on {hosts.compress(suspects)}{order}: suspected, not proven."
    base = by_hint(case) if hints else None
    verdict = base or replace(
        _unexplained(case),
        cause="Hang: a rank never entered a collective",
        confidence="medium",
        signature="collective-timeout",
        evidence=(),
        explanation="",
    )
    return replace(
        verdict,
        suspects=() if verdict.node or verdict.category in ("software", "storage") else suspects,
        evidence=(*verdict.evidence, *hang.evidence),
        explanation=f"{verdict.explanation} {hang.sentence} {where}".strip(),
    )


def _unexplained(case: Case) -> Incident:
    """Describes a failure that nothing explains, and says which files might."""
    attempt = case.place.attempt
    symptoms = case.clues_with("symptom", "since", "unplaced")
    watchdog = lost_contact(case)
    if watchdog:
        cause, why = watchdog.signature.cause, "Only victims reported it."
    elif attempt.stalled:
        silence = duration((attempt.end or 0) - (attempt.last_work or 0))
        stopped = deliberate_stop(case)
        ended = f" How it ended ({stopped.cause.lower()}) is only a symptom." if stopped else ""
        cause, why = "Hang", f"It logged no work for {silence} before it ended.{ended}"
    elif symptoms or attempt.ending != Ending.VANISHED:
        is_unlisted_crash = attempt.job_state is None and attempt.ending == Ending.CRASHED
        failed = (attempt.job_state == "FAILED" or is_unlisted_crash) and not symptoms
        cause, why = f"{'Failed' if failed else 'Killed'}, with no evidence of why", ""
    else:
        cause, why = "The log breaks off", ""
    wanted = "Flight Recorder dumps" if watchdog or attempt.stalled else "the job's stderr"
    advice = f"The servers' kernel logs or {wanted} may say why."
    if not case.names.of_attempt(attempt, case.place.run.cluster):
        advice += " A kernel log counts only once the scheduler's export names the job's servers."
    # Clocks of different machines disagree, so a fault just before the last step may be after it.
    close = [
        clue
        for clue in case.clues_with("cause", "survived")
        if clue.signature.is_fault and clue.time >= (attempt.last_work or 0) - MINUTE
    ]
    return replace(
        case.incident,
        planned=False,
        category="unknown",
        cause=cause,
        confidence="low",
        action="retry",
        signature=watchdog.signature.id if watchdog else None,
        suspects=servers_of(close),
        evidence=tuple(clue.evidence for clue in (*close[:1], *filter(None, [watchdog]))),
        explanation=f"{why} {advice}".strip(),
    )


def _side_notes(case: Case) -> Iterable[str]:
    """Yields sentences about evidence that was seen but did not decide the cause."""
    if case.hang and not (case.hang.ranks or case.hang.mismatch):
        yield case.hang.sentence
    survived = [
        *case.clues_with("cause", "survived"),
        *case.clues_with("warning", "survived", "since"),
    ]
    notable = {
        f"{clue.signature.cause} on {clue.servers[0]}": None
        for clue in survived
        if clue.servers and not clue.guessed and clue.signature.category in SERVER_CATEGORIES
    }
    if notable:
        yield f"Warnings during this attempt, not causes: {'; '.join(list(notable)[:3])}."
