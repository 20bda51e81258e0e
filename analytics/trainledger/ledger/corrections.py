"""Finds the attempt that a person's correction is about, and takes planned pauses out."""

from collections.abc import Iterable, Sequence

from trainledger.books import Attempt, Correction, Run
from trainledger.ledger.accounts.entries import Entry, seconds_in, without

_SLACK_S = 2.0

Extent = tuple[str | None, str | None, float | None, float | None]
"""An attempt's cluster, job id, launch and end."""


def locate(
    attempts: Iterable[Extent], cluster: str | None, job_id: str | None, time: float
) -> int | None:
    """The index of the attempt that was alive at `time`.

    A cluster or job id that only one side knows is no mismatch: a later import may supply it.
    """
    best, nearest = None, (_SLACK_S, True)
    for index, (own_cluster, own_job, launch, end) in enumerate(attempts):
        if launch is None or end is None:
            continue
        distance = max(launch - time, time - end, 0.0)
        if distance > _SLACK_S or (cluster and own_cluster and cluster != own_cluster):
            continue
        if job_id and own_job and job_id != own_job:
            continue
        if best is None or (distance, job_id != own_job) < nearest:
            best, nearest = index, (distance, job_id != own_job)
    return best


def located(
    attempts: Sequence[Attempt], cluster: str | None, corrections: Iterable[Correction]
) -> list[tuple[Correction, int]]:
    """The corrections that are about these attempts, each with its attempt's index."""
    extents = (
        [(cluster, one.job_id, one.launch, one.end) for one in attempts] if corrections else []
    )
    found = ((one, locate(extents, one.cluster, one.job_id, one.time)) for one in corrections)
    return [(one, index) for one, index in found if index is not None and one.kind != "chain"]


def anchored(run: Run, correction: Correction) -> int | None:
    """The index in `run.attempts` of the attempt that `correction` is about, if it is there."""
    extents = ((run.cluster, one.job_id, one.launch, one.end) for one in run.attempts)
    return locate(extents, correction.cluster, correction.job_id, correction.time)


def applied_pauses(
    entries: list[Entry], attempts: Sequence[Attempt], own: Iterable[tuple[Correction, int]]
) -> tuple[list[Entry], float]:
    """The entries without the planned pauses, and the seconds that left the wall.

    A pause covers only time in which no attempt of the run was alive.
    """
    paused_s = 0.0
    for correction, index in own:
        if correction.kind != "pause" or (ended := attempts[index].end) is None:
            continue
        following = min(
            (a.launch for a in attempts if a.launch and a.launch >= ended), default=ended
        )
        alive = max(
            a.end or 0.0 for a in attempts if (a.launch or 0.0) < ended or a is attempts[index]
        )
        start = max(alive, correction.start or alive)
        end = min(following, correction.end or following)
        if end > start:
            before = seconds_in(entries)
            entries = list(without(entries, start, end))
            paused_s += before - seconds_in(entries)
    return entries, paused_s
