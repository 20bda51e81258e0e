"""Lists each kind of object where the role allows, with what was deleted since the last list."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

from trainledger.readers.json.values import dig, objects
from trainledger.readers.kubernetes import pods, workloads
from trainledger.readers.kubernetes.findings import Object, accelerators_of, text_at
from trainledger.workspace.collect.sources.kubernetes.client import ApiServer, RequestError
from trainledger.workspace.collect.sources.kubernetes.fields import stored_fields

_WORKLOAD_GROUPS = ("batch", "jobset.x-k8s.io", "kubeflow.org")
_SERVICES = (*pods.SERVICES, "StatefulSet")
_VALIDATOR = "ClusterPolicy"
"""Owns the GPU Operator's pods, which test each new node for a moment."""
_ROUTINE_EVENTS = (
    *("Scheduled", "Pulling", "Pulled", "Created", "Started", "AddedInterface"),
    *("SuccessfulCreate", "SuccessfulCreatePod", "SuccessfulCreateService", "RegisteredNode"),
)


class Resource(NamedTuple):
    """A kind of object, and where the API serves it."""

    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str | None) -> str:
        root = "/api" if self.api_version == "v1" else "/apis"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}"


PODS = Resource("v1", "Pod", "pods")
_NODES = Resource("v1", "Node", "nodes")
_EVENTS = Resource("v1", "Event", "events")


@dataclass(kw_only=True)
class Listing:
    """The objects under one path, cut down to their stored fields."""

    path: str
    version: str
    items: list[Object]
    passed: list[Object] = field(default_factory=list)
    """States that came and went since the last list, oldest first."""


class Listings:
    """One poll's lists. Pods must be listed; any other failure is a warning."""

    def __init__(
        self,
        api: ApiServer,
        namespaces: Sequence[str],
        selector: str | None,
        before: Mapping[str, Any],
    ) -> None:
        self.before, self.selector = before, selector
        self.warnings: list[str] = []
        self.failed: set[str] = set()
        """The paths that could not be listed. What was known of them still holds."""
        self.are_partial = bool(selector)
        """Whether pods that are left out may hold accelerators."""
        self._api = api
        self.pods, scopes = self._pods(list(dict.fromkeys(namespaces)))
        self.are_partial |= None not in scopes
        self.workloads = [
            listing
            for resource in self._workload_resources()
            for scope in scopes
            for listing in self._optional(resource, scope)
        ]
        self.nodes = self._optional(_NODES, None)
        unusual = ",".join(f"reason!={reason}" for reason in _ROUTINE_EVENTS)
        self.events = [
            listing
            for scope in scopes
            for listing in self._optional(_EVENTS, scope, fieldSelector=unusual)
        ]
        if None not in scopes and "default" not in scopes:  # Events about nodes are filed there.
            of_nodes = f"{unusual},involvedObject.kind=Node"
            self.events += self._optional(_EVENTS, "default", fieldSelector=of_nodes)

    def _pods(self, namespaces: Sequence[str]) -> tuple[list[Listing], list[str | None]]:
        """Returns the lists of pods, and the namespaces that gave them. None stands for all."""
        if not namespaces:
            try:
                return [self._list(PODS, None, labelSelector=self.selector)], [None]
            except RequestError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
            namespaces = [self._api.namespace]
            self.failed |= self.before.keys()
            self.warnings.append(
                f"This role may not list the pods of all namespaces, so only those of "
                f"{namespaces[0]} are collected. Set namespaces to choose others."
            )
        found: dict[str | None, Listing] = {}
        errors = []
        for namespace in namespaces:
            try:
                found[namespace] = self._list(PODS, namespace, labelSelector=self.selector)
            except RequestError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                errors.append(error)
                self.failed |= {path for path in self.before if f"/namespaces/{namespace}/" in path}
                self.warnings.append(f"Nothing was collected from {namespace}: {error}")
        if not found:
            raise errors[0]
        return list(found.values()), list(found)

    def _workload_resources(self) -> Iterator[Resource]:
        """Yields the kinds of workload that the cluster has. Any role may ask which those are."""
        missing = set(workloads.KINDS)
        for group in objects(self._api.document("/apis", {}).get("groups")):
            for version in group["versions"] if group["name"] in _WORKLOAD_GROUPS else ():
                name = version["groupVersion"]
                for served in objects(self._api.document(f"/apis/{name}", {}).get("resources")):
                    if served["kind"] in missing and "/" not in served["name"]:
                        missing.remove(served["kind"])
                        yield Resource(name, served["kind"], served["name"])

    def _optional(self, resource: Resource, namespace: str | None, **query: Any) -> list[Listing]:
        try:
            return [self._list(resource, namespace, **query)]
        except RequestError as error:
            if error.status is None:
                raise
            self.failed.add(resource.path(namespace))
            where = f" of {namespace}" if namespace else ""
            self.warnings.append(f"The {resource.plural}{where} were not collected: {error}")
            return []

    def _list(self, resource: Resource, namespace: str | None, **query: Any) -> Listing:
        def keep(item: Object) -> Object | None:
            if resource == PODS and not (self.selector or _is_training(item)):
                self.are_partial |= _serves_on_accelerators(item)
                return None
            return stored_fields(resource.api_version, resource.kind, item)

        path = resource.path(namespace)
        items, version = self._api.list_all(path, query, keep)
        listing = Listing(path=path, version=version, items=items)
        if before := self.before.get(path):
            # A pod may have come and gone unseen. Of a workload, only a missed ending matters.
            lost = before["objects"].keys() - set(map(uid_of, items))
            if resource == PODS or (lost and resource.kind in workloads.KINDS):
                self._add_passed(listing, query, before["version"], keep)
        return listing

    def _add_passed(
        self,
        listing: Listing,
        query: Mapping[str, Any],
        after: str,
        keep: Callable[[Object], Object | None],
    ) -> None:
        """Adds each object's last state before a restart, before its deletion, and of all."""
        last: dict[tuple[str, int, bool], Object] = {}
        try:
            for changed in self._api.changes(listing.path, query, after, listing.version):
                if item := keep(changed):
                    last[_stage_of(item)] = item
        except RequestError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                self.warnings.append(f"What is deleted between two fetches has no ending: {error}")
            elif error.status != HTTPStatus.GONE:
                raise
        listed = set(map(_stage_of, listing.items))
        listing.passed = [item for stage, item in last.items() if stage not in listed]


def uid_of(item: Object) -> str:
    return str(item["metadata"]["uid"])


def _stage_of(item: Object) -> tuple[str, int, bool]:
    containers = objects(dig(item, "status", "containerStatuses"))
    restarts = sum(container.get("restartCount", 0) for container in containers)
    return uid_of(item), restarts, "deletionTimestamp" in item["metadata"]


def _is_training(pod: Object) -> bool:
    """Returns whether a pod is a training operator's, or asks for devices and is no service."""
    if text_at(pods.owner_of(pod), "kind") in (*_SERVICES, _VALIDATOR):
        return False
    labels = dig(pod, "metadata", "labels") or {}
    return bool(
        any(label in labels for label in pods.OPERATOR_LABELS)
        or accelerators_of(pod.get("spec"))
        or dig(pod, "spec", "resourceClaims")
    )


def _serves_on_accelerators(pod: Object) -> bool:
    is_service = text_at(pods.owner_of(pod), "kind") in _SERVICES
    return is_service and accelerators_of(pod.get("spec")) > 0
