"""Reads nodes with their conditions, and events about nodes and pods."""

import math
import re
from collections.abc import Iterable, Iterator

from trainledger.readers.json.values import dig, objects
from trainledger.readers.kubernetes.findings import (
    COLLECTED,
    KubernetesRecords,
    Object,
    accelerators_in,
    conditions,
    event_times,
    subject_of,
    text_at,
    time_at,
)
from trainledger.readers.kubernetes.labels import type_in_labels
from trainledger.readers.kubernetes.outages import NodeChange
from trainledger.units import MINUTE

_ASSIGNED = re.compile(r"Successfully assigned \S+ to (\S+)")
RACK_LABELS = ("topology.kubernetes.io/rack", "cloud.google.com/gce-topology-subblock", "rack")
_NOT_READY = {"category": "hardware", "cause": "Server stopped responding", "from_log": True}
# Conditions that node-problem-detector and its plug-ins raise, by a word in their type.
_PROBLEMS = {
    "network": re.compile(r"(?i)network.*unavailable|(?:infiniband|link|nic).*(?:down|fail|error)"),
    "hardware": re.compile(
        r"(?i)kerneldeadlock|xid|(?:gpu|ecc|hardware|nvlink).*(?:error|fail|unhealthy|problem|lost)"
    ),
}
_CHANGES = {
    "NodeNotReady": ("down", True),
    "NodeReady": ("down", False),
    "NodeNotSchedulable": ("drained", True),
    "NodeSchedulable": ("drained", False),
}
_JOINING_S = 10 * MINUTE
_REMOVAL_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


class Nodes:
    """Reads the snapshots of nodes, oldest first."""

    def __init__(self, findings: KubernetesRecords) -> None:
        self._findings = findings
        self._faults: dict[tuple[str | None, str], Object] = {}
        """The fault that a node's condition last showed."""
        self._rows: dict[str | None, list[Object]] = {}
        """Each node's aliases and inventory rows."""
        self._removals: dict[str | None, list[list[float]]] = {}
        """The periods in which a node that had been ready was being removed."""

    def add(self, line: int, item: Object) -> None:
        """Adds a node's addresses, its inventory row, and the faults that its conditions show."""
        node = text_at(item, "metadata", "name")
        joined = time_at(item, "metadata", "creationTimestamp")
        self._rows.setdefault(node, []).extend(_add_inventory(line, item, self._findings))
        self._follow_removal(node, item)
        for condition in conditions(item):
            since = time_at(condition, "lastTransitionTime")
            # A new server is not ready until its network is set up.
            if since is not None and not (joined and since - joined < _JOINING_S):
                self._add_condition(line, node, condition, since)

    def remove(self, node: str | None, time: float) -> None:
        """Ends the service of a node that is gone, and frees its addresses."""
        for row in self._rows.pop(node, ()):
            row["end"] = time

    def drop_removals(self) -> None:
        """Drops what an autoscaler caused: a node that it removes stops being ready."""
        for table, column in (("faults", "node"), ("outages", "node"), ("signals", "host")):
            if rows := self._findings.rows.get(table):
                rows[:] = [
                    row
                    for row in rows
                    if row.get("job_id")
                    or not any(
                        since <= (row["time"] or 0) < until
                        for since, until in self._removals.get(row.get(column), ())
                    )
                ]

    def _follow_removal(self, node: str | None, item: Object) -> None:
        if (seen := _seen_at(item)) is None:
            return
        taints = (taint.get("key") for taint in objects(dig(item, "spec", "taints")))
        is_leaving = any(key in _REMOVAL_TAINTS for key in taints)
        periods = self._removals.setdefault(node, [])
        if periods and periods[-1][1] == math.inf:
            periods[-1][1] = math.inf if is_leaving else seen
        elif is_leaving and _ready(item).get("status") == "True":
            periods.append([seen, math.inf])

    def _add_condition(self, line: int, node: str | None, condition: Object, since: float) -> None:
        kind, findings = text_at(condition, "type") or "", self._findings
        last = self._faults.get((node, kind))
        if (kind == "Ready") == (condition.get("status") == "True"):
            if last and last["time"] <= since:
                last.setdefault("end", since)
            return
        if kind == "Ready":
            condition = {"reason": "NodeNotReady", "message": condition.get("message")}
            faults = [_NOT_READY]
        else:
            categories = [name for name, words in _PROBLEMS.items() if words.search(kind)]
            faults = [{"category": name, "cause": kind, "from_log": True} for name in categories]
        findings.add_signal(line, since, condition, host=node)
        if faults and not (last and last["time"] == since):
            self._faults[node, kind] = findings.add(
                "faults", line, time=since, node=node, **faults[0]
            )


