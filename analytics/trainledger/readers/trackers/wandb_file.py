"""Extracts a run from the `.wandb` file that W&B writes for each launch, online or offline.

The file is a LevelDB log: blocks of 32 KiB, with checksummed fragments of `Record` messages. W&B's
client defines the messages. It has no reader for the log itself, and is never started.
"""

import json
import os
import re
import struct
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, BinaryIO

from trainledger import extras, limits
from trainledger.errors import InputError
from trainledger.readers.trackers import entries, metrics
from trainledger.readers.trackers.entries import About, Status, TrackerEntry
from trainledger.records import TRACKER_RUN

MAGIC = b":W&B\xe1\xbe"
NAME = re.compile(r"/run-([^/]+)\.wandb$")

_FILE_HEADER_BYTES = 7
_BLOCK_BYTES = 1 << 15
_FRAGMENT = struct.Struct("<IHB")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(1, 5)
_INTERRUPTED = 255
"""W&B's exit code for Ctrl-C."""
_SIGNS_APART_S = 15.0
_SAMPLED_WITHIN_S = 60.0
"""A live run's system metrics are never this far apart."""
_DATES_S = (1e9, 7.3e9)
_DEEPEST = 4
_MALFORMED = (ValueError, TypeError, AttributeError, KeyError, OverflowError, RecursionError)
_WORTH_RESUMING_BYTES, _MOST_RESUMED_BYTES = 1 << 20, 256 << 20

_unfinished: dict[tuple[str, bytes], "_Extract"] = {}
"""The extracts of large files, so that a collector decodes only what they gain."""
_lock = threading.Lock()


def extract(stream: BinaryIO, location: str, metadata: bytes = b"") -> bytes:
    """Returns the extract of the file at `location`, given its `wandb-metadata.json`."""
    with _lock:
        found = _unfinished.pop((location, metadata), None)
    if not (found and found.log.resume(stream)):
        found = _Extract(location, metadata)
    for record in found.log.records(stream):
        found.add(record)
    if not found.lines:
        found.begin_from_metadata()
    if not (lines := bytes(found.lines)):
        raise InputError(
            "it is a W&B file that ends before its run begins. W&B writes in blocks, so the job "
            "was killed early or has only just started."
        )
    if found.log.offset > _WORTH_RESUMING_BYTES:
        with _lock:
            _unfinished[location, metadata] = found
            while sum(len(kept.lines) for kept in _unfinished.values()) > _MOST_RESUMED_BYTES:
                del _unfinished[next(iter(_unfinished))]
    return lines


def console(stream: BinaryIO) -> Iterator[bytes]:
    """Yields what the job printed, piece by piece."""
    for record in _Log().records(stream):
        kind = record and record.WhichOneof("record_type")
        if kind in ("output", "output_raw"):
            yield getattr(record, kind).line.encode()


def require_client() -> None:
    """Raises `InputError` unless the extra `wandb` is installed."""
    _record_type()


@cache
def _record_type() -> Any:
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    with extras.needed("wandb", "W&B's .wandb files are read with its client, which is missing."):
        from wandb.proto import wandb_internal_pb2

    return vars(wandb_internal_pb2)["Record"]


