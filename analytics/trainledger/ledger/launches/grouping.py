"""Puts together the pieces of one launch: stdout and stderr, each rank's file, TensorBoard."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trainledger.ledger.launches.cuts import RANKS_APART_S
from trainledger.ledger.launches.marks import Mark
from trainledger.ledger.launches.pieces import Piece
from trainledger.ledger.launches.step_records import ABSENT, median
from trainledger.records import Event, Setting

JobOf = Callable[[Piece], str | None]

BEGINNINGS = (Event.WRAPPER_START, Event.LAUNCH, Event.TRAIN_START, Event.RESTORE_END)
_WATCHED = 64
"""A piece is compared with at most this many launches of other jobs that overlap it."""


@dataclass(eq=False)
class Launch:
    """The pieces of one attempt."""

    pieces: list[Piece] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    job_id: str | None = None
    start: float = np.inf
    end: float = -np.inf
    ended: bool = False
    lead: Piece = field(init=False)
    """The piece with the most steps; a stamped one if there is any."""
    latest: Piece = field(init=False)
    """The piece that got furthest."""
    writers: set[tuple[str, str | None]] = field(default_factory=set)

    def add(self, piece: Piece, job_id: str | None) -> None:
        if not self.pieces or fullness(piece) > fullness(self.lead):
            self.lead = piece
        if not self.pieces or _reach(piece) > _reach(self.latest):
            self.latest = piece
        self.pieces.append(piece)
        self.writers.add((piece.source.id, piece.stream))
        self.settings = piece.settings | self.settings
        self.job_id = self.job_id or job_id
        self.ended = self.ended or piece.has(Event.END)
        if piece.start is not None and piece.end is not None:
            self.start, self.end = min(self.start, piece.start), max(self.end, piece.end)


def fullness(piece: Piece) -> tuple[bool, bool, int]:
    return piece.stamped and piece.start is not None, piece.stamped, piece.steps.size


def _reach(piece: Piece) -> float:
    return float(piece.steps["step"][-1]) if piece.steps.size else -np.inf


def group(pieces: Sequence[Piece], job_of: JobOf) -> list[Launch]:
    """The launches that trainers' own lines show."""
    trainers = [piece for piece in pieces if piece.of_a_trainer]
    launches = _by_time([piece for piece in trainers if piece.start is not None], job_of)
    _add_clockless([piece for piece in trainers if piece.start is None], launches, job_of)
    return launches


def _by_time(pieces: list[Piece], job_of: JobOf) -> list[Launch]:
    launches: list[Launch] = []
    open_now: list[Launch] = []
    last_in: dict[object, Launch] = {}
    for piece in sorted(pieces, key=lambda one: (one.start, -one.steps.size)):
        job, start = job_of(piece), piece.start or 0.0
        open_now = [one for one in open_now if one.end + RANKS_APART_S >= start]
        home = (piece.cluster, piece.lane, job or (piece.folder, piece.stem))
        nearby = [last_in[home]] if home in last_in else []
        fitting = (one for one in nearby + open_now[: -_WATCHED - 1 : -1] if _same(one, piece, job))
        found = next(fitting, None) or next((one for one in nearby if _goes_on(one, piece)), None)
        if found is None:
            launches.append(found := Launch())
        found.add(piece, job)
        if found not in open_now:
            open_now.append(found)
        last_in[home] = found
    return launches


def _agree(launch: Launch, piece: Piece, name: Setting) -> bool | None:
    ours, theirs = launch.settings.get(name), piece.settings.get(name)
    return ours.rstrip("/") == theirs.rstrip("/") if ours and theirs else None


