"""Imports many files side by side, so that they appear at once or not at all."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from trainledger import readers
from trainledger.errors import InputError
from trainledger.readers import dispatch
from trainledger.readers.io.archives import Member
from trainledger.records import ReadOptions
from trainledger.units import counted
from trainledger.workspace.cache import fingerprints, readings
from trainledger.workspace.imports import folders, intake, remembered
from trainledger.workspace.imports.intake import FileOutcome, FileTask
from trainledger.workspace.imports.job_exports import Exports
from trainledger.workspace.imports.pruned_files import ROTATED, PrunedFiles
from trainledger.workspace.store import manifests
from trainledger.workspace.store.layout import WorkspaceFolders, remove, sync
from trainledger.workspace.store.manifests import Import, Repeat, StoredSource
from trainledger.workspace.store.places import Places

Progress = Callable[[int, int], object]

_MOST_CANDIDATES = 12
_WORTH_PROCESSES_BYTES = 64 << 20
_FILE_COSTS_BYTES = 1 << 20


@dataclass(frozen=True)
class Imported:
    """What an import did with each file it was given."""

    id: str | None
    """None if the workspace is as it was."""
    files: tuple[FileOutcome, ...]

    @property
    def understood(self) -> bool:
        return any(file.source.format for file in self.files)


def label_for(names: Sequence[object]) -> str:
    """Returns the label of an import of these paths."""
    first = str(names[0]).encode(errors="replace").decode() if names else "Nothing"
    return first if len(names) < 2 else f"{first} and {counted(len(names) - 1, 'other')}"


def import_members(
    layout: WorkspaceFolders, imports: Sequence[Import], batch: Import, *files: Any, **how: Any
) -> Imported:
    """Stores what `stage_members` makes of the same arguments."""
    grown, imported = stage_members(layout, imports, batch, *files, **how)
    if grown != batch:
        sync(layout.originals)
        manifests.save(layout, grown)
    return imported


def stage_members(
    layout: WorkspaceFolders,
    imports: Sequence[Import],
    batch: Import,
    members: Sequence[Member],
    options: ReadOptions,
    *,
    named: Sequence[Path] = (),
    followed: Collection[str] = (),
    keep_unknown: bool = False,
    restore_pruned: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> tuple[Import, Imported]:
    """Returns `batch` with `members`, to be saved. The caller holds the workspace's lock.

    `options` are remembered for the folders of the paths that were `named`. A file that was pruned
    is left out, unless it has grown or `restore_pruned` is set.
    """
    known, places = manifests.in_force(imports), Places(layout, imports)
    if_new = cache(lambda folder: places.fill_in(options, folder)[0])
    candidates, pruned = _Candidates(known.values(), options, members), PrunedFiles(imports)
    tasks = [
        FileTask(
            member=member,
            options=options,
            if_new=if_new(remembered.folder_on_disk(member)),
            candidates=candidates.of(member.origin),
            followed=member.origin in followed,
            keep_unknown=keep_unknown,
            pruned=pruned.named_like(member.origin),
            restore_pruned=restore_pruned,
        )
        for member in dict.fromkeys(members)  # Each file of an MLflow run stands for all of it.
    ]
    taken = _take_in_parallel(layout, tasks, executor, progress or (lambda done, total: None))
    taken = folders.assign_locations(
        layout, imports, tasks, _resolve_rival_changes(layout, tasks, taken)
    )
    exports = Exports(readings.RecordCache(layout), known.values())
    taken, followers = remembered.fill_in_settings(tasks, taken, places, exports)
    files = tuple(_with_ids(tasks, taken, set(known), pruned.ids))
    changed = {follower.id: follower for follower in followers}
    changed |= {f.stored.id: f.stored for f in files if f.stored and f.status != "unchanged"}
    if any(file.stored for file in files):
        with suppress(InputError):  # Damaged annotations, which are reported, stop no import.
            given = remembered.settings_to_remember(named, options, files, places, exports)
            places.learn(given, batch.id if changed else None)
    if changed or batch.sources or batch.collector:
        batch = _with_files(layout, batch, changed, list(zip(tasks, files, strict=True)))
    of_member = {task.member: file for task, file in zip(tasks, files, strict=True)}
    return batch, Imported(
        batch.id if changed else None, tuple(map(of_member.__getitem__, members))
    )


def _with_files(
    layout: WorkspaceFolders,
    batch: Import,
    changed: dict[str, StoredSource],
    given: list[tuple[FileTask, FileOutcome]],
) -> Import:
    """Returns `batch` with the files it changed, and a claim on each that it found stored."""
    sources = {source.id: source for source in batch.sources} | changed
    repeats, own = dict(batch.repeats), {source.id for source in batch.brought}
    for task, file in sorted(given, key=lambda pair: pair[1].shorter):
        if (stored := file.stored) is None:
            continue
        if file.status != "unchanged" or stored.id in changed:
            own.add(stored.id)
        elif stored.id in own or stored.id in repeats:
            continue
        elif file.shorter:
            with suppress(InputError):  # It was removed a moment ago.
                sources[stored.id] = intake.store_shorter_copy(layout, task.member, stored)
                own.add(stored.id)
        else:
            revision = 0 if task.options == ReadOptions() else stored.revision
            repeats[stored.id] = Repeat(stored.size, revision)
    return replace(
        batch,
        sources=tuple(sources.values()),
        repeats={key: repeat for key, repeat in repeats.items() if key not in own},
        followers=frozenset(sources.keys() - own),
    )


class _Candidates:
    """Finds the stored files that a path may hold again: its own, a rotated one, or a copy."""

    def __init__(
        self, known: Iterable[StoredSource], options: ReadOptions, members: Iterable[Member]
    ) -> None:
        self._by_key = {key: list[StoredSource]() for m in members for key in self._keys(m.origin)}
        for source in known:
            pairs = ((options.host, source.options.host), (options.cluster, source.options.cluster))
            if not source.collected and all(None in pair or pair[0] == pair[1] for pair in pairs):
                for key in self._by_key.keys() & self._keys(source.origin):
                    self._by_key[key].append(source)

    @staticmethod
    def _keys(origin: str) -> list[tuple[str, ...]]:
        *folders, name = origin.split("/")
        parts = (*folders, ROTATED.sub("", name))
        return [("", "", origin), *dict.fromkeys([parts, parts[-3:], parts[-2:], parts[-1:]])]

    def of(self, origin: str) -> tuple[StoredSource, ...]:
        own, *others = (self._by_key[key] for key in self._keys(origin))
        alike = {source.id: source for found in others for source in found[-_MOST_CANDIDATES:]}
        return tuple(
            {
                source.id: source for source in [*own, *list(alike.values())[:_MOST_CANDIDATES]]
            }.values()
        )


def _take_in_parallel(
    layout: WorkspaceFolders, tasks: list[FileTask], executor: Executor | None, progress: Progress
) -> list[FileOutcome]:
    progress(0, len(tasks))
    batches = dispatch.batches(tasks)
    if executor is None or (isinstance(executor, ProcessPoolExecutor) and _is_light(tasks)):
        taken: list[FileOutcome] = []
        for batch in batches:
            taken += intake.take_in(layout, batch)
            progress(len(taken), len(tasks))
        return taken
    futures = [executor.submit(intake.take_in_on_worker, layout, batch) for batch in batches]
    try:
        done = 0
        for future in as_completed(futures):
            progress(done := done + len(future.result()), len(tasks))
    except BrokenExecutor:
        raise InputError(
            "A process that was reading the files died, most likely for lack of memory. "
            "Nothing was stored. Import fewer files at a time."
        ) from None
    finally:
        # No worker may still be writing when the lock is let go.
        wait([future for future in futures if not future.cancel()], timeout=10)
    return [file for future in futures for file in future.result()]


def _is_light(tasks: list[FileTask]) -> bool:
    """Whether starting processes would take longer than it saves."""
    weight = len(tasks) * _FILE_COSTS_BYTES
    for file in {task.member.file for task in tasks if not task.followed}:
        with suppress(OSError):
            weight += file.stat().st_size
    return len(tasks) < 2 or weight < _WORTH_PROCESSES_BYTES


def _resolve_rival_changes(
    layout: WorkspaceFolders, tasks: list[FileTask], taken: list[FileOutcome]
) -> list[FileOutcome]:
    """Lets only one file change a stored one. Any other that would becomes a new file."""
    owners: dict[str, int] = {}
    for index, (task, file) in enumerate(zip(tasks, taken, strict=True)):
        if file.stored and file.status in ("extended", "reread"):
            own = any(
                (known.id, known.origin) == (file.stored.id, task.member.origin)
                for known in task.candidates
            )
            if own or file.stored.id not in owners:
                owners[file.stored.id] = index
    files = []
    for index, (task, file) in enumerate(zip(tasks, taken, strict=True)):
        if (
            file.stored
            and file.status != "unchanged"
            and owners.get(file.stored.id, index) != index
        ):
            (file,) = intake.take_in(layout, [replace(task, candidates=())])
        files.append(file)
    return files


def _with_ids(
    tasks: list[FileTask], taken: list[FileOutcome], used: set[str], pruned: set[str]
) -> Iterator[FileOutcome]:
    """Gives new files their ids. That of a pruned file waits for it, with its corrections."""
    for task, file in zip(tasks, taken, strict=True):
        origin, key = task.member.origin, file.stored.id if file.stored else ""
        if not key and file.pruned_id and file.pruned_id not in used:
            used.add(key := file.pruned_id)
        elif not key:
            # A path that holds other content than before is another file: both are kept.
            names = (f"{origin}\0{number}" if number else origin for number in count())
            ids = (readers.source_id(name, file.source.options) for name in names)
            used.add(key := next(new for new in ids if new not in used and new not in pruned))
        stored = replace(file.stored, id=key) if file.stored else None
        namesake = file.status == "added" and any(
            candidate.origin == origin for candidate in task.candidates
        )
        yield replace(file, source=replace(file.source, id=key), stored=stored, namesake=namesake)


def collect_garbage(layout: WorkspaceFolders, imports: Sequence[Import]) -> None:
    """Removes the bytes and records that no import needs. The caller holds the lock."""
    if any(batch.damage for batch in imports):
        return  # Its manifest may yet be restored, and nobody knows what it needs.
    sources = [source for batch in imports for source in batch.brought]
    code = fingerprints.of_reading()
    needed = {segment.sha256 for source in sources for segment in source.segments}
    for source in manifests.in_force(imports).values():
        needed.update(readings.entry_names(source, code))
    for folder, suffix in ((layout.originals, ".zst"), (layout.records, "")):
        with suppress(OSError):
            for name in os.listdir(folder):  # noqa: PTH208
                if name.endswith(suffix) and name.removesuffix(suffix) not in needed:
                    remove(folder / name)
