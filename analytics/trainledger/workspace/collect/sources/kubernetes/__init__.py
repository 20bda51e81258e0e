"""Collects a Kubernetes cluster's training pods, workloads, events, nodes and logs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from trainledger.workspace.collect.base import Batch, CollectorSource, Cursor
from trainledger.workspace.collect.sources.kubernetes import client
from trainledger.workspace.collect.sources.kubernetes.listings import Listings
from trainledger.workspace.collect.sources.kubernetes.logs import LogFetcher
from trainledger.workspace.collect.sources.kubernetes.objects import Poll

_TEMPLATE = """\
# Training pods, their workloads, events, nodes and logs. Needs trainledger[kubernetes].
[[kubernetes]]
# context = "prod"           # by default, the one that is current at the first fetch
# namespaces = ["research"]  # by default, all
# selector = "team=llm"      # by default, pods that ask for accelerators and are no service
"""


@dataclass(frozen=True, kw_only=True)
class Kubernetes(CollectorSource):
    """A cluster, read through its API server with the user's kubeconfig or a service account."""

    kind: ClassVar[str] = "kubernetes"

    kubeconfig: str | None = None
    context: str | None = None
    namespaces: tuple[str, ...] = ()
    selector: str | None = None
    """Collects the pods with these labels, whether or not they look like training."""
    logs: bool = True

    def fetch(self, cursor: Cursor, now: float) -> Iterator[Batch]:
        # Keeping the first context means that `kubectl config use-context` mixes no clusters.
        context = self.context or cursor.get("context")
        with client.connect(self.kubeconfig, context, self.timeout_s) as api:
            since = cursor.get("since", now - self.history_s)
            listings = Listings(api, self.namespaces, self.selector, cursor.get("lists", {}))
            poll = Poll(listings, cursor, since=since, now=now)
            state = {
                "context": api.context,
                "since": since,
                "selector": self.selector,
                "marked": poll.marked,
                "shared": poll.is_shared,
                "lists": poll.lists,
            }
            logs = LogFetcher(api, cursor, now)
            objects, warnings = poll.files(), listings.warnings
            for lines, more in logs.fetch(poll) if self.logs else [({}, [])]:
                yield Batch(
                    cursor=state | logs.cursor(),
                    appended=objects | lines,
                    warnings=[*warnings, *more],
                )
                objects, warnings = {}, []

    @classmethod
    def template(cls) -> tuple[str, bool]:
        has_config = any(Path(path).is_file() for path in client.config_paths(None))
        return _TEMPLATE, has_config or client.IN_CLUSTER in os.environ


SOURCE = Kubernetes
