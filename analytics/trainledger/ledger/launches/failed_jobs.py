"""Makes a launch of a job whose output shows no step and no ending, if its row says it died.

A job that shows neither a known error nor a distributed launch may be any job of the cluster. It
can be an attempt of a run, but makes no run by itself.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from trainledger import signatures
from trainledger.ledger.launches.endings import OF_STATE
from trainledger.ledger.launches.launch import JobOf, Launch, LaunchIndex, is_console
from trainledger.ledger.launches.pieces import Piece
from trainledger.ledger.launches.scheduler_rows import SchedulerRow, join_rows
from trainledger.ledger.logs import Logs
from trainledger.records import Ending, Setting


def failed_launches(
    pieces: Sequence[Piece],
    launches: Sequence[Launch],
    rows: Mapping[Launch, SchedulerRow],
    job_of: JobOf,
    logs: Logs,
) -> dict[Launch, SchedulerRow]:
    """Returns a launch and its row for each such job that none of `launches` is of."""
    known = {None, *(launch.job_id for launch in launches)}
    left = [p for p in pieces if job_of(p) not in known and is_console(p) and not p.steps.size]
    if not left or not logs.jobs.height:
        return {}
    index, found = LaunchIndex(job_of), dict[Launch, None]()
    for piece in sorted(left, key=lambda piece: not piece.marks):
        if (own := index.of(piece)) or piece.marks:
            index.add(launch := own[0] if own else Launch(), piece)
            found[launch] = None
    entries = signatures.catalogue().values()
    telling = [entry.id for entry in entries if entry.role not in ("warning", "general")]
    with_errors = set(logs.signals.filter(pl.col("signature").is_in(telling))["source_id"])
    for launch in found:
        names_servers = Setting.ADDRESS in launch.settings or Setting.HOST in launch.settings
        has_error = any(piece.source.id in with_errors for piece in launch.pieces)
        launch.may_be_any_job = not (names_servers or has_error)
    taken = set(rows.values())
    return {
        launch: row
        for launch, row in join_rows(list(found), logs).items()
        if row not in taken
        and launch.job_id in (row.job_id, row.number)
        and OF_STATE.get(row.state or "") not in (None, Ending.CLEAN_EXIT)
    }
