"""Remembers how far each source has been read.

A checkpoint is written in the same manifest as the files that it covers, which is what makes
storing exactly-once. It is then copied to `imports/cursors/KEY.json`. That copy lets a poll that
found nothing move on without a manifest, and it outlives an import that is deleted or pruned.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import msgspec

from trainledger.records import ReadOptions
from trainledger.workspace.collect.settings import Configured, SourcesFile
from trainledger.workspace.store.layout import WorkspaceFolders
from trainledger.workspace.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class SourceCheckpoint:
    """All that the collector knows of one source."""

    key: str
    """Names its files and imports. It is the source's first name, and stays after a renaming."""
    name: str
    kind: str
    target: str
    file: str
    """The sources file that listed it last."""
    options: ReadOptions
    """What its stored files are read with."""
    sequence: int = 0
    """Counts its writes, so that the latest copy can be told."""
    cursor: dict[str, Any] = field(default_factory=dict)
    pending: dict[str, float] = field(default_factory=dict)
    """The paths that the cursor has passed and that are yet to be read, each with since when."""
    import_id: str = ""
    committed: int = 0
    """The last import that it was written to, and its sequence there."""


def latest(workspace: Workspace) -> dict[str, SourceCheckpoint]:
    """Returns each source's checkpoint, by key."""
    found, sequences = list[SourceCheckpoint](), {}
    for batch in workspace.imports():
        if batch.checkpoint:
            with suppress(msgspec.ValidationError):
                found.append(msgspec.convert(batch.checkpoint, SourceCheckpoint))
                sequences[batch.id] = found[-1].sequence
    for path in workspace.layout.cursors.glob("*.json"):
        with suppress(FileNotFoundError, ValueError):  # A damaged copy yields to the manifest's.
            copy = msgspec.json.decode(path.read_bytes(), type=SourceCheckpoint)
            # A manifest that is older than the copy came from a backup, and lacks some batches.
            is_ahead = sequences.get(copy.import_id, copy.committed) < copy.committed
            if copy.key == path.stem and not is_ahead:
                found.append(copy)
    return {known.key: known for known in sorted(found, key=lambda known: known.sequence)}


def save(layout: WorkspaceFolders, checkpoint: SourceCheckpoint) -> None:
    with layout.writing():
        layout.write(layout.cursors / f"{checkpoint.key}.json", msgspec.json.encode(checkpoint))


def key_for(workspace: Workspace, file: SourcesFile, configured: Configured) -> str:
    """Returns the key of the source of this name or of its former name, or else a new key.

    The caller holds the lock on the keys.
    """
    kind, name, every = configured.source.kind, configured.name, latest(workspace)
    layout = workspace.layout
    alike = [known for known in every.values() if known.kind == kind]
    if own := next((known for known in alike if known.name == name), None):
        return own.key
    listed = {(other.source.kind, other.name) for other in file.sources}
    for known in alike:
        if (
            (known.file, known.target) == (file.label, configured.target)
            and (kind, known.name) not in listed
            and known.options.cluster in (None, configured.options.cluster)
        ):
            with layout.locked(f"{layout.collector.name}/{known.key}.lock"):
                current = latest(workspace)[known.key]
                save(layout, replace(current, name=name, sequence=current.sequence + 1))
            return known.key
    # Files whose cursor is lost must not be appended to from the start, so their key stays taken.
    taken = {*every, *(batch.collector for batch in workspace.imports())}
    keys = (name if number == 1 else f"{name}+{number}" for number in count(1))
    key = next(key for key in keys if key not in taken)
    save(
        layout,
        SourceCheckpoint(
            key=key,
            name=name,
            kind=kind,
            target=configured.target,
            file=file.label,
            options=configured.options,
        ),
    )
    return key
