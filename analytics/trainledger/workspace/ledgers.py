"""The booked ledgers, kept so that a page or command need not book them again. Disposable.

A `Booked` is a pickle of its plain objects beside one Arrow file per schema, which is mapped
into memory rather than read. Loading admits only Trainledger's own result classes, so a workspace
that someone else can write to cannot run code here.
"""

import gc
import io
import pickle
import zlib
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from trainledger import books, records
from trainledger.diagnosis import Explained
from trainledger.notices import Notice
from trainledger.pipeline import Booked
from trainledger.workspace import checksums
from trainledger.workspace.layout import Layout, keep_latest, remove, sync

KEPT = 3
"""Other processes may still be drawing a page from the ledgers before the latest."""

_CLASSES = {
    (value.__module__, value.__name__): value
    for value in (*vars(books).values(), *vars(records).values(), Booked, Explained, Notice)
    if isinstance(value, type) and value.__module__.startswith("trainledger.")
}


class _Packer(pickle.Pickler):
    """Pickles all but frames, which it gathers by schema."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.frames: dict[str, list[pl.DataFrame]] = {}
        self._rows: dict[str, int] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Enum):  # Early Python 3.11 would use `getattr`, which is not admitted.
            return type(value), (value.value,)
        if not isinstance(value, pl.DataFrame):
            return NotImplemented
        schema = str(value.schema)
        self.frames.setdefault(schema, []).append(value)
        offset = self._rows.get(schema, 0)
        self._rows[schema] = offset + value.height
        return _frame, (list(self.frames).index(schema), offset, value.height)


def _frame(file: int, offset: int, height: int) -> pl.DataFrame:
    """Stands in a pickle for rows of an Arrow file; `_Unpacker` gives the name its meaning."""
    raise pickle.UnpicklingError("a frame needs its folder")


class _Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, folder: Path) -> None:
        super().__init__(io.BytesIO(data))
        self._folder = folder
        self._files: dict[int, pl.DataFrame] = {}

    def find_class(self, module: str, name: str) -> Any:
        return self._rows if (module, name) == (__name__, "_frame") else _CLASSES[module, name]

    def _rows(self, file: int, offset: int, height: int) -> pl.DataFrame:
        if file not in self._files:
            if (path := checksums.find(self._folder / f"{file:d}.arrow")) is None:
                raise pickle.UnpicklingError("an Arrow file is damaged")
            mapped = pa.memory_map(str(path))
            frame = pl.from_arrow(pa.ipc.open_file(mapped).read_all(), rechunk=False)
            assert isinstance(frame, pl.DataFrame)
            self._files[file] = frame
        return self._files[file].slice(offset, height)


def save(layout: Layout, version: str, booked: Booked) -> None:
    """Keeps `booked` under `version` if there is room and permission, and drops older ones."""
    with suppress(OSError, pl.exceptions.ComputeError), layout.draft() as draft:
        draft.mkdir(parents=True)
        packer = _Packer(objects := io.BytesIO())
        packer.dump(booked)
        (draft / "objects").write_bytes(zlib.compress(objects.getbuffer(), 1))
        for number, frames in enumerate(packer.frames.values()):
            _write_arrow(frames, draft / f"{number}.arrow")
        for path in draft.iterdir():
            sync(path)
        remove(layout.ledgers / version)
        layout.place(draft, layout.ledgers / version)
        keep_latest(layout.ledgers, KEPT)


def _write_arrow(frames: list[pl.DataFrame], path: Path) -> None:
    whole = pl.concat(frames, rechunk=False)
    whole.write_ipc(path, compat_level=pl.CompatLevel.newest(), record_batch_size=1 << 20)
    path.rename(checksums.name_for(path, path))


def modified(layout: Layout, version: str) -> set[int]:
    """When its files were last written. A later write shows through in what `load` has mapped."""
    try:
        return {path.stat().st_mtime_ns for path in (layout.ledgers / version).iterdir()}
    except OSError:
        return set()


def load(layout: Layout, version: str) -> Booked | None:
    """What was saved under `version`; None if it is missing or damaged in any way."""
    folder = layout.ledgers / version
    gc.disable()  # It would walk the new objects again and again, and none of them is garbage.
    try:
        found = _Unpacker(zlib.decompress((folder / "objects").read_bytes()), folder).load()
    except Exception:
        return None
    finally:
        gc.enable()
    return found if isinstance(found, Booked) else None
