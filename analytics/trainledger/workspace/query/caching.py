"""Keeps the Parquet files that are made from one version of the books."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from trainledger.workspace.cache import checksums
from trainledger.workspace.cache.keeper import Snapshot
from trainledger.workspace.store.layout import keep_latest, remove
from trainledger.workspace.workspace import Workspace

KEPT = 3
"""Other processes may still be querying the tables before the latest."""
UNWRITABLE = (OSError, pl.exceptions.ComputeError)


def write_to_cache(
    workspace: Workspace, books: Snapshot, write: Callable[[Path], None], wanted: Path
) -> Path | None:
    """Returns the file that `write` made, or None if it could not be kept."""
    try:
        with workspace.layout.draft() as draft:
            write(draft)
            workspace.layout.publish(draft, path := checksums.name_for(draft, wanted))
    except UNWRITABLE:
        return None
    if workspace.version() != books.version and not _are_stored(workspace, books):
        remove(path)  # Its files were erased while it was being written.
        return None
    keep_latest(workspace.layout.tables, KEPT)
    return path


def _are_stored(workspace: Workspace, books: Snapshot) -> bool:
    return {source.id for source in books.analysis.sources} <= workspace.sources().keys()
