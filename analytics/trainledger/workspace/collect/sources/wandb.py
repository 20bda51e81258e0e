"""`[[wandb]]`: the folders in which W&B's client keeps its runs, online or offline."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import tomli_w

from trainledger.errors import InputError
from trainledger.readers.trackers import wandb_file
from trainledger.records import TRACKER_RUN
from trainledger.units import DAY, HOUR
from trainledger.workspace.collect.base import Batch, CollectorSource, Cursor

_RUN_FOLDER = re.compile(rf"(offline-)?{TRACKER_RUN}.*")
_LOGS = ("files/output.log", "files/wandb-summary.json")


@dataclass(frozen=True, kw_only=True)
class Wandb(CollectorSource):
    """Each launch's `.wandb` file and output, and none of its code, media or settings."""

    kind: ClassVar[str] = "wandb"

    paths: tuple[str, ...]
    """`wandb` folders or their parents, or patterns such as `/scratch/*/wandb`."""

    def __post_init__(self) -> None:
        if not (self.paths and all(path.strip() and "\0" not in path for path in self.paths)):
            raise InputError('paths: give at least one, such as ["/scratch/project/wandb"].')

    def fetch(self, cursor: Cursor, now: float) -> Iterator[Batch]:
        wandb_file.require_client()
        since, missing = dict(cursor), list[str]()
        for given in self.paths:
            path = os.path.expanduser(given)  # noqa: PTH111 (Path's raises for an unknown user)
            is_pattern = glob.has_magic(path) and not os.path.lexists(path)
            folders = sorted(glob.glob(path, recursive=True)) if is_pattern else [path]  # noqa: PTH207
            oldest, warnings = since.setdefault(given, now - self.history_s), list[str]()
            found = []
            for folder in folders:
                try:
                    found += _run_folders(Path(folder))
                except NotADirectoryError:
                    continue
                except OSError as error:
                    reason = f"{folder}: it cannot be read ({error.strerror})."
                    (warnings if is_pattern else missing).append(reason)
            files = [file for folder in found for file in _changed_files(folder, oldest)]
            if not (found or warnings or missing):
                warnings.append(f"There is no W&B run in {given} yet.")
            if found and not warnings:
                # A file server's clock may be behind, so the past day's files are named again.
                since[given] = max(oldest, (now - DAY) // HOUR * HOUR)
            yield Batch(cursor=dict(since), on_disk=files, warnings=warnings[:5])
        if missing:
            raise InputError(
                f"{' '.join(missing)} Check the path, its permissions, and that it is mounted."
            )

    @classmethod
    def template(cls) -> tuple[str, bool]:
        places = (Path(os.environ.get("WANDB_DIR", ".")), Path())
        found = {str(place.resolve() / "wandb") for place in places if (place / "wandb").is_dir()}
        paths = tomli_w.dumps({"paths": sorted(found) or ["/scratch/*/wandb"]})
        comment = "# W&B's run folders on this machine. They need the extra `wandb`."
        return f"{comment}\n[[wandb]]\n{paths}", bool(found)


def _run_folders(folder: Path) -> list[Path]:
    """Returns the folders of launches in a folder, which leaves out `latest-run`."""
    if _RUN_FOLDER.fullmatch(folder.name):
        return [folder]
    names = sorted(entry.name for entry in folder.iterdir())
    inner = _run_folders(folder / "wandb") if "wandb" in names and folder.name != "wandb" else []
    return [*(folder / name for name in names if _RUN_FOLDER.fullmatch(name)), *inner]


def _changed_files(folder: Path, since: float) -> list[Path]:
    """Returns a launch's files, if any has been written or has arrived since then."""
    try:
        files = [
            *(f for f in folder.iterdir() if f.suffix == ".wandb"),
            *map(folder.joinpath, _LOGS),
        ]
    except PermissionError:
        return [folder]  # The engine says that it cannot be read, and tries it again.
    except OSError:
        return []
    changed = 0.0
    for file in files:
        with suppress(OSError):
            changed = max(changed, file.stat().st_ctime)
    return files if changed >= since else []


SOURCE = Wandb
