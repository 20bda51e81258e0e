"""The folders of a workspace, its format version, and writes that a crash cannot leave half done.

    workspace.json        {"format": 2}
    imports/ID.json       one manifest per import; it appears by rename
    imports/*.jsonl       the attempts that the first release showed, if it wrote the workspace
    imports/cursors/      how far the collector has read each source
    originals/SHA256.zst  the bytes of one segment, never changed
    annotations.sqlite    what people wrote: corrections, reviews and remembered settings
    cluster.toml          teams, prices and the goodput target, if anyone has set them
    expected/             empty namesakes of the manifests and annotations, which show their loss
    cache/                records, ledgers and Parquet tables; can be deleted at any time
    collector/            each source's status and lock
    staging/              writes in progress
    access.json           a server's tokens, and in signed-out/ the sessions that have ended
    address.txt           where the workspace was last served
    alerts.sqlite         the alerts that have been raised, and those that wait to be posted

The first six are the format. The rest is made again when it is missing. A draft enters by
`place` or `publish`, which give it the workspace's permissions.
"""

import errno
import json
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from trainledger.errors import InputError
from trainledger.units import DAY
from trainledger.workspace.store.permissions import Permissions

FORMAT = 2
_PULSE_S = 300
_MANIFESTS = "????????-??????-??????.json"
_RESTORE_MARKER = (
    f'Restore it from a backup, or write {{"format": {FORMAT}}} into it if no later release has '
    "used the workspace."
)
_OWN_FILES = (
    "workspace.json",
    "cluster.toml",
    ".workspace-",
    "annotations.sqlite",
    "imports.lock",
    "access.json",
    "address.txt",
    "alerts.sqlite",
)
"""How their names begin. A workspace's folder may hold other things, which are left alone."""


