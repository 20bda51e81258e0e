"""Fetches node events from `sacctmgr`.

Slurm opens a new event at each change of state or reason, and the reader joins those of one file
into one outage. So an outage stays in a file that is replaced until its last event closes, and is
then appended whole to the file of that day.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from trainledger.units import DAY
from trainledger.workspace.collect.sources.slurm import tables
from trainledger.workspace.collect.sources.slurm.commands import (
    SlurmClient,
    line,
    seconds_of,
    timestamp,
    with_zone,
)

OPEN_FILE = "node-events/open.txt"
_HEADER = ("NodeName", "TimeStart", "TimeEnd", "State", "Reason")
_ROW = re.compile(r"(?m)^([^|\s]+)\|([0-9T:-]{19})\|([0-9T:-]{19}|\w*)\|([^|\n]*)\|(.*)$")


class NodeEvent(NamedTuple):
    """One row, as Slurm printed it."""

    node: str
    start: str
    end: str
    state: str
    reason: str

    @property
    def key(self) -> str:
        return f"{self.node}@{self.start}"

    @property
    def text(self) -> str:
        return line(self._replace(start=with_zone(self.start), end=with_zone(self.end)))


@dataclass(kw_only=True)
class EventsCursor:
    """How far the node events have been read."""

    since: float
    stored: dict[str, float] = field(default_factory=dict)
    """The end of each appended event that the next query lists again, by its key."""
    open: list[list[str]] = field(default_factory=list)
    """The events of the outages that are not over."""


def fetch(
    client: SlurmClient,
    cursor: EventsCursor,
    files: tables.TableChanges,
    *,
    now: float,
    arrived: float,
    nodes: Collection[str] | None,
) -> None:
    """Adds the new events of these `nodes`, or of all, to `files`, and moves `cursor`.

    Every record of a time before `arrived` is known to be in the database.
    """
    # Slurm leaves out an event that starts at the window's end, which by default is this second.
    window = f"Start={timestamp(cursor.since)}", f"End={timestamp(now + DAY)}"
    columns = "format=NodeName,Start,End,State,Reason"
    text = client.run("sacctmgr", "--parsable2", "show", "event", "Event=Node", *window, columns)
    listed = (NodeEvent(*cells) for cells in _ROW.findall(text))
    closed = (event for event in map(NodeEvent._make, cursor.open) if seconds_of(event.end))
    events = {event.key: event for event in (*closed, *listed) if not nodes or event.node in nodes}
    over, unfinished = [], []
    for outage in _outages([event for key, event in events.items() if key not in cursor.stored]):
        if (end := seconds_of(outage[-1].end)) is None:
            unfinished += outage
        else:
            over += [(end, event.text) for event in outage]
            cursor.stored |= {event.key: end for event in outage}
    files.append_by_day("node-events", _HEADER, over)
    if (rows := list(map(list, unfinished))) != cursor.open:
        files.replace(OPEN_FILE, _HEADER, (event.text for event in unfinished))
    cursor.open, cursor.since = rows, max(cursor.since, arrived)
    cursor.stored = {key: end for key, end in cursor.stored.items() if end >= cursor.since - 1}


def _outages(events: list[NodeEvent]) -> Iterator[list[NodeEvent]]:
    """Groups each server's events that follow one another within a second."""
    outage: list[NodeEvent] = []
    for event in sorted(events):
        if outage and not _follows(event, outage[-1]):
            yield outage
            outage = []
        outage.append(event)
    if outage:
        yield outage


def _follows(event: NodeEvent, earlier: NodeEvent) -> bool:
    start, end = seconds_of(event.start), seconds_of(earlier.end)
    return event.node == earlier.node and bool(start and end and start <= end + 1)