class _Log:
    """Reads records, and can go on later from the last whole one."""

    def __init__(self) -> None:
        self.offset = _FILE_HEADER_BYTES
        self._last_fragment = b""

    def resume(self, stream: BinaryIO) -> bool:
        """Returns whether `stream` still has, in its place, the last that was read."""
        if not stream.seekable():
            return False
        stream.seek(self.offset - len(self._last_fragment))
        is_same = stream.read(len(self._last_fragment)) == self._last_fragment
        stream.seek(0)
        return is_same

    def records(self, stream: BinaryIO) -> Iterator[Any]:
        """Yields each record, or None for a damaged one. A torn last record is not damage."""
        from google.protobuf.message import DecodeError

        parse, parts = _record_type().FromString, list[bytes]()
        for end, fragment, kind in self._fragments(stream):
            if kind in (_MIDDLE, _LAST) and not parts:
                continue  # It belongs to a record whose start was damaged.
            parts = parts if kind in (_MIDDLE, _LAST) else []
            parts.append(fragment[_FRAGMENT.size :])
            if kind in (_FIRST, _MIDDLE) and len(parts) * _BLOCK_BYTES < limits.DOCUMENT_BYTES:
                continue
            record = None
            with suppress(DecodeError):
                record = parse(b"".join(parts)) if kind in (_WHOLE, _LAST) else None
            self.offset, self._last_fragment, parts = end, fragment, []
            yield record

    def _fragments(self, stream: BinaryIO) -> Iterator[tuple[int, bytes, int]]:
        """Yields each fragment's end, bytes and kind. The rest of a damaged block has kind 0."""
        start, at = self.offset - self.offset % _BLOCK_BYTES, self.offset % _BLOCK_BYTES
        if start:
            stream.seek(start)
        while block := stream.read(_BLOCK_BYTES):
            while at + _FRAGMENT.size <= len(block):
                checksum, length, kind = _FRAGMENT.unpack_from(block, at)
                end = at + _FRAGMENT.size + length
                if len(block) < end <= _BLOCK_BYTES:
                    return
                # The checksum covers the kind, which is the header's last byte, and the data.
                if end > _BLOCK_BYTES or zlib.crc32(block[end - length - 1 : end]) != checksum:
                    if block[at:].strip(b"\0"):
                        yield start + len(block), block[at:], 0
                    break
                yield start + end, block[at:end], kind
                at = end
            if len(block) < _BLOCK_BYTES:
                return
            start, at = start + _BLOCK_BYTES, 0