@dataclass(frozen=True)
class WorkspaceFolders:
    """Where things are under `root`. Building one touches nothing."""

    root: Path

    @property
    def marker(self) -> Path:
        return self.root / "workspace.json"

    @cached_property
    def imports(self) -> Path:
        return self.root / "imports"

    @property
    def first_ids(self) -> Path:
        return self.imports / "format-1-attempts.jsonl"

    @property
    def cursors(self) -> Path:
        return self.imports / "cursors"

    @property
    def collector(self) -> Path:
        return self.root / "collector"

    @cached_property
    def originals(self) -> Path:
        return self.root / "originals"

    @property
    def annotations(self) -> Path:
        return self.root / "annotations.sqlite"

    @property
    def cluster_settings(self) -> Path:
        return self.root / "cluster.toml"

    @property
    def expected(self) -> Path:
        return self.root / "expected"

    def expect(self, path: Path) -> None:
        """Notes that a stored file is there, so that its loss will be noticed."""
        if not (note := self.expected / path.name).exists():
            self.make(self.expected)
            note.touch(0o600)
            self.permissions.apply(note)

    def is_lost(self, path: Path) -> bool:
        """Whether a stored file is missing.

        Its note is made after it and removed before it, hence the second look at the note.
        """
        note = self.expected / path.name
        return note.exists() and not path.exists() and note.exists()

    @cached_property
    def records(self) -> Path:
        return self.root / "cache" / "records"

    @cached_property
    def ledgers(self) -> Path:
        return self.root / "cache" / "ledgers"

    @property
    def index(self) -> Path:
        return self.root / "cache" / "index.json"

    @property
    def tables(self) -> Path:
        return self.root / "cache" / "tables"

    @property
    def pulse(self) -> Path:
        """Touched while a watch runs, so that open pages know to look often."""
        return self.root / "cache" / "pulse"

    def beat(self) -> None:
        with suppress(OSError):
            self.pulse.touch()
            self.permissions.apply(self.pulse)

    def is_watched(self) -> bool:
        """Whether a watch has polled in the last few minutes."""
        try:
            return time.time() - self.pulse.stat().st_mtime < _PULSE_S
        except OSError:
            return False

    @cached_property
    def staging(self) -> Path:
        return self.root / "staging"

    @property
    def keys(self) -> Path:
        return self.root / "access.json"

    @property
    def address(self) -> Path:
        return self.root / "address.txt"

    @property
    def alerts(self) -> Path:
        return self.root / "alerts.sqlite"

    @property
    def signed_out(self) -> Path:
        return self.root / "signed-out"

    def original(self, sha256: str) -> Path:
        return self.originals / f"{sha256}.zst"

    def exists(self) -> bool:
        """Whether a workspace is here. Raises `InputError` if this release cannot open it."""
        return self._format() is not None

    def check_visible_to_worker(self) -> None:
        """Raises `InputError` in a worker on a machine that lacks the workspace's file system."""
        if not self.exists():
            raise InputError(
                f"A worker cannot see the workspace {self.root}. The workspace and the files "
                "must have the same paths on every machine, on a shared file system."
            )

    def _format(self) -> int | None:
        try:
            found = json.loads(self.marker.read_bytes())["format"]
            newer = found > FORMAT
        except FileNotFoundError:
            stored = self.annotations.exists() or any(self.imports.glob(_MANIFESTS))
            if stored and not self.marker.exists():  # Else another process has just made it.
                raise InputError(
                    f"{self.marker} is missing, though the folder holds a workspace's files. "
                    f"{_RESTORE_MARKER}"
                ) from None
            return None
        except PermissionError:
            raise InputError(
                f"{self.root} cannot be opened as a workspace: it is private to its owner. Ask "
                "them to share it with your group (see docs/guides/deployment.md), "
                "or name another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.root} cannot be opened as a workspace: {error.strerror}. "
                "Name a folder that you can read."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.marker} is damaged or not Trainledger's, so the workspace's format is "
                f"unknown. {_RESTORE_MARKER}"
            ) from None
        if newer:
            raise InputError(
                f"The workspace {self.root} has format {found}, and this release reads up to "
                f"{FORMAT}. Upgrade Trainledger to open it. Nothing was changed."
            )
        return int(found)

    def create(self) -> None:
        """Makes the workspace if there is none, but never on top of someone else's folders.

        A workspace of an earlier format gets this one's number, so that the release which wrote
        it will refuse it, and not misread what is added now.
        """
        ours = (self.imports, self.originals, self.records.parent, self.staging)
        taken = [folder.name for folder in ours if folder.exists()]
        if (found := self._format()) != FORMAT:
            if taken and found is None:
                raise InputError(
                    f"{self.root} is not a workspace (it has no workspace.json) and already "
                    f"holds a folder called {taken[0]}. Name a new or empty folder."
                )
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            draft = self.root / f".workspace-{secrets.token_hex(8)}"
            with _removed_after(draft):
                draft.write_text(json.dumps({"format": FORMAT}) + "\n")
                self.publish(draft, self.marker)
        for folder in (self.imports, self.originals, self.records, self.ledgers, self.staging):
            self.make(folder)
        self.protect()
        if not taken:
            sync(self.root)

    @property
    def permissions(self) -> Permissions:
        return Permissions.of(self.root, self.imports)

    def protect(self) -> None:
        """Closes what an earlier release, a copy or a change of the folder's mode left open."""
        stored = (self.imports, self.originals, self.expected)
        folders = (*stored, self.records.parent, self.staging, self.signed_out, self.collector)
        with suppress(OSError):
            if not self.marker.exists():
                return
            permissions, held = self.permissions, list(self.root.iterdir())
            ours = [path for path in held if path in folders or path.name.startswith(_OWN_FILES)]
            for path in ours:
                permissions.apply(path)
            mode = self.root.stat().st_mode
            if permissions.group is None and ours == held and mode & (stat.S_IRWXG | stat.S_IRWXO):
                self.root.chmod(permissions.mode(mode))

    def make(self, folder: Path) -> None:
        """Makes a folder of the workspace, and those above it, if it is missing."""
        if not folder.is_dir():
            if folder.parent != self.root:
                self.make(folder.parent)
            folder.mkdir(0o700, exist_ok=True)
            self.permissions.apply(folder)

    def place(self, draft: Path, target: Path) -> None:
        """Gives a file or folder the workspace's permissions, and its name in one step."""
        if target.parent != self.root:
            self.make(target.parent)
        self.permissions.apply(draft)
        draft.replace(target)

    def publish(self, draft: Path, target: Path) -> None:
        """Places a file, and waits until it and its name are on the disk."""
        sync(draft)
        self.place(draft, target)
        sync(target.parent)

    def write(self, target: Path, content: bytes) -> None:
        """Publishes a small file."""
        with self.draft() as draft:
            draft.write_bytes(content)
            self.publish(draft, target)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Makes the workspace, and turns the file system's refusals into messages."""
        try:
            self.create()
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            remedy = "Free some space" if full else "Put that right"
            raise InputError(
                f"Cannot write to the workspace {self.root}: {error.strerror or error}. "
                f"What it held is intact. {remedy} and try again."
            ) from error

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Allows one change to the imports at a time. Readers and corrections never wait."""
        with self.writing(), self.locked("imports.lock"):
            self._clear_staging()
            for path in (*self.imports.glob(_MANIFESTS), *self.root.glob(self.annotations.name)):
                self.expect(path)  # A backup, or an earlier release's workspace, has no notes.
            yield

    @contextmanager
    def locked(self, name: str, timeout_s: float = -1) -> Iterator[None]:
        with FileLock(self.root / name, timeout_s, mode=self.permissions.mode(0o600)):
            self.permissions.apply(self.root / name)
            yield

    @contextmanager
    def draft(self, *, locked: bool = False) -> Iterator[Path]:
        """Yields a new path in staging, and removes it afterwards.

        `locked` says that it is used only under `exclusive`, so a leftover can be removed at once.
        """
        name = ("import-" if locked else "draft-") + secrets.token_hex(8)
        if not (self.staging.exists() and self.permissions.are_right_for(self.staging)):
            self.make(self.staging)
            self.protect()  # A command that only reads comes this far too, to fill the cache.
        with _removed_after(path := self.staging / name):
            yield path

    def _clear_staging(self) -> None:
        """Removes what killed processes left. Other drafts may be in use, so they get a day."""
        for path in self.staging.iterdir():
            with suppress(OSError):
                if path.name.startswith("import-") or path.stat().st_mtime < time.time() - DAY:
                    remove(path)


def keep_latest(folder: Path, count: int) -> None:
    """Removes all but the newest entries of a cache folder."""
    with suppress(OSError):
        by_age = sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True)
        for path in by_age[count:]:
            remove(path)


def sync(path: Path) -> None:
    """Waits until a file, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def publish(draft: Path, target: Path) -> None:
    """Gives `draft` its name, whole and durably, outside a workspace."""
    sync(draft)
    draft.replace(target)
    sync(target.parent)


def remove(path: Path) -> None:
    """Removes a file or folder that nothing needs, if it can."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@contextmanager
def _removed_after(path: Path) -> Iterator[None]:
    try:
        yield
    finally:
        remove(path)
