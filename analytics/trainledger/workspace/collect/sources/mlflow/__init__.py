"""`[[mlflow]]`: the runs of an MLflow tracking server, or of its file or SQLite store."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote, urlsplit

import tomli_w

from trainledger.errors import InputError, about
from trainledger.readers.trackers.mlflow_files import FileStore
from trainledger.readers.trackers.mlflow_runs import Store
from trainledger.readers.trackers.mlflow_sqlite import SqliteStore
from trainledger.workspace.collect.base import Batch, CollectorSource, Cursor
from trainledger.workspace.collect.sources.mlflow import server
from trainledger.workspace.collect.sources.mlflow.following import follow

_EXAMPLES = 'such as "https://mlflow.example.org", "sqlite:////data/mlflow.db" or "/data/mlruns"'


@dataclass(frozen=True, kw_only=True)
class Mlflow(CollectorSource):
    """One extract for each run, which grows with the run."""

    kind: ClassVar[str] = "mlflow"

    uri: str
    """As in `MLFLOW_TRACKING_URI`."""
    experiments: tuple[str, ...] = ()
    """Their names or ids. All by default."""

    def __post_init__(self) -> None:
        _check(self.uri)

    def fetch(self, cursor: Cursor, now: float) -> Iterator[Batch]:
        with about(self.uri):
            try:
                yield from follow(self._store(), self.experiments, cursor, now, self.history_s)
            except OSError as error:
                raise InputError(
                    f"{error.filename or 'it'} cannot be read ({error.strerror or error}). "
                    "Check the path, its permissions, and that it is mounted."
                ) from None

    def _store(self) -> Store:
        url = urlsplit(self.uri)
        if url.scheme in ("http", "https"):
            return server.Server(self.uri, self.timeout_s)
        # As in SQLAlchemy, three slashes begin a relative path and four an absolute one.
        place = {"sqlite": url.path[1:], "file": unquote(url.path)}.get(url.scheme, self.uri)
        path = Path(os.path.expanduser(place))  # noqa: PTH111 (Path's raises for an unknown user)
        if url.scheme == "sqlite" or path.is_file():
            return SqliteStore(path, self.timeout_s)
        return FileStore(path)

    def secrets(self) -> Sequence[str]:
        return server.secrets()

    @classmethod
    def template(cls) -> tuple[str, bool]:
        here = (Path.cwd() / name for name in ("mlflow.db", "mlruns"))
        found = [os.environ.get("MLFLOW_TRACKING_URI", ""), *map(str, filter(Path.exists, here))]
        usable = [uri for uri in found if _is_usable(uri)]
        table = tomli_w.dumps({"uri": usable[0] if usable else "https://mlflow.example.org"})
        return (
            "# An MLflow server, mlflow.db or mlruns. A server needs the extra `mlflow`. It\n"
            "# takes MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and _PASSWORD, from the\n"
            f"# environment.\n[[mlflow]]\n{table}",
            bool(usable),
        )


def _check(uri: str) -> None:
    try:
        url = urlsplit(uri)
    except ValueError:
        raise InputError(f"uri: it is not an address or a path. Give one {_EXAMPLES}.") from None
    if url.scheme not in ("", "file", "sqlite", "http", "https") or uri == "databricks":
        raise InputError(
            "uri: only SQLite and file stores are read directly. Give the address of the tracking "
            'server in front of it, such as "https://mlflow.example.org".'
        )
    if url.scheme.startswith("http") and ("@" in uri or url.query or url.fragment):
        raise InputError(
            "uri: give the server's address alone. Put credentials in MLFLOW_TRACKING_TOKEN, or in "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    place = url.hostname if url.scheme.startswith("http") else url.path.strip("/ ")
    if not place or "\0" in uri:
        raise InputError(f"uri: it names no server or store. Give one {_EXAMPLES}.")


def _is_usable(uri: str) -> bool:
    try:
        _check(uri)
    except InputError:
        return False
    return True


SOURCE = Mlflow
