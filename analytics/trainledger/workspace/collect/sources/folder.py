"""`[[folder]]`: files and folders on this machine, followed as they grow and rotate."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import tomli_w

from trainledger.errors import InputError
from trainledger.readers.options import read_options
from trainledger.records import ReadOptions
from trainledger.workspace.collect.base import Batch, CollectorSource, Cursor

_LOGS_OF_JOBS = ("slurm-*.out", "logs/*")


@dataclass(frozen=True, kw_only=True)
class Folder(CollectorSource):
    """Everything under `paths`, however old."""

    kind: ClassVar[str] = "folder"

    paths: tuple[str, ...]
    """Files, folders, or patterns such as `/scratch/*/logs`."""
    host: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    profile: str | None = None

    def __post_init__(self) -> None:
        if not (self.paths and all(path.strip() and "\0" not in path for path in self.paths)):
            raise InputError('paths: give at least one, such as ["/scratch/logs"].')
        if self.history_s != CollectorSource.history_s:
            raise InputError("history_s: a folder is read whole. Narrow its paths instead.")

    def read_options(self) -> ReadOptions:
        return read_options(self.timezone, self.date_order, self.cluster, self.host, self.profile)

    def fetch(self, cursor: Cursor, now: float) -> Iterator[Batch]:
        missing = []
        for given in self.paths:
            path = os.path.expanduser(given)  # noqa: PTH111 (Path's raises for an unknown user)
            if os.path.lexists(path) or not glob.has_magic(path):
                found = [path] if os.access(path, os.R_OK) else []
                missing += [] if found else [given]
                yield Batch(cursor={}, on_disk=[Path(name) for name in found])
            elif found := sorted(glob.glob(path, recursive=True)):  # noqa: PTH207
                yield Batch(cursor={}, on_disk=[Path(name) for name in found])
            else:
                yield Batch(cursor={}, warnings=[f"Nothing matches {given} yet."])
        if missing:
            raise InputError(
                f"{', '.join(missing)}: there is no such file or folder, or it cannot be read. "
                "Check the path, its permissions, and that it is mounted."
            )

    @classmethod
    def template(cls) -> tuple[str, bool]:
        here = Path(glob.escape(str(Path.cwd())))
        found = [str(here / name) for name in _LOGS_OF_JOBS if any(Path.cwd().glob(name))]
        paths = tomli_w.dumps({"paths": found or [str(here / name) for name in _LOGS_OF_JOBS]})
        text = f"# Logs on this machine: files, folders or patterns.\n[[folder]]\n{paths}"
        return text, bool(found)


SOURCE = Folder
