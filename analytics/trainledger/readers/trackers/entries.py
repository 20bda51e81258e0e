"""Defines the extract of a tracker's run: JSON lines with only what the ledger needs of it.

MLflow's stores and W&B's files are all turned into extracts. That is what a workspace stores and
what evidence quotes, so a run's other parameters, its command line and its environment, which may
hold secrets, never get there.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum

import msgspec

from trainledger.readers.text import identity

_RANK = re.compile(r"(?i)rank(?<!lora_rank)$|process_index|(^|[._/])(device|gpu|gpu_id)$|^_wandb")
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|\?.*", re.DOTALL)
_LONGEST_VALUE = 300


class Status(StrEnum):
    """What became of the run at some time."""

    STARTED = "started"
    FINISHED = "finished"
    FAILED = "failed"
    KILLED = "killed"
    PREEMPTED = "preempted"
    REOPENED = "reopened"
    """It ended then in some way, and is running again."""


class About(msgspec.Struct, omit_defaults=True):
    """What the tracker knows of a run, besides its metrics. A later value replaces an earlier."""

    name: str = ""
    project: str = ""
    user: str = ""
    group: str = ""
    parent: str = ""
    host: str = ""
    jobs: tuple[str, ...] = ()
    """The ids of its scheduler's job: an array's task has two."""
    configuration: str = ""
    """A hash of all its parameters, which its ranks share."""
    command: str = ""
    """The same of its command line."""
    parameters: dict[str, str] = {}
    """Those that tell experiments apart, such as the learning rate."""


class TrackerEntry(msgspec.Struct, omit_defaults=True):
    """One line. The first names the tracker and the run. A time alone is a sign of life."""

    tracker: str = ""
    run: str = ""
    time: float | None = None
    step: int | None = None
    metrics: dict[str, float | str] = {}
    """NaN and the infinities are text."""
    status: Status | None = None
    about: About | None = None
    damaged_at: int | None = None
    """The tracker's own file could not be read at this byte."""


_encode = msgspec.json.Encoder().encode


def line(entry: TrackerEntry) -> bytes:
    return _encode(entry) + b"\n"


def number(value: float) -> float | str:
    """Returns a metric's value as JSON can hold it."""
    return value if math.isfinite(value) else str(value)


def text(value: object) -> str:
    """Returns a value that is short, is valid Unicode, and has no credentials in a URL."""
    whole = "" if value is None else str(value).strip()
    whole = _CREDENTIALS.sub("", whole) if "://" in whole else whole
    return whole[:_LONGEST_VALUE].encode(errors="replace").decode()


def telling(parameters: Mapping[str, object]) -> dict[str, str]:
    """Returns the parameters that tell experiments apart, by the last part of their names."""
    found: dict[str, str] = {}
    for name in sorted(parameters, key=lambda name: (len(re.findall("[./]", name)), name)):
        key, value = re.split("[./]", name)[-1].lower().replace("-", "_"), text(parameters[name])
        if key not in found and identity.setting_of(key, value):
            found[key] = value
    return found


def fingerprint(values: Iterable[tuple[str, object]]) -> str:
    """Returns a short hash of named values, without those that differ from rank to rank."""
    shared = sorted((name, str(value)) for name, value in values if not _RANK.search(name))
    return hashlib.sha256(ascii(shared).encode()).hexdigest()[:8] if shared else ""