def _same(launch: Launch, piece: Piece, job: str | None) -> bool:
    lead, start = launch.lead, piece.start or 0.0
    if (lead.cluster, lead.lane) != (piece.cluster, piece.lane):
        return False
    folders, names = (_agree(launch, piece, n) for n in (Setting.CHECKPOINT_DIR, Setting.RUN_NAME))
    jobs = launch.job_id == job if launch.job_id and job else None
    if folders is False:
        return False
    if lead.steps.size and piece.steps.size:
        if not _in_step(lead, piece) and not _in_step(launch.latest, piece):
            skewed = folders and _in_step(lead, piece, RANKS_APART_S)
            return bool(skewed and not _two_jobs(launch.job_id, job) and _same_losses(lead, piece))
        if (losses := _same_losses(lead, piece)) or names is False:
            return bool(losses)
        ranked = piece.rank is not None
        one_rank_twice = ranked and lead.rank == piece.rank and not (jobs or folders)
        if losses is False and (_two_jobs(launch.job_id, job) or one_rank_twice):
            return False
        if jobs or folders or names:
            return True
        beside = lead.folder == piece.folder or (ranked and lead.rank is not None)
        return not _two_jobs(launch.job_id, job) and (losses is None or (beside and ranked))
    if names is False or _two_jobs(launch.job_id, job):
        return False
    if not (jobs or folders or names or lead.folder == piece.folder or start == launch.start):
        return False
    if (piece.source.id, piece.stream) in launch.writers:
        return start == launch.start
    began_together = start - launch.start <= RANKS_APART_S
    if piece.steps.size or began_together:
        return start <= launch.end or (began_together and not launch.ended)
    return start < (lead.steps["time"][0] if lead.stamped else launch.end)


def _two_jobs(first: str | None, second: str | None) -> bool:
    """Only a scheduler's numbers tell jobs apart: each pod of one job has a name of its own."""
    return bool(first and second and first != second and first[0].isdigit() and second[0].isdigit())


def _in_step(first: Piece, second: Piece, skew_s: float = 30.0) -> bool:
    """Whether both reached the same step at the same time."""
    ours, theirs = first.steps, second.steps
    low, high = max(ours["step"][0], theirs["step"][0]), min(ours["step"][-1], theirs["step"][-1])
    if low > high:
        return False
    timed = [piece.stamped and piece.clock != "relative" for piece in (first, second)]
    if not all(timed):
        return (second.start or 0.0) <= (first.end or 0.0) and (
            any(timed) or ours["step"][0] == theirs["step"][0]
        )
    sparser = theirs if theirs.size <= ours.size else ours
    probe = sparser["step"][min(np.searchsorted(sparser["step"], low), sparser.size - 1)]
    times = [np.interp(probe, one["step"], one["time"]) for one in (ours, theirs)]
    step_s = median(np.diff(ours["time"][:50]) / np.diff(ours["step"][:50]))
    overlap = (second.start or 0.0) <= (first.end or 0.0) + 1
    return bool(overlap and abs(times[0] - times[1]) <= np.fmax(skew_s, 2 * step_s))


def _same_losses(first: Piece, second: Piece) -> bool | None:
    """None where they share no step with a loss."""
    ours, theirs = first.steps, second.steps[:200]
    if not ours.size:
        return None
    rows = np.minimum(np.searchsorted(ours["step"], theirs["step"]), ours.size - 1)
    losses, others = ours["loss"][rows], theirs["loss"]
    shared = (ours["step"][rows] == theirs["step"]) & (losses != ABSENT) & (others != ABSENT)
    if not shared.any():
        return None
    return bool(np.isclose(losses, others, rtol=2e-3, atol=1e-4, equal_nan=True)[shared].all())


def _goes_on(launch: Launch, piece: Piece) -> bool:
    """A rotated log: its steps carry on from the launch's last, with no line of a start-up."""
    before = launch.latest.steps
    if launch.ended or not before.size or not piece.steps.size or piece.has(*BEGINNINGS):
        return False
    if (piece.source.id, piece.stream) in launch.writers:
        return False
    interval = np.fmax(1, median(np.diff(before["step"][-20:])))
    ahead = piece.steps["step"][0] - before["step"][-1]
    usual_s = np.diff(before["time"][-200:]).max(initial=0)
    in_time = not piece.steps["time"][0] - before["time"][-1] > 60 + 2 * usual_s
    return bool(0 <= ahead <= 2 * interval and (in_time or launch.job_id))


