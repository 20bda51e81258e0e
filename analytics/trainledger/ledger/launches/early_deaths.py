"""Jobs that died before their trainer printed a line, and whether they are a run's."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trainledger.ledger.launches.attempts import Draft
from trainledger.ledger.launches.grouping import JobOf, Launch
from trainledger.ledger.launches.pieces import Piece
from trainledger.records import Ending, Event
from trainledger.units import HOUR

_DEATHS = (Ending.CRASHED, Ending.NODE_FAILURE)
_EARLY_DEATH_S = 900.0
"""A longer job with a launcher's lines alone may have trained, and lack its standard output."""


def find(pieces: Sequence[Piece], launches: Sequence[Launch], job_of: JobOf) -> list[Launch]:
    """A launch for each job script whose launcher crashed before any line of the trainer."""
    homes = defaultdict(list)
    for launch in launches:
        for key in {launch.job_id, *((piece.folder, piece.stem) for piece in launch.pieces)}:
            homes[key].append(launch)
    found: dict[object, Launch] = {}
    for piece in pieces:
        crashed = any(m.kind == Event.END and m.name in _DEATHS for m in piece.marks)
        if piece.of_a_trainer or not crashed or piece.start is None or piece.end is None:
            continue
        job = job_of(piece)
        home = (job and homes[job]) or homes[piece.folder, piece.stem]
        if home:
            apart = (
                -np.inf < one.end < piece.start or piece.end < one.start < np.inf for one in home
            )
            if not (piece.has(Event.WRAPPER_START) and all(apart)):
                continue
        elif not job or not job[0].isdigit() or _during_one_without_a_job(piece, homes[None]):
            continue
        found.setdefault(piece if home else (piece.cluster, job), Launch()).add(piece, job)
    return list(found.values())


def _during_one_without_a_job(piece: Piece, launches: Sequence[Launch]) -> bool:
    """As a job's output is, where the trainer writes a file of its own."""
    began = piece.start or 0.0
    return any(one.start <= (piece.end or 0.0) and began <= one.end + HOUR for one in launches)


def is_credible(draft: Draft) -> bool:
    """False for a launcher's output whose job ran long enough to have trained."""
    if _spoke(draft):
        return True
    known = draft.row or Event.WRAPPER_START in draft.marks
    short = draft.launch and draft.end and draft.end.time - draft.launch.time <= _EARLY_DEATH_S
    return bool(known and short)


def without_strangers(chain: list[Draft]) -> list[Draft]:
    """An early death is the run's if it is in its files, has its job name or lies amid it."""
    own = [index for index, draft in enumerate(chain) if _spoke(draft)]
    if not own:
        return []
    names = {row.name for index in own if (row := chain[index].row) and row.name}
    files = {piece.source.id for index in own for piece in chain[index].pieces}
    return [
        draft
        for index, draft in enumerate(chain)
        if own[0] <= index <= own[-1]
        or draft.lead.source.id in files
        or (draft.row and draft.row.name in names)
    ]


def _spoke(draft: Draft) -> bool:
    return any(piece.of_a_trainer for piece in draft.pieces)
