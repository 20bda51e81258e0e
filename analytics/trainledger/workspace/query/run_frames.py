"""Keeps what a cluster's sums need of all runs in one file, so that few runs need loading."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from trainledger.books import Run
from trainledger.diagnosis.causes.groups import rack_failures
from trainledger.models.cluster.run_frames import RunFrames
from trainledger.workspace.cache import checksums, fingerprints
from trainledger.workspace.cache.keeper import Snapshot
from trainledger.workspace.query.caching import write_to_cache
from trainledger.workspace.workspace import Workspace

_NAME = "run-frames.parquet"


def run_frames(workspace: Workspace, books: Snapshot, runs: Sequence[Run]) -> RunFrames:
    """Returns `RunFrames.of(runs)` for some of the snapshot's runs."""
    keys = _keys(books)
    numbers = pl.DataFrame({"key": [keys[run.id] for run in runs]}, {"key": pl.Int64})
    stored = next(_stored(workspace), None)
    known = set() if stored is None else set(stored["key"].unique())
    parts = [] if stored is None else [stored.filter(pl.col("key").is_in(list(keys.values())))]
    missing = [run for run in runs if keys[run.id] not in known]
    fresh = RunFrames.of(missing)
    new_keys = pl.Series("key", [keys[run.id] for run in missing], pl.Int64)
    parts += [
        frame.with_columns(new_keys.gather(frame["run"]), table=pl.lit(name)).drop("run")
        for name, frame in vars(fresh).items()
    ]
    every = pl.concat(parts, how="diagonal_relaxed")
    # Rows of damage must not outlive it, nor those of an import that has been deleted.
    if missing and books.books.is_reusable and books.version == workspace.version():
        write_to_cache(
            workspace, books, every.write_parquet, workspace.layout.tables / books.version / _NAME
        )
    rows = every.join(numbers.with_row_index("run"), "key", maintain_order="right_left")
    return RunFrames(
        **{
            name: rows.filter(table=name).select(own.columns).cast(own.schema)
            for name, own in vars(fresh).items()
        }
    )


def _keys(books: Snapshot) -> dict[str, int]:
    """Returns by run id a hash of all that its rows depend on. Blobs are named by their bytes."""
    runs, racks = books.analysis.runs, books.booked.recorded.racks
    together = rack_failures(runs, racks) if racks else {}
    shown = (shard.groups[run.group].runs[run.at] for shard in books.shards for run in shard.shown)
    cached = {run.fields.id: run for run in shown}
    code = fingerprints.of_run_frames()
    return {
        run.id: fingerprints.summable_hash(
            *(run.id, run.name, run.cluster, run.trust.level, run.accelerators, run.sync_steps),
            *(cached[run.id].details, cached[run.id].frames["entries"], run.corrections),
            [together.get(blame.incident_id) for blame in run.verdicts.blames],
            code,
        )
        for run in runs
    }


def _stored(workspace: Workspace) -> Iterator[pl.DataFrame]:
    """Yields the intact files of any version of the workspace, the latest first."""
    with suppress(OSError):
        files = workspace.layout.tables.glob("*/run-frames.*.parquet")
        for path in sorted(files, key=lambda path: -path.stat().st_mtime):
            if path == checksums.name_for(path, path.with_name(_NAME)):
                yield pl.read_parquet(path.read_bytes())
