"""Chains attempts into runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from trainledger.books import Correction
from trainledger.ledger.corrections import locate
from trainledger.ledger.launches.attempts import Draft
from trainledger.records import Ending, Setting

Chain = list[Draft]

_LOOK_BACK = 200
"""An attempt without a name looks for its run among this many recent attempts."""


def chain_attempts(drafts: Sequence[Draft], corrections: Iterable[Correction]) -> list[Chain]:
    """`drafts` are in order of launch, and so is each chain."""
    chains = [part for chain in _by_identity(drafts) for part in _cut_at_completions(chain)]
    order = {draft: index for index, draft in enumerate(drafts)}
    for correction in sorted(corrections, key=lambda one: one.created):
        if correction.kind in ("split", "merge"):
            chains = _corrected(chains, correction, drafts)
    return [sorted(chain, key=order.__getitem__) for chain in chains]


def _identity(draft: Draft) -> tuple[str | None, str | None]:
    folder = draft.settings.get(Setting.CHECKPOINT_DIR, "").rstrip("/")
    return folder if folder not in ("", "None") else None, draft.settings.get(Setting.RUN_NAME)


class _Chains:
    def __init__(self) -> None:
        self.all: list[Chain] = []
        self.by_key: dict[object, list[Chain]] = defaultdict(list)
        self.folders: dict[int, str] = {}
        self.names: dict[int, str] = {}
        self.recent: list[tuple[Draft, Chain]] = []

    def add(self, draft: Draft) -> None:
        folder, name = _identity(draft)
        # A relative folder, such as a trainer's default, is shared by unrelated runs.
        place = (folder, None if folder and (folder[0] == "/" or "://" in folder) else name)
        keys = [(draft.cluster, key) for key in (place if folder else None, name) if key]
        candidates = [
            chain
            for key in keys
            for chain in reversed(self.by_key[key])
            if not folder
            or key[1] == place
            or id(chain) not in self.folders
            or _tries_again(draft, chain[-1])
        ]
        chain = _first_free(draft, candidates) or self._by_likeness(draft, folder, name)
        if chain is None:
            self.all.append(chain := [])
        chain.append(draft)
        for known, value in ((self.folders, folder), (self.names, name)):
            if value:
                known.setdefault(id(chain), value)
        for key in keys:
            if not any(chain is other for other in self.by_key[key]):
                self.by_key[key].append(chain)
        self.recent.append((draft, chain))

    def _by_likeness(self, draft: Draft, folder: str | None, name: str | None) -> Chain | None:
        recent = [
            (before, chain)
            for before, chain in self.recent[: -_LOOK_BACK - 1 : -1]
            if before.cluster == draft.cluster
            and not (folder and id(chain) in self.folders)
            and not (name and id(chain) in self.names)
            and _is_free(draft, chain)
        ]
        resumed = [(b, chain) for b, chain in recent if _resumes(draft, b)]
        resumed.sort(key=lambda pair: pair[0].lead.folder != draft.lead.folder)
        following = [(b, chain) for b, chain in recent if b is chain[-1] and _follows(draft, b)]
        return next((chain for _, chain in resumed + following), None)


def _by_identity(drafts: Sequence[Draft]) -> list[Chain]:
    chains = _Chains()
    for draft in drafts:
        chains.add(draft)
    return chains.all


def _tries_again(draft: Draft, before: Draft) -> bool:
    """A script that names a new folder at each launch, relaunching what crashed unsaved."""
    unsaved = before.afresh and not before.saves
    return draft.afresh and unsaved and before.ending == Ending.CRASHED and _follows(draft, before)


def _first_free(draft: Draft, chains: Sequence[Chain]) -> Chain | None:
    free = [chain for chain in chains if _is_free(draft, chain)]
    if len(free) > 1:
        return next((c for c in free if any(_resumes(draft, one) for one in c[-20:])), free[0])
    return free[0] if free else None


def _is_free(draft: Draft, chain: Chain) -> bool:
    """Attempts that train at the same time chain only as islands; a clock is all or nothing."""
    last = chain[-1]
    if (last.start is None, last.dated) != (draft.start is None, draft.dated):
        return False
    if (last.lane is None) != (draft.lane is None):
        return False
    before = next((one for one in chain[: -_LOOK_BACK - 1 : -1] if one.lane == draft.lane), None)
    if before is None or draft.start is None or before.start is None:
        return True
    stamped = before.lead.stamped and before.lead.start is not None
    busy_until = np.nanmax(before.steps["time"]) if stamped else before.start
    return bool(busy_until <= draft.start + 60)


def _resumes(draft: Draft, before: Draft) -> bool:
    if draft.resume is None or draft.resume <= 0 or before.last_step is None:
        return False
    if draft.loaded is None and draft.resume < draft.interval:  # the very start explains it
        return False
    # Without a resume line, the true resume point may be up to an interval before the first record.
    slack = before.interval + (draft.interval if draft.loaded is None else 0)
    return (before.base or 0) <= draft.resume <= before.last_step + slack


def _follows(draft: Draft, before: Draft) -> bool:
    """Where steps cannot tell: the same job, file or job name, straight after one another."""
    if before.ending == Ending.COMPLETED:
        return False
    ours, theirs = draft.lead, before.lead
    same_file = (ours.source.id, ours.stream) == (theirs.source.id, theirs.stream)
    same_job = draft.job_id is not None and draft.job_id == before.job_id
    if draft.afresh and before.steps.size:
        return (same_file or same_job) and before.ending != Ending.OPEN
    if draft.row and before.row and draft.row.name and before.row.name:
        return (draft.row.name, draft.row.user) == (before.row.name, before.row.user)
    stepless = not draft.steps.size or not before.steps.size
    return same_file or same_job or (stepless and ours.folder == theirs.folder)


def _cut_at_completions(chain: Chain) -> list[Chain]:
    """After a completion, only a resume keeps the run open."""
    parts: list[Chain] = [[]]
    for index, draft in enumerate(chain):
        parts[-1].append(draft)
        if draft.ending == Ending.COMPLETED and index + 1 < len(chain):
            later = chain[index + 1 :]
            if draft.lane is not None:
                later = [one for one in later if (one.start or 0) >= _end(draft)]
                if len(later) < len(chain) - index - 1:
                    continue
            telling = next((one for one in later if one.resume is not None), None)
            if telling is None or telling.afresh:
                parts.append([])
    return parts


def _end(draft: Draft) -> float:
    return draft.end.time if draft.end else np.inf


def _corrected(chains: list[Chain], correction: Correction, drafts: Sequence[Draft]) -> list[Chain]:
    extents = [(d.cluster, d.job_id, d.launch.time if d.launch else None, _end(d)) for d in drafts]

    def find(job_id: str | None, time: float | None) -> tuple[Chain, int] | None:
        index = None if time is None else locate(extents, correction.cluster, job_id, time)
        if index is None:
            return None
        chain = next(chain for chain in chains if drafts[index] in chain)
        return chain, index

    if (found := find(correction.job_id, correction.time)) is None:
        return chains
    chain, index = found
    if correction.kind == "split":
        later = set(drafts[index:])
        parts = [d for d in chain if d not in later], [d for d in chain if d in later]
        return [one for one in chains if one is not chain] + [part for part in parts if part]
    other = find(correction.other_job_id, correction.other_time)
    if other is None or other[0] is chain:
        return chains
    joined = sorted(chain + other[0], key=drafts.index)
    if not all(_is_free(draft, joined[:at]) for at, draft in enumerate(joined) if at):
        chain[0].notes.append(
            "A merge is not applied: the two runs trained at the same time, or only one has dates."
        )
        return chains
    return [one for one in chains if one is not chain and one is not other[0]] + [joined]