class _Extract:
    """The lines that the records so far have given. More records only add to them."""

    def __init__(self, location: str, metadata: bytes) -> None:
        self.log, self.lines = _Log(), bytearray()
        self._location, self._metadata, self._parameters = location, metadata, dict[str, str]()
        self._start = self._latest = self._written = 0.0
        self._is_sampled = self._is_preempted = self._has_environment = self._has_ended = False

    def add(self, record: Any) -> None:
        kind = record and record.WhichOneof("record_type")
        if kind == "run" and not self.lines:
            self._begin(record.run)
        elif not self.lines or self._has_ended:  # After the exit it only uploads.
            return
        elif record is None:
            self._write(TrackerEntry(damaged_at=self.log.offset))
        elif kind == "history":
            self._add_row(record.history)
        elif kind in ("stats", "output", "output_raw"):
            self._is_sampled |= kind == "stats"
            self._add_sign(_seconds(getattr(record, kind).timestamp))
        elif kind == "config":
            self._add_parameters(_flattened(record.config.update))
        elif kind == "run":
            self._write(TrackerEntry(about=About(name=entries.text(record.run.display_name))))
        elif kind == "environment":
            found = record.environment
            self._add_environment(found.slurm, [found.program, *found.args], found.username)
        elif kind == "preempting":
            self._is_preempted = True
        elif kind == "exit":
            self._end(record.exit)

    def _write(self, entry: TrackerEntry) -> None:
        self.lines += entries.line(entry)
        self._written = max(self._written, entry.time or 0.0)
        self._latest = max(self._latest, self._written)

    def _begin(self, run: Any) -> None:
        self._open(run.run_id, _seconds(run.start_time))
        configuration = _flattened(run.config.update)
        about = About(
            name=entries.text(run.display_name),
            project=entries.text(run.project),
            group=entries.text(run.run_group),
            host=entries.text(run.host),
            configuration=entries.fingerprint(configuration.items()),
        )
        self._write(TrackerEntry(about=about))
        self._add_parameters(configuration)
        self._add_metadata()

    def begin_from_metadata(self) -> None:
        """Gives its start to a launch that has not filled the file's first block."""
        with suppress(*_MALFORMED):
            stated = json.loads(self._metadata)
            start = datetime.fromisoformat(stated["startedAt"])
            if named := NAME.search(self._location):
                self._open(
                    named[1], round(start.replace(tzinfo=start.tzinfo or UTC).timestamp(), 3)
                )
                self._write(TrackerEntry(about=About(host=entries.text(stated.get("host")))))
                self._add_metadata()

    def _open(self, run_id: str, start: float) -> None:
        # The files of a run's launches have one name. Out of their folders, their starts differ.
        apart = None if re.search(TRACKER_RUN, self._location) else start
        self._start = start
        self._write(TrackerEntry(tracker="wandb", run=entries.text(run_id), time=apart))
        self._write(TrackerEntry(time=start, status=Status.STARTED))

    def _add_metadata(self) -> None:
        """Adds the environment from where older clients put it."""
        with suppress(*_MALFORMED):
            stated = json.loads(self._metadata)
            command = [stated.get("program", ""), *stated.get("args", ())]
            self._add_environment(stated.get("slurm", {}), command, stated.get("username"))

    def _add_parameters(self, configuration: Mapping[str, object]) -> None:
        found = entries.telling(configuration).items()
        if new := {name: value for name, value in found if name not in self._parameters}:
            self._parameters |= new
            self._write(TrackerEntry(about=About(parameters=new)))

    def _add_environment(self, slurm: Mapping[str, str], command: list[Any], user: Any) -> None:
        if self._has_environment or not command[0]:
            return
        task = slurm.get("array_job_id") and f"{slurm['array_job_id']}_{slurm.get('array_task_id')}"
        arguments = [word for word in map(str, command) if "rank=" not in word]
        about = About(
            user=entries.text(user),
            jobs=tuple(entries.text(job) for job in (task, slurm.get("job_id")) if job),
            command=entries.fingerprint([("command", arguments)]),
        )
        self._has_environment = True
        self._write(TrackerEntry(about=about))

    def _add_row(self, row: Any) -> None:
        values = {item.key or ".".join(item.nested_key): item.value_json for item in row.item}
        time, step = _number(values.get("_timestamp")), _number(values.get("_step"))
        if time is None or not _DATES_S[0] < time < _DATES_S[1]:
            return
        kept = {
            name: entries.number(value)
            for name in metrics.worth_reading(tuple(sorted(values)))
            if (value := _number(values[name])) is not None
        }
        counted = int(step) if step is not None and 0 <= step < 2**53 else None
        if kept:
            self._write(TrackerEntry(time=round(time, 3), step=counted, metrics=kept))
        else:
            self._add_sign(time)

    def _add_sign(self, time: float) -> None:
        if time < _DATES_S[1]:
            self._latest = max(self._latest, time)
            if time >= self._written + _SIGNS_APART_S:
                self._write(TrackerEntry(time=time))

    def _end(self, ending: Any) -> None:
        """Adds the exit, which has no time of its own. A resumed run's `runtime` includes its
        earlier launches."""
        limit = self._latest + _SAMPLED_WITHIN_S if self._is_sampled else _DATES_S[1]
        time = self._start + ending.runtime
        status = {0: Status.FINISHED, _INTERRUPTED: Status.KILLED}.get(ending.exit_code)
        if ending.exit_code and self._is_preempted:
            status = Status.PREEMPTED
        time = time if self._latest < time < limit else self._latest
        self._write(TrackerEntry(time=round(time, 3), status=status or Status.FAILED))
        self._has_ended = True


def _seconds(timestamp: Any) -> float:
    return float(round(timestamp.seconds + timestamp.nanos / 1e9, 3))


def _number(text: str | None) -> float | None:
    try:
        return float((text or "").strip('"'))
    except ValueError:
        return None


def _flattened(items: Any) -> dict[str, object]:
    """Returns a configuration's values by dotted names."""
    found: dict[str, object] = {}

    def add(name: str, value: object, depth: int) -> None:
        if isinstance(value, dict) and depth < _DEEPEST:
            for key, inner in value.items():
                add(f"{name}.{key}", inner, depth + 1)
        elif not name.startswith("_wandb"):
            found[name] = value

    for item in items:
        with suppress(ValueError, RecursionError):
            add(item.key or ".".join(item.nested_key), json.loads(item.value_json), 0)
    return found
