"""Finds the job rows that differ from the last booking's, so that it opens only their shards."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from trainledger.clocks import days
from trainledger.workspace.cache.files import Files
from trainledger.workspace.cache.results import KnownExport
from trainledger.workspace.cache.rounds import Round

_ROWS_A_SHARD = 1000
"""Looking for this many rows takes as long as opening a shard."""
_COMPARED = ["hash", "is_latest"]
_KEYS = ["job", "number", "name", "day"]


class ChangedRows(NamedTuple):
    """The job ids, names and days of the rows that have come, gone or changed."""

    jobs: set[str]
    names: set[str]
    days: int


def changed_rows(booking: Round, files: Files) -> ChangedRows | None:
    """Returns None if there are so many that all shards are sooner opened."""
    before = booking.scope.overall.export_files
    booking.overall.export_files = now = {
        key: KnownExport(files.identity(key), files.summaries[key].tables["jobs"], export.latest)
        for key, export in files.exports.items()
    }
    found, allowed = ChangedRows(set(), set(), 0), _ROWS_A_SHARD * len(booking.scope.closed)
    for key in before.keys() | now.keys():
        if (old := before.get(key)) == (new := now.get(key)):
            continue
        if not allowed:
            return None
        states = [booking.blobs.frame(own.rows, _COMPARED + _KEYS) for own in (old, new) if own]
        others = (own for every in (before, now) for other, own in every.items() if other != key)
        if old and new and old.identity == new.identity and _keeps_its_rank(old, new, others):
            states = [
                own.join(other, _COMPARED, "anti")
                for own, other in zip(states, states[::-1], strict=True)
            ]
        rows = pl.concat(states)
        if (allowed := allowed - rows.height) < 0:
            return None
        jobs, numbers, names, on = (set(rows[name].drop_nulls().unique()) for name in _KEYS)
        begun = sum(1 << day for day in on)
        found = ChangedRows(found.jobs | jobs | numbers, found.names | names, found.days | begun)
    return found


def _keeps_its_rank(old: KnownExport, new: KnownExport, others: Iterable[KnownExport]) -> bool:
    """The latest export's row of a job wins, so one that passes another changes all of its rows."""
    if old.latest is None or new.latest is None or old.latest == new.latest:
        return old.latest == new.latest
    first, last = sorted((old.latest, new.latest))
    apart_s = 2 * days.ANY_ZONE_S
    return not any(own.latest and first - apart_s <= own.latest <= last + apart_s for own in others)