def _add_clockless(pieces: list[Piece], launches: list[Launch], job_of: JobOf) -> None:
    """Without a date, a piece joins the launch whose losses it repeats, or its job's."""
    of_job = defaultdict(list)
    for launch in launches:
        of_job[launch.job_id].append(launch)
    stepping = [launch for launch in launches if launch.lead.steps.size]
    for piece in sorted(pieces, key=lambda one: not one.steps.size):
        job, writer = job_of(piece), (piece.source.id, piece.stream)
        candidates = of_job[job] if job else stepping[-_WATCHED:]
        fitting = (
            one
            for one in candidates
            if writer not in one.writers
            and (one.lead.cluster, one.lead.lane) == (piece.cluster, piece.lane)
            and _repeats(one, piece, job)
        )
        if (found := next(fitting, None)) is None:
            launches.append(found := Launch())
            of_job[job].append(found)
            stepping.append(found)
        found.add(piece, job)


def _repeats(launch: Launch, piece: Piece, job: str | None) -> bool:
    ours, theirs = launch.lead.steps, piece.steps
    if not ours.size or not theirs.size:
        return job is not None
    same_start = ours["step"][0] == theirs["step"][0]
    if (losses := _same_losses(launch.lead, piece)) is None:
        same_place = launch.lead.stem == piece.stem and ours["step"][-1] == theirs["step"][-1]
        return bool(same_start and (job or same_place))
    return bool((losses and (same_start or launch.start < np.inf)) or (job and same_start))


def add_fragments(pieces: Iterable[Piece], launches: Sequence[Launch], job_of: JobOf) -> None:
    """A launcher's output goes to its job's launches, or those of the file named like it."""
    homes: dict[object, list[Launch]] = defaultdict(list)
    for launch in sorted(launches, key=lambda one: one.start):
        keys = {(piece.cluster, piece.folder, piece.stem) for piece in launch.pieces}
        for key in (*keys, (launch.lead.cluster, launch.job_id), launch.lead.folder):
            homes[key].append(launch)
    for piece in (one for one in pieces if not one.of_a_trainer):
        job = job_of(piece)
        found = homes.get((piece.cluster, job)) if job else None
        found = found or homes.get((piece.cluster, piece.folder, piece.stem))
        if not found and piece.has(Event.END):
            nameless = [one for one in homes.get(piece.folder, ()) if not (job and one.job_id)]
            found = _during(piece, nameless)
        for launch, part in _shared_out(piece, found) if found else ():
            launch.add(part, job)


def _during(piece: Piece, launches: Sequence[Launch]) -> list[Launch]:
    """The launch last alive, up to an hour before an ending, unless another ran beside it."""
    if piece.end is None:
        return []
    alive = [one for one in launches if one.start <= piece.end <= one.end + 3600]
    alive = [one for one in alive if not one.ended or piece.end <= one.end + RANKS_APART_S]
    latest = [
        one for one in alive if all(other.end <= one.start for other in alive if other is not one)
    ]
    return latest if len(latest) == 1 else []


def _shared_out(piece: Piece, launches: Sequence[Launch]) -> list[tuple[Launch, Piece]]:
    """Each line goes to the launch of its time; one without a stamp, to that of the next stamp."""
    if len(launches) == 1 or piece.start is None:
        return [(launches[-1], piece)]
    starts = [launch.start for launch in launches]
    parts: dict[int, list[Mark]] = defaultdict(list)
    owner = max(0, bisect_right(starts, piece.end or 0.0) - 1)
    for mark in reversed(piece.marks):
        if mark.instant is not None:
            owner = _owner(mark, launches, starts)
        parts[owner].append(mark)
    shares, first_line = [], piece.first_line
    for number, (index, marks) in enumerate(sorted(parts.items()), 1):
        last_line = piece.last_line if number == len(parts) else max(m.line for m in marks)
        part = replace(piece, marks=marks[::-1], first_line=first_line, last_line=last_line)
        part.anchor = piece.anchor if number == 1 else ""
        shares.append((launches[index], part))
        first_line = last_line + 1
    return shares


def _owner(mark: Mark, launches: Sequence[Launch], starts: list[float]) -> int:
    """A launcher speaks a little before its trainer does."""
    time = mark.instant or 0.0
    index = max(0, bisect_right(starts, time) - 1)
    if index + 1 == len(starts) or mark.kind == Event.END:
        return index
    lead_s, since_s = starts[index + 1] - time, time - launches[index].end
    early = mark.kind == Event.WRAPPER_START or lead_s <= RANKS_APART_S
    return index + 1 if early and lead_s < since_s else index
