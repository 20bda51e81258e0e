"""Which of several files another one came with."""

from collections.abc import Callable, Iterable
from os.path import commonprefix
from typing import TypeVar

from trainledger.records import Source

_Item = TypeVar("_Item")


def folders_apart(first: Source, second: Source) -> tuple[int, int]:
    """How many folders up from `first`, and then down, lead to `second`."""
    ours, theirs = first.folder.split("/"), second.folder.split("/")
    shared = len(commonprefix([ours, theirs]))  # noqa: RUF071
    return len(ours) - shared, len(theirs) - shared


def nearest(
    source: Source, candidates: Iterable[_Item], key: Callable[[_Item], Source]
) -> list[_Item]:
    """The candidates whose folder is closest to that of `source`."""
    apart = [(folders_apart(source, key(candidate)), candidate) for candidate in candidates]
    least = min((distance for distance, _ in apart), default=None)
    return [candidate for distance, candidate in apart if distance == least]
