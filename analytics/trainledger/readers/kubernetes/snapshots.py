"""Follows each object through a file's snapshots, of which the last is the newest."""

from dataclasses import replace

from trainledger.readers.kubernetes import pods, servers, workloads
from trainledger.readers.kubernetes.findings import (
    COLLECTED,
    KubernetesRecords,
    Object,
    count_at,
    event_times,
    full_name,
    text_at,
    time_at,
)
from trainledger.readers.kubernetes.outages import NodeChange
from trainledger.readers.kubernetes.pods import Pod

_Key = tuple[str, str, str | None]


class Snapshots:
    """The last state of each pod and workload, every occurrence of events, and nodes' changes."""

    def __init__(self, findings: KubernetesRecords) -> None:
        self.workloads: dict[_Key, tuple[int, Object]] = {}
        self.events: dict[tuple[_Key, float], tuple[int, Object]] = {}
        self.changes: list[NodeChange] = []
        self.nodes = servers.Nodes(findings)
        self._findings = findings
        self._pods: dict[_Key, Pod] = {}

    def add(self, line: int, kind: str, item: Object) -> None:
        """Takes the next snapshot of an object."""
        key = kind, full_name(item), text_at(item, "metadata", "uid")
        item["metadata"].pop("managedFields", None)
        if last_seen := time_at(item, COLLECTED, "gone_after"):
            self._add_absence(line, key, item, last_seen)
        elif kind == "Pod":
            read = pods.read_pod(line, item, self._findings)
            self._pods[key] = pods.updated(self._pods.get(key), read)
        elif kind == "Node":
            self.nodes.add(line, item)
            self.changes += servers.node_changes(line, item)
        elif kind == "Event":
            # An event that recurs is one object, whose last time moves on.
            self.changes += servers.event_changes(line, item)
            self.events[key, max(event_times(item), default=0)] = line, item | {"kind": kind}
        else:
            self.workloads[key] = line, item | {"kind": kind}

    def _add_absence(self, line: int, key: _Key, item: Object, last_seen: float) -> None:
        if pod := self._pods.get(key):
            self._pods[key] = pods.vanished(pod, line, last_seen, time_at(item, COLLECTED, "seen"))
        elif key in self.workloads:
            line, workload = self.workloads[key]
            self.workloads[key] = line, workload | {COLLECTED: item[COLLECTED]}
        elif key[0] == "Node":
            node = text_at(item, "metadata", "name")
            self.nodes.remove(node, last_seen)
            self.changes += [
                NodeChange(last_seen, line, node, s, False) for s in ("down", "drained")
            ]

    def pods(self) -> list[Pod]:
        """Returns the pods. One that vanished ends as its workload did, if nothing followed it."""
        newest: dict[str | None, float] = {}
        for pod in self._pods.values():
            newest[pod.workload] = max(newest.get(pod.workload, 0), pod.created or 0)
        named = {key[1]: item for key, (_, item) in self.workloads.items()}

        def explained(pod: Pod) -> Pod:
            workload = named.get(pod.workload or "")
            if not (workload and pod.missed_at and pod.end) or newest[pod.workload] > pod.end:
                return pod
            state, end = workloads.outcome_of(workload)
            restarted = (count_at(workload, "status", "restarts") or 0) > (pod.restart or 0)
            if not (state and end and pod.end <= end <= pod.missed_at) or restarted:
                return pod
            return replace(pod, state=state, end=end, missed_at=None)

        return list(map(explained, self._pods.values()))
