"""Works out from outer steps which of the islands' commits the final model descends from.

While any island lives, the others rejoin from it and no commit is lost. When all have died, the
run goes back to a checkpoint or to nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from trainledger.ledger.launches.attempts import AttemptDraft
from trainledger.ledger.launches.step_records import ABSENT
from trainledger.ledger.launches.syncs import SyncRecord
from trainledger.records import Ending, Sync


@dataclass(eq=False)
class CommitStreak:
    """Commits of one attempt that build on each other."""

    attempt: int
    draft: AttemptDraft
    syncs: list[SyncRecord] = field(default_factory=list)
    kept_until: int = -1
    """Its commits up to this outer step are in the final model."""

    @property
    def low(self) -> int:
        return self.syncs[0].outer_step or 0

    @property
    def high(self) -> int:
        return self.syncs[-1].outer_step or 0

    def time_of(self, outer_step: int) -> float:
        steps, times = zip(*((sync.outer_step, sync.time) for sync in self.syncs), strict=True)
        return float(np.interp(outer_step, steps, times))


@dataclass(frozen=True)
class Lineage:
    """The commits that were rolled back."""

    dropped: list[CommitStreak]
    """Those with commits that the final model does not descend from."""
    doubtful_before: float
    """At this time the count began again, from a state that the logs do not show."""


def shares_a_counter(chain: Sequence[AttemptDraft]) -> bool:
    """Returns whether outer steps are logged, and a healing shows that they are not each island's
    own."""
    syncs = [sync for draft in chain for sync in draft.syncs]
    counted = all(sync.outer_step is not None for sync in syncs)
    return counted and any(sync.outcome == Sync.HEALED for sync in syncs)


def trace_lineage(chain: Sequence[AttemptDraft]) -> Lineage:
    """Walks back from the latest commits, marking each streak that they build on."""
    streaks = [streak for index, draft in enumerate(chain) for streak in _streaks(index, draft)]
    last = {streak.draft.lane: streak for streak in streaks}.values()
    heads = [s for s in last if s.draft.ending in (Ending.OPEN, Ending.COMPLETED)]
    heads.append(max(streaks, key=lambda streak: streak.syncs[-1].time))
    wanted, doubtful_before = [(streak, streak.high) for streak in heads], -np.inf
    while wanted:
        streak, until = wanted.pop()
        if (until := min(until, streak.high)) <= streak.kept_until:
            continue
        is_new, streak.kept_until = streak.kept_until < 0, until
        beside = [other for other in streaks if _share_a_commit(streak, other, until)]
        wanted += [(other, until) for other in beside]
        if not is_new:
            continue
        if (parents := _parents(streak, streaks, beside, chain)) is None:
            doubtful_before = max(doubtful_before, streak.syncs[0].time)
        wanted += parents or ()
    return Lineage([s for s in streaks if s.kept_until < s.high], float(doubtful_before))


def _streaks(index: int, draft: AttemptDraft) -> Iterator[CommitStreak]:
    """Splits an attempt's commits wherever it was healed or its outer step jumped."""
    streak, failed = None, False
    for sync in draft.syncs:
        if sync.outcome == Sync.FAILED:
            failed = True
            continue
        gained = (sync.outer_step or 0) - (streak.high if streak else 0)
        if not streak or sync.outcome == Sync.HEALED or gained < 1 or (failed and gained > 1):
            yield from filter(None, [streak])
            streak = CommitStreak(index, draft)
        streak.syncs.append(sync)
        failed = False
    yield from filter(None, [streak])


def _share_a_commit(ours: CommitStreak, theirs: CommitStreak, until: int) -> bool:
    """Returns whether both made one commit, rather than one making it again after the other had
    died."""
    shared = max(ours.low, theirs.low)
    if ours.attempt == theirs.attempt or shared > min(until, theirs.high):
        return False
    began = max(ours.draft.start or 0.0, theirs.draft.start or 0.0)
    slack_s = 0.0 if ours.draft.lane == theirs.draft.lane else 1.0
    return began <= min(ours.time_of(shared), theirs.time_of(shared)) + slack_s


def _parents(
    streak: CommitStreak,
    streaks: Sequence[CommitStreak],
    beside: Sequence[CommitStreak],
    chain: Sequence[AttemptDraft],
) -> list[tuple[CommitStreak, int]] | None:
    """Returns the commits that the streak builds on; None if the logs do not show them."""
    first, step = streak.syncs[0], streak.low - 1
    earlier = [
        other for other in streaks if other.syncs[0].time < first.time and other not in beside
    ]
    if first.outcome == Sync.HEALED and any(other.low < streak.low or not step for other in beside):
        return []  # It is what its peers build on.
    if step > 0 or first.outcome == Sync.HEALED:
        made = [s for s in (*earlier, *beside) if s.low <= step <= s.high]
        made = [s for s in made if s.time_of(step) < first.time]
        if latest := max(
            made, key=lambda s: (s.attempt == streak.attempt, s.time_of(step)), default=None
        ):
            return [(latest, step)]
        return [(other, other.high) for other in earlier]  # The log of its source is missing.
    if not earlier or starts_untrained(streak.draft, chain):
        return []
    return _saved_before(streak.draft, earlier, chain) if streak.draft.restores else None


def _saved_before(
    draft: AttemptDraft, earlier: Sequence[CommitStreak], chain: Sequence[AttemptDraft]
) -> list[tuple[CommitStreak, int]] | None:
    """Returns the commit in the newest checkpoint, for a trainer that loads one and counts
    afresh."""
    saves = [
        (time, index)
        for index, other in enumerate(chain)
        for save in other.saves
        if save.finished and (time := save.finished_at or save.start) and time < (draft.start or 0)
    ]
    time, saver = max(saves, default=(0.0, -1))
    commits = [
        (streak, sync.outer_step or 0)
        for streak in earlier
        for sync in streak.syncs
        if streak.attempt == saver and sync.time <= time
    ]
    return commits[-1:] or None


def starts_untrained(draft: AttemptDraft, chain: Sequence[AttemptDraft]) -> bool | None:
    """Returns whether it loads nothing, and its first loss is nearer the run's first than its best
    so far.

    None where no loss tells.
    """
    if draft.restores or draft.fresh:
        return draft.fresh
    before = [_losses(other) for other in chain if (other.start or 0) < (draft.start or 0)]
    before, own = [losses for losses in before if losses.size], _losses(draft)
    if not (before and own.size):
        return None
    best = min(float(np.median(losses[-5:])) for losses in before)
    return bool(own[0] >= (before[0][0] + best) / 2)


def _losses(draft: AttemptDraft) -> np.ndarray:
    losses = np.concatenate([draft.steps["loss"][:5], draft.steps["loss"][5:][-5:]])
    return np.asarray(losses[np.isfinite(losses) & (losses != ABSENT)])
