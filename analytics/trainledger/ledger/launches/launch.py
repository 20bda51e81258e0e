"""Collects the pieces of one launch, and tests whether another piece belongs with them."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np

from trainledger.ledger.launches import names
from trainledger.ledger.launches.pieces import Piece
from trainledger.records import TRACKED, Event, Setting

JobOf = Callable[[Piece], str | None]
Writer = tuple[str, str | None]
"""A source and one stream in it."""

BEGINNINGS = (Event.WRAPPER_START, Event.LAUNCH, Event.TRAIN_START, Event.RESTORE_END)
RANKS_APART_S = 120.0
"""The ranks of one launch print their first lines within this time of each other."""
START_UP_S = 3600.0
"""Output that nothing else ties to a launch began no longer than this before its steps."""
_TRACKERS = ("table", "tensorboard", "trainer-state", "llama-factory", *TRACKED)
_FOLDERS = (Setting.CHECKPOINT_DIR, Setting.WORK_DIR)


@dataclass(eq=False)
class Launch:
    """The pieces that were found to belong to one launch of the trainer."""

    pieces: list[Piece] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    job_id: str | None = None
    start: float = np.inf
    end: float = -np.inf
    ended: bool = False
    announced: bool = False
    """Some piece shows its beginning."""
    may_be_any_job: bool = False
    """Only its scheduler row shows that it died, and nothing shows that it trains."""
    lead: Piece = field(init=False)
    """The piece with the most steps; a stamped one if there is any."""
    latest: Piece = field(init=False)
    """The piece that got furthest."""
    writers: set[Writer] = field(default_factory=set)
    restarts: dict[str, str] = field(default_factory=dict)
    """The restart count of each of its containers, by the folder of that container's logs."""

    def add(self, piece: Piece, job_id: str | None) -> None:
        if not self.pieces or completeness(piece) > completeness(self.lead):
            self.lead = piece
        if not self.pieces or _reach(piece) > _reach(self.latest):
            self.latest = piece
        self.pieces.append(piece)
        self.writers.add(writer_of(piece))
        if restart := names.container_restart(piece.source):
            self.restarts[piece.source.folder] = restart
        self.settings = piece.settings | self.settings
        self.job_id = self.job_id or job_id
        self.ended = self.ended or piece.has(Event.END)
        opens = piece.has(Event.WRAPPER_START, Event.LAUNCH) and not is_tracker(piece)
        self.announced = self.announced or opens
        if piece.start is not None and piece.end is not None:
            self.start, self.end = min(self.start, piece.start), max(self.end, piece.end)

    @property
    def dated(self) -> bool:
        return self.start < np.inf

    def excludes(self, piece: Piece, job: str | None) -> bool:
        """Returns whether the piece says that it is of another cluster, island, job, tracker's run
        or start of a container."""
        restart = self.restarts.get(piece.source.folder)
        if restart and names.container_restart(piece.source) not in (None, restart):
            return True
        clusters = {self.lead.cluster, piece.cluster} - {None}
        copies = {names.tracker_run(part.source) for part in (self.lead, piece)} - {None}
        if len(copies) > 1 and not (self.dated and piece.start is not None):
            return True  # With stamps, they may be seen to be two ranks' runs.
        return len(clusters) > 1 or self.lead.lane != piece.lane or are_two_jobs(self.job_id, job)

    def same_folder(self, piece: Piece) -> bool | None:
        """Returns whether both save to one place; None unless both say where."""
        for name in _FOLDERS:
            ours, theirs = self.settings.get(name), piece.settings.get(name)
            if ours and theirs:
                if not (names.is_inside(ours, theirs) or names.is_inside(theirs, ours)):
                    return False
                in_full = names.is_absolute(ours) and names.is_absolute(theirs)
                return True if in_full or self.lead.source.folder == piece.source.folder else None
        return None

    def same_name(self, piece: Piece) -> bool | None:
        """Returns whether both have one run name; None if either has none, or it is a default."""
        ours, theirs = self.settings.get(Setting.RUN_NAME), piece.settings.get(Setting.RUN_NAME)
        if not (ours and theirs):
            return None
        return ours == theirs and (True if names.distinctive(ours) else None)


