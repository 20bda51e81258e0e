"""The records of stored files: read once, cached, and read again if the cache is lost.

An entry of the cache is JSON and then an Arrow stream per table (for thousands of small files, ten
times faster than Parquet). Each follows its size and its CRC-32, which expose a torn write. An
entry holds a whole file, or only its end, on top of the entry for an earlier state.
"""

import io
import json
import os
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import polars as pl

from trainledger import readers
from trainledger.notices import notice
from trainledger.readers.io.archives import Member
from trainledger.records import Reading, Source
from trainledger.workspace.cache import fingerprints
from trainledger.workspace.cache.blobs import checksum
from trainledger.workspace.imports import growth
from trainledger.workspace.store.layout import WorkspaceFolders
from trainledger.workspace.store.manifests import StoredSource
from trainledger.workspace.store.originals import DamagedOriginal, open_original, virtual_member

_SOURCE_FIELDS = (
    "format",
    "lines",
    "recognised",
    "rejected",
    "zone",
    "job_id",
    "inferred",
    "synthetic",
)
_HEADING = struct.Struct("<QI")
_WORTH_PACKING_ROWS = 500
_TORN = (OSError, ValueError, KeyError, EOFError, struct.error, pl.exceptions.PolarsError)


@dataclass(frozen=True)
class _Entry:
    reading: Reading
    """Its source describes all of the file; its tables begin at `from_line`."""
    base: int = 0
    """The number of segments whose entry has the records before that line."""
    from_line: int = 1


def member(layout: WorkspaceFolders, stored: StoredSource) -> Member:
    """Returns a stored file as the readers take it."""
    return virtual_member(
        stored.path, stored.location, lambda: open_original(layout, stored.segments)
    )


def entry_names(stored: StoredSource, code: str) -> list[str]:
    """Returns the names of the entries for the first segment, the first two, and so on."""
    name, names = f"{code}{stored.path!r}{stored.location!r}{_as_text(stored.options)}", []
    for segment in stored.segments:
        names.append(name := checksum(f"{name}{segment.sha256}".encode()))
    return names


_as_text = lru_cache(maxsize=256)(repr)


class RecordCache:
    """The records of one workspace's files, as this release reads them."""

    def __init__(self, layout: WorkspaceFolders) -> None:
        self._layout = layout
        self.code = fingerprints.of_reading()

    def describe(self, stored: StoredSource) -> Source:
        """Says how well the file is understood. Reads it unless that was done before."""
        names = entry_names(stored, self.code)
        entry = self._load(names[-1], stored, tables=False) or self._read(stored, names)
        return _with_identity(entry.reading, stored).source

    def reading(self, stored: StoredSource) -> Reading:
        """Returns its records. Raises `DamagedOriginal` if they and the bytes are both lost."""
        names = entry_names(stored, self.code)
        found = self._cached(stored, names)
        if found is None:
            made = self._read(stored, names)
            found = self._cached(stored, names) if made.base else made.reading
        return _with_identity(found or self._read_whole(stored, names[-1]).reading, stored)

    def _cached(self, stored: StoredSource, names: list[str]) -> Reading | None:
        """Returns the records up to the last of `names`, if every entry that they need is whole."""
        chain: list[_Entry] = []
        while names:
            if (entry := self._load(names[-1], stored)) is None:
                return None
            chain.append(entry)
            names = names[: entry.base]
        return _concatenate(chain)

    def _read(self, stored: StoredSource, names: list[str]) -> _Entry:
        """Reads only the new end of a file whose start has an entry, if that is safe."""
        for base in range(len(names) - 1, 0, -1):
            if earlier := self._cached(stored, names[:base]):
                if end := growth.read_end(self._layout, stored, base, earlier):
                    return self._save(names[-1], _Entry(end.reading, base, end.from_line))
                break
        return self._read_whole(stored, names[-1])

    def _read_whole(self, stored: StoredSource, name: str) -> _Entry:
        reading = readers.read_member(member(self._layout, stored), stored.options)
        if reading.source.format is None:  # The readers report damage as they do any refusal.
            with open_original(self._layout, stored.segments) as stream:
                while stream.read(1 << 20):
                    pass
        return _Entry(reading) if reader_crashed(reading) else self._save(name, _Entry(reading))

    def _path(self, name: str) -> Path:
        return self._layout.records / name

    def _save(self, name: str, entry: _Entry) -> _Entry:
        """Keeps the entry if there is room and permission."""
        source = entry.reading.source
        about = {
            "source": {field: getattr(source, field) for field in _SOURCE_FIELDS},
            "beginning": source.beginning,
            "notices": [
                (notice.code, notice.line, dict(notice.facts)) for notice in source.notices
            ],
            "base": entry.base,
            "from_line": entry.from_line,
            "tables": list(entry.reading.tables),
        }
        with suppress(OSError), self._layout.draft() as draft:
            with draft.open("wb") as file:
                _write_part(file, json.dumps(about).encode())
                for frame in entry.reading.tables.values():
                    packed, large = io.BytesIO(), frame.height > _WORTH_PACKING_ROWS
                    frame.write_ipc_stream(packed, compression="lz4" if large else "uncompressed")
                    _write_part(file, packed.getvalue())
            self._layout.place(draft, self._path(name))
        return entry

    def _load(self, name: str, stored: StoredSource, *, tables: bool = True) -> _Entry | None:
        try:
            with self._path(name).open("rb") as file:
                about = json.loads(_read_part(file))
                wanted = about["tables"] if tables else ()
                frames = {table: pl.read_ipc_stream(_read_part(file)) for table in wanted}
        except _TORN:
            return None
        source = Source(
            id=stored.id,
            path=stored.path,
            options=stored.options,
            beginning=about["beginning"],
            notices=tuple(
                notice(code, line=line, **facts) for code, line, facts in about["notices"]
            ),
            **about["source"],
        )
        return _Entry(Reading(source, frames), about["base"], about["from_line"])


