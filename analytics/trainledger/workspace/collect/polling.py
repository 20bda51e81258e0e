"""Polls one source: fetches what is new, stores it, and records how that went."""

import json
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import Timeout

from trainledger.errors import InputError
from trainledger.units import DAY, HOUR, duration
from trainledger.workspace.collect import checkpoints, status
from trainledger.workspace.collect.base import Batch
from trainledger.workspace.collect.following import Follower, escaped, unescaped
from trainledger.workspace.collect.masking import FAILURES, Masker
from trainledger.workspace.collect.patience import Stalled, Worker
from trainledger.workspace.collect.settings import DEFAULT_INTERVAL_S, Configured, SourcesFile
from trainledger.workspace.collect.status import SourceStatus
from trainledger.workspace.collect.storing import FileChange, SourceStore
from trainledger.workspace.workspace import Workspace

TIMEOUTS_PER_BATCH = 5
GATHERED_BYTES, GATHERED_S = 16 << 20, 5.0
"""Batches are stored together up to this much, since each write costs a few syncs."""
_REPORT_S = 10.0
_MOST_HUNG = 4
_MOST_WARNINGS, _MOST_PAST = 20, 5
_GAPS = 5


@dataclass(frozen=True, kw_only=True)
class PollOutcome:
    """What one poll did."""

    status: SourceStatus
    new_files: frozenset[str] = frozenset()
    """The ids of the files that it added or changed."""
    modified: dict[str, float] = field(default_factory=dict)
    """When each file was last written, by source id. For a collected file, no earlier than that."""