def _ready(item: Object) -> Object:
    return next((found for found in conditions(item) if found.get("type") == "Ready"), {})


def _seen_at(item: Object) -> float | None:
    """Returns when a snapshot was taken, for which the node's last heartbeat may stand in."""
    return time_at(item, COLLECTED, "seen") or time_at(_ready(item), "lastHeartbeatTime")


def _add_inventory(line: int, item: Object, findings: KubernetesRecords) -> Iterator[Object]:
    node, joined = text_at(item, "metadata", "name"), time_at(item, "metadata", "creationTimestamp")
    # An autoscaler's nodes reuse addresses. A collector sees each node that has had one.
    since = joined if COLLECTED in item else None
    for address in objects(dig(item, "status", "addresses")):
        if (alias := text_at(address, "address")) and alias != node:
            yield findings.add("aliases", line, time=since, alias=alias, node=node)
    if accelerators := accelerators_in(dig(item, "status", "capacity")):
        labels = dig(item, "metadata", "labels")
        rack = next(filter(None, (text_at(labels, key) for key in RACK_LABELS)), None)
        yield findings.add(
            "servers",
            line,
            node=node,
            time=joined,
            rack=rack,
            accelerators=accelerators,
            accelerator_type=type_in_labels(labels),
        )


def node_changes(line: int, item: Object) -> Iterator[NodeChange]:
    """Yields since when a node has been ready or not, and cordoned or not.

    A cordon is not always timed, and its end never is. The snapshot's own time stands in.
    """
    node, joined = text_at(item, "metadata", "name"), time_at(item, "metadata", "creationTimestamp")
    ready = _ready(item)
    since = time_at(ready, "lastTransitionTime")
    if since and not (joined and since - joined < _JOINING_S):
        yield NodeChange(since, line, node, "down", ready.get("status") != "True")
    cordons = (
        time_at(taint, "timeAdded")
        for taint in objects(dig(item, "spec", "taints"))
        if taint.get("key") == "node.kubernetes.io/unschedulable"
    )
    is_cordoned = dig(item, "spec", "unschedulable") is True
    # The taint follows the field a moment later, so it may be left from a cordon that has ended.
    if seen := (is_cordoned and next(cordons, None)) or _seen_at(item):
        yield NodeChange(seen, line, node, "drained", is_cordoned)


def event_changes(line: int, item: Object) -> Iterator[NodeChange]:
    """Yields the changes of a node's state that an event reports."""
    about = item.get("involvedObject") or item.get("regarding")
    change = _CHANGES.get(text_at(item, "reason") or "")
    if change and text_at(about, "kind") == "Node":
        yield from (
            NodeChange(time, line, text_at(about, "name"), *change) for time in event_times(item)
        )


def add_events(
    events: Iterable[tuple[int, Object]], placed: set[str], findings: KubernetesRecords
) -> None:
    """Adds the signals, faults and aliases that events show.

    `placed` names the pods whose own objects are in the file, which need no alias from an event.
    """
    timed = [(time, line, item) for line, item in events for time in event_times(item)]
    down: dict[str | None, Object] = {}
    node_of_pod: dict[str | None, str] = {}
    for time, line, item in sorted(timed, key=lambda event: event[:2]):
        about = item.get("involvedObject") or item.get("regarding")
        kind, name, reason = text_at(about, "kind"), text_at(about, "name"), text_at(item, "reason")
        if kind == "Node":
            findings.add_signal(line, time, item, host=name)
            if reason == "NodeNotReady" and down.get(name, {}).get("time") != time:
                down[name] = findings.add("faults", line, time=time, node=name, **_NOT_READY)
            elif reason == "NodeReady" and name in down:
                down.pop(name)["end"] = time
        elif kind == "Pod":
            if assigned := _ASSIGNED.match(text_at(item, "message") or text_at(item, "note") or ""):
                node_of_pod[name] = assigned[1]
                if name not in placed:
                    findings.add("aliases", line, time=time, alias=name, node=assigned[1])
            host = text_at(item.get("source") or item.get("deprecatedSource"), "host")
            findings.add_signal(line, time, item, host=host or node_of_pod.get(name), job_id=name)
        else:
            findings.add_signal(line, time, item, job_id=subject_of(item))