def _write_part(file: BinaryIO, content: bytes) -> None:
    file.writelines((_HEADING.pack(len(content), zlib.crc32(content)), content))


def _read_part(file: BinaryIO) -> bytes:
    size, check = _HEADING.unpack(file.read(_HEADING.size))
    if not 0 < size <= os.fstat(file.fileno()).st_size:
        raise EOFError
    if zlib.crc32(content := file.read(size)) != check:
        raise EOFError
    return content


def reader_crashed(reading: Reading) -> bool:
    """Whether its reader failed. Memory may have been short, so the result is not cached."""
    return any(notice.code == "reader_failed" for notice in reading.source.notices)


def damaged_reading(stored: StoredSource, import_id: str, error: DamagedOriginal) -> Reading:
    """Stands in for a damaged file, so that it is named and the rest still opens."""
    text = f"its copy, of import {import_id}, is left out of every figure: {error}"
    source = Source(id=stored.id, path=stored.path, format=None, options=stored.options)
    return Reading(replace(source, notices=(notice("damaged", source_id=stored.id, text=text),)))


def _with_identity(reading: Reading, stored: StoredSource) -> Reading:
    sentences = (warning.removeprefix(f"{stored.path}: ") for warning in stored.warnings)
    every = (*(notice("stored_sentence", text=text) for text in sentences), *reading.source.notices)
    notices = tuple(replace(notice, source_id=stored.id) for notice in every)
    source = replace(reading.source, id=stored.id, location=stored.location, notices=notices)
    return Reading(source, reading.tables)


def _concatenate(latest_first: list[_Entry]) -> Reading:
    if len(latest_first) == 1:
        return latest_first[0].reading
    parts: dict[str, list[pl.DataFrame]] = {}
    until = None
    for entry in latest_first:
        for name, frame in entry.reading.tables.items():
            kept = frame if until is None else frame.filter(pl.col("line") < until)
            parts.setdefault(name, []).insert(0, kept)
        until = min(entry.from_line, until or entry.from_line)
    tables = {name: pl.concat(frames, rechunk=True) for name, frames in parts.items()}
    return Reading(latest_first[0].reading.source, tables)
