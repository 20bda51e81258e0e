"""Stores what a source has fetched, together with its checkpoint.

Each source adds to one import a day. So a year of polls makes a few hundred manifests, and a poll
rewrites only the list of that day's files.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from trainledger import readers
from trainledger.errors import InputError
from trainledger.readers.io.archives import COLLECTED
from trainledger.records import ReadOptions
from trainledger.units import DAY, when
from trainledger.workspace.cache.readings import RecordCache
from trainledger.workspace.collect import checkpoints
from trainledger.workspace.collect.base import Copy
from trainledger.workspace.collect.checkpoints import SourceCheckpoint
from trainledger.workspace.imports import intake
from trainledger.workspace.imports.job_exports import Exports, may_list_jobs
from trainledger.workspace.store import manifests, originals
from trainledger.workspace.store.layout import sync
from trainledger.workspace.store.manifests import Import, StoredSource
from trainledger.workspace.store.originals import DamagedOriginal
from trainledger.workspace.store.places import Places, SavedSettings
from trainledger.workspace.workspace import Workspace

MOST_NEW_FILES = 2000
"""An import that has brought this many is closed, since every poll would list them all again."""

_turn = threading.Lock()
"""The lock on the imports is polled, so a source with much to store would never let another in."""


@dataclass
class FileChange:
    """What to do to one collected file."""

    content: bytearray = field(default_factory=bytearray)
    replaces: bool = False
    header: bytes = b""
    copy: Copy | None = None


class SourceStore:
    """One source's part of a workspace. The caller holds that source's lock."""

    def __init__(self, workspace: Workspace, checkpoint: SourceCheckpoint, now: float) -> None:
        self.workspace, self.checkpoint, self.now = workspace, checkpoint, now
        self.new_files: set[str] = set()
        """The ids of the files that were added or changed."""
        self.committed_before = checkpoint.committed
        self._layout = workspace.layout

    def check_whole(self) -> None:
        """Raises `InputError` if the import with the files that would be added to is damaged."""
        for batch in self.workspace.imports():
            if batch.damage and batch.id == self.checkpoint.import_id:
                raise InputError(batch.damage)

    def remember(self, **changes: Any) -> None:
        """Changes the checkpoint alone."""
        if (changed := replace(self.checkpoint, **changes)) != self.checkpoint:
            changed = replace(changed, sequence=changed.sequence + 1)
            checkpoints.save(self._layout, changed)
            self.checkpoint = changed

    def recent_files(self) -> set[str]:
        """Returns the ids of the collected files that have changed in the last week or so."""
        own = self._own(self.workspace.imports())
        recent = (batch for batch in own if batch.created > self.now - 8 * DAY)
        return {source.id for batch in recent for source in batch.brought if source.collected}

    def read_with(self, options: ReadOptions) -> None:
        """Gives its stored files the settings that have changed in the sources file."""
        before = vars(self.checkpoint.options)
        if changed := {key: value for key, value in vars(options).items() if value != before[key]}:
            own = self._own(self.workspace.imports())
            ids = {source.id for batch in own for source in batch.brought}
            ids.update(key for batch in own for key in batch.repeats)
            stored = ids & self.workspace.sources().keys()
            self.workspace.reread(dict.fromkeys(stored, changed), remember=False)
            self._correct_zone_of_cluster(options)
            self.remember(options=options)

    def _correct_zone_of_cluster(self, options: ReadOptions) -> None:
        """Uploads take their cluster's zone, which this source may have been the one to give."""
        places = Places(self._layout, self.workspace.imports())
        place = places.of_cluster(options.cluster)
        if (
            place
            and options.timezone
            and place.options.timezone == self.checkpoint.options.timezone
        ):
            places.save([replace(place, options=ReadOptions(timezone=options.timezone))])

    def write(self, changes: Mapping[str, FileChange], **progress: Any) -> None:
        """Changes collected files, and these fields of the checkpoint, in one step."""
        known = self._collected()
        changes = {
            name: change
            for name, change in changes.items()
            if (change.content or (change.copy and name in known))
            and not (change.replaces and self._holds(known.get(name), change))
        }
        if not changes:
            self.remember(**progress)
            return
        with self.changing() as (imports, batch):
            known, places = self._collected(), Places(self._layout, imports)
            options = places.fill_in(self.checkpoint.options, None)[0]
            files = [
                self._changed(known.get(name) or self._new_file(name, options, batch), change)
                for name, change in changes.items()
            ]
            # While the history is fetched, any batch may bring the jobs of an earlier export.
            is_first = all(other.id == batch.id for other in self._own(imports))
            files, followers = self._reconciled(files, is_first)
            listed = {source.id: source for source in (*batch.sources, *followers, *files)}
            brought = {source.id for source in (*batch.brought, *files)}
            passed_on = frozenset(listed.keys() - brought)
            self.commit(
                replace(batch, sources=tuple(listed.values()), followers=passed_on), **progress
            )
            self.new_files.update(source.id for source in files)
            if options.cluster and options.timezone and not places.of_cluster(options.cluster):
                zone = ReadOptions(timezone=options.timezone)
                with suppress(InputError):  # Damaged annotations, which are reported, stop nothing.
                    places.learn([SavedSettings("cluster", options.cluster, zone)], batch.id)

    @contextmanager
    def changing(self) -> Iterator[tuple[list[Import], Import]]:
        """Holds the lock on the imports. Yields them, and the one to add to."""
        with _turn, self.workspace.changing() as imports:
            yield imports, self._open_import(self._own(imports))

    def commit(self, batch: Import, **progress: Any) -> None:
        """Stores the import that `changing` gave. It and the checkpoint appear in one step."""
        sequence = self.checkpoint.sequence + 1
        after = replace(
            self.checkpoint, **progress, sequence=sequence, import_id=batch.id, committed=sequence
        )
        sync(self._layout.originals)
        manifests.save(self._layout, replace(batch, checkpoint=msgspec.to_builtins(after)))
        self.checkpoint = after
        checkpoints.save(self._layout, after)
        self._drop_superseded(batch.id)

    def _own(self, imports: Sequence[Import]) -> list[Import]:
        return [batch for batch in imports if batch.collector == self.checkpoint.key]

    def _open_import(self, own: Sequence[Import]) -> Import:
        if own and own[-1].created // DAY >= self.now // DAY:
            held = {source.id for source in own[-1].sources} | own[-1].repeats.keys()
            if len(held) >= MOST_NEW_FILES:
                held -= {source.id for batch in own[:-1] for source in batch.sources}
            if len(held) < MOST_NEW_FILES:
                return own[-1]
        label = f"Collected from {self.checkpoint.name} on {when(self.now)[:10]}"
        created = max(self.now, own[-1].created + 0.001) if own else self.now
        return replace(manifests.new_import(label), created=created, collector=self.checkpoint.key)

    def _collected(self) -> dict[str, StoredSource]:
        """Returns its collected files, by the names that it gave them."""
        folder = f"{COLLECTED}/{self.checkpoint.key}/"
        return {
            source.origin.removeprefix(folder): source
            for source in self.workspace.sources().values()
            if source.origin.startswith(folder)
        }

    def _holds(self, stored: StoredSource | None, change: FileChange) -> bool:
        if stored is None or stored.size != len(change.content):
            return False
        try:
            with originals.open_original(self._layout, stored.segments) as copy:
                return copy.read() == change.content
        except DamagedOriginal:
            return False

    def _new_file(self, name: str, options: ReadOptions, batch: Import) -> StoredSource:
        path = f"{self.checkpoint.key}/{name}"
        return StoredSource(
            # A file of this name may have been pruned, or be in a damaged manifest.
            id=readers.source_id(f"{path}\0{batch.id}\0{self.checkpoint.sequence}", options),
            revision=0,
            path=path,
            origin=f"{COLLECTED}/{path}",
            location=f"{COLLECTED}/{path}",
            options=options,
            segments=(),
        )

    def _changed(self, stored: StoredSource, change: FileChange) -> StoredSource:
        header = b"" if stored.segments or change.replaces else change.header
        if change.replaces and stored.segments:
            stored = replace(stored, segments=(), generation=stored.generation + 1)
        if copy := change.copy:
            options = replace(stored.options, jobs=copy.jobs)
            stored = replace(stored, path=copy.path, location=copy.path, options=options)
        grown = intake.append_bytes(self._layout, stored, header + change.content)
        return replace(grown, revision=stored.revision + 1)

    def _reconciled(
        self, files: list[StoredSource], is_first: bool
    ) -> tuple[list[StoredSource], list[StoredSource]]:
        """Reads the files. Returns them and the stored exports that have the same jobs, all with
        the same zone and cluster, or those jobs would count twice."""
        records, known = RecordCache(self._layout), self.workspace.sources()
        exports, done, followers = Exports(records, known.values()), [], list[StoredSource]()
        for file in files:
            with suppress(DamagedOriginal):  # Every page reports it. The new lines are kept.
                if may_list_jobs(records.describe(file)) and (is_first or file.id not in known):
                    file = exports.with_settings_of_others(file)
                    followers += exports.followers_of(file)
            done.append(file)
        return done, [replace(source, revision=source.revision + 1) for source in followers]

    def _drop_superseded(self, current: str) -> None:
        """Takes old checkpoints, and the old content of replaced files, out of earlier imports."""
        earlier = [batch for batch in self._own(self.workspace.imports()) if batch.id != current]
        in_force = self.workspace.sources()
        for batch in earlier:
            kept = tuple(
                source
                for source in batch.sources
                if source.generation >= in_force.get(source.id, source).generation
            )
            if batch.sources and not (kept or batch.repeats):
                manifests.remove(self._layout, batch.id)
            elif batch.checkpoint or len(kept) < len(batch.sources):
                manifests.save(self._layout, replace(batch, sources=kept, checkpoint=None))
