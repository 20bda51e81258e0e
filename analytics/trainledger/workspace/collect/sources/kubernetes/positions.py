"""Finds the new lines in a kubelet's answer.

A log can be asked for only from a whole second, and its lines are not quite in order of time, since
standard output and error are timestamped apart. But the file only grows, so the answer from a given
second always begins with the same lines. A position is that second, and how many of them are taken.
"""

import re
import zlib
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

_TIMESTAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d:\d\d) ")
_DISORDER_S = 2
"""A line may be timestamped this long before one that is written ahead of it."""


class LogPosition(NamedTuple):
    """How far a container's log has been stored."""

    since: int = 0
    taken: int = 0
    checksum: int = 0
    """Of the last line taken. If that line is not in an answer, the file is another."""
    last_ns: int = 0


class Advance(NamedTuple):
    """The new lines of an answer, and the position after them."""

    lines: list[bytes]
    position: LogPosition
    continues: bool
    """Whether the answer holds the last line that was taken."""


def advance(position: LogPosition, answer: bytes, *, is_whole: bool) -> Advance:
    """Takes the lines after `position`. A last line without a line break waits, unless `is_whole`.

    Text without a timestamp is the rest of a line that began before `since`, or the kubelet's own.
    """
    *whole, rest = answer.split(b"\n")
    matches = map(_TIMESTAMPED.match, [*whole, rest] if is_whole else whole)
    timed = [(_nanoseconds(match), match.string) for match in matches if match]
    lines = [line for _, line in timed]
    if (done := _count_taken(position, lines)) is None:
        new = [line for time, line in timed if time > position.last_ns]
    else:
        new = lines[done:]
    if new:
        last_ns = timed[-1][0]
        since = max(position.since, last_ns // 10**9 - _DISORDER_S)
        taken = sum(time >= since * 10**9 for time, _ in timed)
        position = LogPosition(since, taken, zlib.crc32(lines[-1]), last_ns)
    return Advance(new, position, done is not None)


def _count_taken(position: LogPosition, lines: list[bytes]) -> int | None:
    if not position.taken:
        return 0
    # The rest of an earlier line can pass for a line, if it happens to begin with a timestamp.
    for count in (position.taken, position.taken + 1):
        if count <= len(lines) and zlib.crc32(lines[count - 1]) == position.checksum:
            return count
    return None


def _nanoseconds(match: re.Match[bytes]) -> int:
    fraction = (match[2] or b".")[1:10].ljust(9, b"0")
    return _seconds(match[1] + match[3]) * 10**9 + int(fraction)


@lru_cache(maxsize=64)
def _seconds(timestamp: bytes) -> int:
    try:
        return int(datetime.fromisoformat(timestamp.decode()).timestamp())
    except ValueError:
        return 0
