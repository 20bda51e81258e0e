"""Follows when each node was not ready or was cordoned, through snapshots and events."""

from collections.abc import Iterable
from typing import NamedTuple

from trainledger.readers.kubernetes.findings import KubernetesRecords, Object

_CAUSES = {"down": "Server stopped responding", "drained": "Cordoned"}


class NodeChange(NamedTuple):
    """A node was seen to be in a state, `down` or `drained`, or out of it, since `time`."""

    time: float
    line: int
    node: str | None
    state: str
    entered: bool


def add_outages(changes: Iterable[NodeChange], findings: KubernetesRecords) -> None:
    """Adds an outage from each entry into a state until the next exit. A cordon is no fault."""
    ongoing: dict[tuple[str | None, str], Object] = {}
    for change in sorted(changes, key=lambda change: (change.time, change.line)):
        key = change.node, change.state
        if change.entered and key not in ongoing:
            ongoing[key] = findings.add(
                "outages",
                change.line,
                time=change.time,
                node=change.node,
                state=change.state,
                cause=_CAUSES[change.state],
                fault=change.state == "down",
            )
        elif not change.entered and key in ongoing:
            ongoing.pop(key)["end"] = change.time