@dataclass
class _Fetched:
    """The batches of one poll. `changes` has what is not stored yet."""

    cursor: dict[str, Any]
    changes: dict[str, FileChange] = field(default_factory=dict)
    size: int = 0
    on_disk: dict[str, None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    modified: dict[str, float] = field(default_factory=dict)

    def add(self, batch: Batch, masker: Masker) -> None:
        """Takes all of a batch or, if it is malformed, none of it."""
        cursor = json.loads(json.dumps(dict(batch.cursor), allow_nan=False))
        paths = [str(Path(path).absolute()) for path in batch.on_disk]
        parts = [
            (_checked(name), masker.content(content), files is batch.replaced, name)
            for files in (batch.replaced, batch.appended)
            for name, content in files.items()
        ]
        for key, content, replaces, name in parts:
            if replaces or key not in self.changes:
                self.changes[key] = FileChange(
                    replaces=replaces, header=batch.headers.get(name, b"")
                )
            self.changes[key].content += content
            self.changes[key].copy = batch.copies.get(name)
            self.size += len(content)
        self.cursor = cursor
        self.on_disk |= dict.fromkeys(paths)
        self.warnings += batch.warnings


class Poller:
    """Polls one source, any number of times. `is_single` says that it runs once, as from cron."""

    def __init__(
        self,
        workspace: Workspace,
        file: SourcesFile,
        configured: Configured,
        *,
        is_single: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._workspace, self._layout, self._file = workspace, workspace.layout, file
        self._configured, self._source = configured, configured.source
        self._is_single, self._clock, self._masker = is_single, clock, file.masker()
        self._hung: list[threading.Thread] = []
        self.name = configured.name
        self.interval_s = file.interval_of(configured) or DEFAULT_INTERVAL_S

    def poll(self, stop: threading.Event | None = None) -> PollOutcome | None:
        """Stores what is new, and returns None if `stop` cut that short. It never raises."""
        self._status, self._stop = self._attempt(), stop or threading.Event()
        try:
            with self._turn() as store:
                return self._poll(store)
        except Exception as error:  # The source is somebody else's, or the disk refuses.
            failed = replace(self._status, error=self._masker.describe(error), busy_since=None)
            return PollOutcome(status=failed)

    def _poll(self, store: SourceStore) -> PollOutcome | None:
        self._status = self._attempt()
        status.save(self._layout, self._status)
        fetched, failure, began = _Fetched(store.checkpoint.cursor), None, self._clock()
        try:
            store.check_whole()
            store.remember(
                name=self._configured.name, file=self._file.label, target=self._configured.target
            )
            store.read_with(self._configured.options)
            failure = self._fetch(store, fetched)
            self._follow(store, fetched)
        except FAILURES as error:
            failure = failure or error
        if self._stop.is_set():
            return None
        now, warnings = self._clock(), list(dict.fromkeys(fetched.warnings))
        if more := warnings[_MOST_WARNINGS:]:
            warnings[_MOST_WARNINGS:] = [f"There are {len(more):,} more warnings."]
        warnings = list(map(self._masker.message, warnings))
        past = [(now, text) for text in self._status.warnings] + [*self._status.past_warnings]
        found = replace(
            self._status,
            last_attempt=now,
            busy_since=None,
            last_new_data=now if store.new_files else self._status.last_new_data,
            error=self._masker.describe(failure) if failure else None,
            warnings=tuple(warnings),
            past_warnings=tuple(item for item in past if item[1] not in warnings)[:_MOST_PAST],
        )
        if failure:
            found = replace(found, last_error=found.error, last_failure=now)
        else:
            found = replace(found, last_success=now, took_s=now - began)
        with suppress(InputError):  # The disk is full, which the outcome has reported.
            status.save(self._layout, found)
        return PollOutcome(
            status=found,
            new_files=frozenset(store.new_files),
            modified=dict.fromkeys(store.recent_files(), found.last_new_data or now)
            | fetched.modified,
        )

    def _attempt(self) -> SourceStatus:
        """Returns the source's status as a poll begins."""
        now, configured = self._clock(), self._configured
        before = status.of(self._layout, configured.name) or SourceStatus(
            name=configured.name, kind="", interval_s=0, since=now, last_attempt=now
        )
        interval_s, gaps_s = self.interval_s, tuple[float, ...]()
        if self._is_single and not self._file.interval_of(configured):
            gaps_s = (
                (*before.gaps_s, now - before.last_attempt + before.took_s)[-_GAPS:]
                if before.kind
                else ()
            )
            usual_s = statistics.median_high(gaps_s) if gaps_s else HOUR
            interval_s = min(max(round(usual_s), DEFAULT_INTERVAL_S), 7 * DAY)
        return replace(
            before,
            kind=self._source.kind,
            cluster=self._source.cluster,
            interval_s=interval_s,
            gaps_s=gaps_s,
            last_attempt=now,
            busy_since=now,
            host=socket.gethostname(),
            file=self._file.label,
            target=self._configured.target,
        )

    @contextmanager
    def _turn(self) -> Iterator[SourceStore]:
        """Waits until no other collector polls this source, and yields its store as it is then."""
        layout, locks = self._layout, self._layout.collector.name
        timeout_s = self._source.timeout_s
        with ExitStack() as stack:
            with layout.writing():
                layout.make(layout.collector)
                self._refuse_namesake()
                with layout.locked(f"{locks}/+keys.lock"):
                    key = checkpoints.key_for(self._workspace, self._file, self._configured)
                try:
                    stack.enter_context(layout.locked(f"{locks}/{key}.lock", timeout_s))
                except Timeout:
                    raise InputError(
                        f"Another collector has been fetching it for over {duration(timeout_s)}, "
                        "so this one left it alone. Try again when that has finished."
                    ) from None
            known = checkpoints.latest(self._workspace)[key]
            yield SourceStore(self._workspace, known, self._clock())

    def _refuse_namesake(self) -> None:
        """Two sources of one name would share a cursor, and each would miss the other's time."""
        ours, other = self._status, status.of(self._layout, self._configured.name)
        if (
            other
            and (other.host, other.file) != (ours.host, ours.file)
            and (other.target, other.cluster) != (ours.target, ours.cluster)
            and not other.is_unattended(self._clock())
            and (not other.is_local or Path(other.file).exists())
        ):
            raise InputError(
                f"{other.file} on {other.host} collects another source of this name into the same "
                'workspace. Give this one a name of its own, such as name = "east".'
            )

    @contextmanager
    def _worker(self, store: SourceStore, waiting_for: str, patience_s: float) -> Iterator[Worker]:
        self._hung = [thread for thread in self._hung if thread.is_alive()]
        if len(self._hung) >= _MOST_HUNG:
            raise InputError(
                f"Its last {_MOST_HUNG} polls still hang. It is tried again when one of them ends, "
                "or when the collector is restarted."
            )
        worker = Worker(partial(self._report_progress, store))
        try:
            yield worker
        except Stalled:
            self._hung.append(worker.thread)
            raise InputError(
                f"{waiting_for} gave no answer for {duration(patience_s)}. The next poll goes on "
                "from here. If it is only slow, raise timeout_s."
            ) from None
        finally:
            worker.close()

    def _fetch(self, store: SourceStore, fetched: _Fetched) -> BaseException | None:
        """Stores every batch that the source yields. Returns the source's error, if it had one."""

        def batches() -> Iterator[Batch]:
            yield from self._source.fetch(json.loads(json.dumps(fetched.cursor)), store.now)

        patience_s, stored_at = TIMEOUTS_PER_BATCH * self._source.timeout_s, time.monotonic()
        following, failure = partial(next, batches(), None), None
        with self._worker(store, "The source", patience_s) as worker:
            while not self._stop.is_set():
                try:
                    if (batch := worker.call(following, patience_s)) is None:
                        break
                    fetched.add(batch, self._masker)
                except FAILURES as error:
                    failure = error
                    break
                if fetched.size >= GATHERED_BYTES or time.monotonic() >= stored_at + GATHERED_S:
                    self._store(store, fetched)
                    stored_at = time.monotonic()
                    self._report_progress(store)
            self._store(store, fetched)
            if isinstance(failure, Stalled):
                raise failure
        return failure

    def _store(self, store: SourceStore, fetched: _Fetched) -> None:
        pending = store.checkpoint.pending
        if fetched.cursor != store.checkpoint.cursor:  # It may not name these paths again.
            pending = dict.fromkeys(map(escaped, fetched.on_disk), store.now) | pending
        store.write(fetched.changes, cursor=fetched.cursor, pending=pending)
        fetched.changes, fetched.size = {}, 0

    def _follow(self, store: SourceStore, fetched: _Fetched) -> None:
        pending = store.checkpoint.pending
        paths = [Path(path) for path in {*fetched.on_disk, *map(unescaped, pending)}]
        if not paths or self._stop.is_set():
            return
        timeout_s = self._source.timeout_s
        with self._worker(store, "The file system with its logs", timeout_s) as worker:
            follower = Follower(store, worker, timeout_s)
            found = follower.follow(sorted(paths))
        fetched.warnings += found.warnings
        fetched.modified = found.modified
        left = {key: pending.get(key, store.now) for key in map(escaped, found.unfinished)}
        oldest = store.now - self._source.history_s
        store.remember(pending={key: since for key, since in left.items() if since > oldest})

    def _report_progress(self, store: SourceStore) -> None:
        """Shows that a long poll is alive, and ends it if the collector is stopping."""
        if self._stop.is_set():
            raise Stalled
        if (now := self._clock()) < self._status.last_attempt + _REPORT_S:
            return
        new_data = now if store.new_files else self._status.last_new_data
        self._status = replace(self._status, last_attempt=now, last_new_data=new_data)
        status.save(self._layout, self._status)


def _checked(name: str) -> str:
    """Returns the name of a collected file, which must stay inside its source's folder."""
    parts = PurePosixPath(name.encode(errors="replace").decode()).parts
    if not parts or parts[0] == "/" or ".." in parts:
        raise ValueError(f"{name!r} is not a relative path")
    return "/".join(parts)
