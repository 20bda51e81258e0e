"""Reads the sources file, and writes one to start from."""

import hashlib
import importlib
import os
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from trainledger import config, readers
from trainledger.errors import InputError, about
from trainledger.locations import config_dir
from trainledger.records import ReadOptions
from trainledger.units import MINUTE
from trainledger.workspace.collect import sources
from trainledger.workspace.collect.base import CollectorSource
from trainledger.workspace.collect.masking import Masker

DEFAULT_INTERVAL_S = MINUTE
TO_START = "trainledger collect --template > sources.toml"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")


@dataclass(frozen=True, kw_only=True)
class Configured:
    """A source, with what the collector has settled about it."""

    name: str
    source: CollectorSource
    options: ReadOptions
    target: str
    """A hash of the fields that say what it reads, which stays the same when it is renamed."""


@dataclass(frozen=True, kw_only=True)
class SourcesFile:
    """A checked sources file."""

    path: Path
    sources: tuple[Configured, ...]
    interval_s: float | None = None

    @property
    def label(self) -> str:
        """Its path, as text that can be stored."""
        return str(self.path).encode(errors="replace").decode()

    def interval_of(self, configured: Configured) -> float | None:
        """Returns how often the file says to fetch a source, if it says."""
        return configured.source.interval_s or self.interval_s

    def masker(self) -> Masker:
        secrets = [secret for listed in self.sources for secret in listed.source.secrets()]
        return Masker([*secrets, os.environ.get("TRAINLEDGER_WEBHOOK", "")])


@cache
def kinds() -> dict[str, type[CollectorSource]]:
    """Returns every kind of source, by the name of its tables."""
    modules = (
        importlib.import_module(f"{sources.__name__}.{found.name}")
        for found in pkgutil.iter_modules(sources.__path__)
    )
    return {module.SOURCE.kind: module.SOURCE for module in modules if hasattr(module, "SOURCE")}


def locate(given: Path | None) -> Path:
    """Returns the file given, else the user's own.

    It is never looked for in the workspace or the current folder. It says where to send the
    user's tokens, and others may be able to write there.
    """
    path = given or config_dir() / "sources.toml"
    if given is None and not path.exists():
        raise InputError(
            f"No sources file was given, and {path} does not exist. Write one with "
            f"`{TO_START}`, then run `trainledger collect sources.toml`."
        )
    return path


def load(path: Path) -> SourcesFile:
    """Reads and checks a sources file. It contacts no source."""
    content = config.read(path)
    try:
        with about(path):
            return _build(Path(os.path.realpath(path.parent), path.name), config.parse(content))
    except InputError as error:  # It may quote a secret that was put in the wrong field.
        raise InputError(Masker([]).message(str(error))) from None


def _build(path: Path, document: dict[str, Any]) -> SourcesFile:
    config.refuse_unknown(document, [*kinds(), "interval_s"], "")
    interval = document.pop("interval_s", None)
    interval_s = config.convert(config.Positive | None, interval, "interval_s")
    found: list[Configured] = []
    for kind, tables in document.items():
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            raise InputError(f"{kind}: start each source with [[{kind}]], in double brackets.")
        for number, table in enumerate(tables, 1):
            at = f"{kind}[{number}]."
            found.append(_configure(kinds()[kind], table, at))
            _refuse_twin(found[-1], found[:-1], at)
    if not found:
        raise InputError(
            "it has no source. Uncomment or add a table such as [[folder]]. "
            "`trainledger collect --template` shows every kind."
        )
    return SourcesFile(path=path, sources=tuple(found), interval_s=interval_s)


def _configure(kind: type[CollectorSource], table: Mapping[str, Any], at: str) -> Configured:
    source = config.build(kind, table, at=at)
    for field, value in table.items():
        if isinstance(value, str) and _PASSWORD_IN_URL.search(value):
            raise InputError(
                f"{at}{field}: this address holds a user name or a password. Take them out, and "
                "give them in the environment."
            )
    name = source.kind if source.name is None else source.name
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{at}name: {name!r:.70} will not do. Give up to 63 letters, digits, dots and dashes."
        )
    try:
        readers.check_options(options := source.read_options())
    except InputError as error:
        raise InputError(re.sub(r"^(--)?", at, str(error))) from None
    common = {field.name for field in fields(CollectorSource)} | vars(options).keys()
    own = sorted((field, value) for field, value in table.items() if field not in common)
    target = hashlib.sha256(repr((source.kind, own)).encode()).hexdigest()[:16]
    return Configured(name=name, source=source, options=options, target=target)


def _refuse_twin(new: Configured, earlier: list[Configured], at: str) -> None:
    for other in earlier:
        if other.name.lower() == new.name.lower():
            raise InputError(
                f"{at}name: another source is called {other.name}. Give each a name of its own, "
                'such as name = "east".'
            )
        if (other.target, other.options.cluster) == (new.target, new.options.cluster):
            raise InputError(
                f"{at.rstrip('.')}: it reads the same as {other.name}, which would be counted "
                "twice. Remove one of them."
            )