def writer_of(piece: Piece) -> Writer:
    """Returns the source and stream that a piece is from."""
    return piece.source.id, piece.stream


def is_tracker(piece: Piece) -> bool:
    """Returns whether the piece is from a metrics tracker and not from a console log."""
    return piece.source.format in _TRACKERS


def is_tracked(piece: Piece) -> bool:
    """Returns whether the piece is from a run in MLflow or W&B."""
    return piece.source.format in TRACKED


def is_console(piece: Piece) -> bool:
    """Returns whether the piece is a job's own output, which begins when the job does."""
    return (piece.source.format or "").startswith(("text/", "container-log/"))


def completeness(piece: Piece) -> tuple[bool, bool, bool, int, bool]:
    """Returns a sort key that ranks pieces by how much they say about their steps."""
    is_log = bool(piece.steps.size) and not is_tracked(piece)
    return piece.has_dated_steps, piece.stamped, is_log, piece.steps.size, piece.is_from_trainer


def _reach(piece: Piece) -> float:
    return float(piece.steps["step"][-1]) if piece.steps.size else -np.inf


def are_two_jobs(first: str | None, second: str | None) -> bool:
    """Returns whether two ids are of different jobs. Pod names differ within one job."""
    return bool(first and second and first != second and first[0].isdigit() and second[0].isdigit())


class LaunchIndex:
    """Indexes launches by job, by W&B run and by family of files, as `a.out` and `a.err`."""

    def __init__(self, job_of: JobOf, launches: Iterable[Launch] = ()) -> None:
        self.job_of = job_of
        self._launches: dict[Hashable, dict[Launch, None]] = defaultdict(dict)
        for launch in launches:
            for piece in launch.pieces:
                self._register(launch, piece)

    def add(self, launch: Launch, piece: Piece) -> None:
        launch.add(piece, self.job_of(piece))
        self._register(launch, piece)

    def _register(self, launch: Launch, piece: Piece) -> None:
        self._launches[names.file_family(piece.source), piece.stream][launch] = None
        if launch.job_id:
            self._launches[launch.job_id][launch] = None
        if run := _tracker_run(piece):
            self._launches[Setting.TRACKER_RUN, run][launch] = None

    def of_tracker_run(self, piece: Piece) -> list[Launch]:
        """Returns the launch that another file shows under the same W&B run."""
        found = self._launches.get((Setting.TRACKER_RUN, _tracker_run(piece)), ())
        return [launch for launch in found if writer_of(piece) not in launch.writers][:1]

    def of(self, piece: Piece) -> list[Launch]:
        """Returns the launches of the piece's job, else those of its family of files, in order."""
        job = self.job_of(piece)
        found = [launch for launch in self._launches.get(job, ()) if _is_same_job(launch, piece)]
        found = found or list(
            self._launches.get((names.file_family(piece.source), piece.stream), ())
        )
        found = [launch for launch in found if not launch.excludes(piece, job)]
        if all(launch.dated for launch in found):
            return sorted(found, key=lambda launch: launch.start)
        return sorted(
            found, key=lambda launch: (launch.lead.source.location, launch.lead.first_line)
        )


def _tracker_run(piece: Piece) -> str | None:
    return names.tracker_run(piece.source) or piece.settings.get(Setting.TRACKER_RUN)


def _is_rival(first: Piece, second: Piece) -> bool:
    """Returns whether two job outputs of one name begin at different times, unlike copies."""
    return (
        posixpath.basename(first.source.location) == posixpath.basename(second.source.location)
        and first.has(Event.WRAPPER_START)
        and second.has(Event.WRAPPER_START)
        and first.start != second.start
    )


def _is_same_job(launch: Launch, piece: Piece) -> bool:
    """Returns whether a shared job id means one job. Ids recur over years and clusters."""
    ours, theirs = launch.lead.source.folder, piece.source.folder
    if not names.are_near(ours, theirs) and any(
        _is_rival(member, piece) for member in launch.pieces
    ):
        return False
    if launch.dated and piece.start is not None and piece.end is not None:
        apart_s = max(launch.start - piece.end, piece.start - launch.end)
        if apart_s < 24 * 3600:
            return True
    return names.are_near(ours, theirs) or ours.rpartition("/")[0] == theirs.rpartition("/")[0]
