"""Hashes of the code and catalogues that cached results were made with."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from trainledger import signatures
from trainledger.locations import DATA_DIR

_PACKAGE = Path(__file__).resolve().parents[2]
_READING = (
    "*.py",
    "books/*.py",
    "clocks/*.py",
    "readers/**/*.py",
    "workspace/cache/readings.py",
    "workspace/imports/growth.py",
)
_BOOKING = (
    "ledger/**/*.py",
    "diagnosis/**/*.py",
    "models/downtime.py",
    "models/endings.py",
    "views/notices/*.py",
    "views/sql/*.py",
    "workspace/cache/*.py",
    "workspace/query/*.py",
)


def digest(*parts: object) -> str:
    """Returns a hash of values whose `repr` says all about them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def summable_hash(*parts: object) -> int:
    """Returns a hash that can be added to others, so that their order does not matter."""
    return int(digest(*parts)[:14], 16)


def of_reading() -> str:
    """Changes when a file might give other records."""
    return digest(_code(_READING), signatures.fingerprint(), find_spec("wandb") is not None)


def of_booking() -> str:
    """Changes when a file might give other figures."""
    return digest(of_reading(), _code(_BOOKING))


def of_run_frames() -> str:
    """Changes when a run might give other rows for a cluster's sums."""
    return digest(of_booking(), _code(("models/*.py", "models/cluster/run_frames.py")))


@cache
def _code(patterns: tuple[str, ...]) -> str:
    files = sorted(path for pattern in patterns for path in _PACKAGE.glob(pattern))
    files += sorted(DATA_DIR.glob("tables.toml" if patterns == _BOOKING else "trainers/*.toml"))
    return digest(pl.__version__, [hashlib.sha256(path.read_bytes()).digest() for path in files])
