"""Fetches the new lines of the training containers' logs, laid out as the kubelet does."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, NamedTuple

from trainledger.readers.json.values import dig, objects
from trainledger.readers.kubernetes import pods
from trainledger.readers.kubernetes.findings import Object, accelerators_of, text_at
from trainledger.units import DAY
from trainledger.workspace.collect.base import Cursor
from trainledger.workspace.collect.sources.kubernetes.client import (
    CONNECTIONS,
    ApiServer,
    RequestError,
)
from trainledger.workspace.collect.sources.kubernetes.fields import DEFAULT_CONTAINER
from trainledger.workspace.collect.sources.kubernetes.listings import PODS
from trainledger.workspace.collect.sources.kubernetes.objects import Poll
from trainledger.workspace.collect.sources.kubernetes.positions import Advance, LogPosition, advance

PAGE_BYTES = 4 << 20
BATCH_BYTES = 32 << 20
_BATCH_S = 10
_LARGEST_PAGE_BYTES = 256 << 20
_KUBELET_TIMEOUT_S = 15
"""A server that has just died must not hold up the news of its death."""
_PAUSED_S = 90 * DAY
_NAMED = 3
_ROTATED = (
    "The kubelet rotated the log of {pods}, and does not serve the old file. Lines written between "
    "the last fetch and the rotation are missing. Fetch more often, or raise containerLogMaxSize."
)
_LOST = (
    "The log of {pods} was deleted before its end could be fetched. Fetch more often, or set "
    "terminationMessagePolicy: FallbackToLogsOnError, which keeps a failed container's last lines."
)
_UNREACHABLE = "The log of {pods} cannot be fetched until its node answers again."
_UNBROKEN = "The log of {pods} has a line, or a second of lines, of over 256 MB. The rest is left."


@dataclass(frozen=True, kw_only=True)
class PodLog:
    """The output of one container, from one start to its end."""

    namespace: str
    pod: str
    uid: str
    container: str
    restart: int
    node: str
    has_ended: bool
    is_previous: bool

    @property
    def file(self) -> str:
        return f"pods/{self.namespace}_{self.pod}_{self.uid}/{self.container}/{self.restart}.log"


class _Page(NamedTuple):
    lines: Sequence[bytes] = ()
    position: LogPosition | None = None
    """None if nothing could be read this time."""
    is_last: bool = True
    problem: str | None = None
    """A warning, with a place for the names of its pods."""


class LogFetcher:
    """Reads each log on from its position. That is None once the log is stored whole."""

    def __init__(self, api: ApiServer, cursor: Cursor, now: float) -> None:
        self._positions = dict(cursor.get("logs", {}))
        self._paused: dict[str, Any] = {
            file: entry for file, entry in cursor.get("paused", {}).items() if entry[1] > now
        }
        """The logs that have gone out of view, each with its position and when to forget that."""
        self._api, self._now = api, now
        self._problems: dict[str, dict[str, None]] = defaultdict(dict)
        self._silent_nodes: dict[str, str] = {}
        self._forbidden: dict[str, str] = {}

    def cursor(self) -> dict[str, Any]:
        """Returns its part of the cursor."""
        return {"logs": dict(self._positions), "paused": dict(self._paused)}

    def fetch(self, poll: Poll) -> Iterator[tuple[dict[str, bytes], list[str]]]:
        """Yields new lines by file, at least once, and the last time with warnings."""
        logs = [log for pod in poll.pods for log in logs_of(pod)]
        for log in (log for log in logs if log.file in self._paused):
            self._positions[log.file] = self._paused.pop(log.file)[0]
        for log in (log for pod in poll.passed_pods for log in logs_of(pod)):
            self._positions.setdefault(log.file, [])
        self._forget_others(logs, poll)
        self._silent_nodes = dict.fromkeys(poll.unreachable, _UNREACHABLE)
        unread = (log for log in logs if self._positions.get(log.file, ()) is not None)
        # An ended container's log says why it ended, and is the next to be deleted.
        waiting = deque(sorted(unread, key=lambda log: not log.has_ended))
        found: dict[str, bytes] = defaultdict(bytes)
        size, began = 0, time.monotonic()
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            while waiting:
                turn = [waiting.popleft() for _ in range(min(len(waiting), 4 * CONNECTIONS))]
                for log, page in zip(turn, threads.map(self._read, turn), strict=True):
                    if page.lines:
                        found[log.file] += (text := b"\n".join(page.lines) + b"\n")
                        size += len(text)
                    if self._move_on(log, page):
                        waiting.append(log)
                if waiting and (size >= BATCH_BYTES or time.monotonic() > began + _BATCH_S):
                    yield dict(found), []
                    found, size, began = defaultdict(bytes), 0, time.monotonic()
        yield dict(found), [_warning(*problem) for problem in self._problems.items()]

    def _forget_others(self, logs: Sequence[PodLog], poll: Poll) -> None:
        """Drops the positions of logs that no longer exist, and notes those that were cut short."""
        files, listed = {log.file for log in logs}, {log.uid for log in logs}
        for file in sorted(self._positions.keys() - files):
            namespace, pod, uid = file.split("/")[1].split("_")
            if uid in poll.known and uid not in listed:
                continue
            position = self._positions.pop(file)
            if poll.has_new_scope:
                self._paused[file] = [position, self._now + _PAUSED_S]
            elif position is not None:
                self._problems[_LOST][f"{namespace}/{pod}"] = None

    def _move_on(self, log: PodLog, page: _Page) -> bool:
        """Takes a page's position, and returns whether the log has more for this poll."""
        if page.problem:
            self._problems[page.problem][f"{log.namespace}/{log.pod}"] = None
        if page.position is None:
            return False
        is_over = (log.has_ended and page.is_last) or page.problem == _UNBROKEN
        self._positions[log.file] = None if is_over else list(page.position)
        return not page.is_last and (log.has_ended or page.position.last_ns < self._now * 1e9)

    def _read(self, log: PodLog) -> _Page:
        if problem := self._silent_nodes.get(log.node) or self._forbidden.get(log.namespace):
            return _Page(problem=problem)
        position = LogPosition(*self._positions.get(log.file, ()))
        try:
            return self._read_page(log, position)
        except RequestError as error:
            if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                # The container, the pod or the node has gone. The next list will show which.
                return _Page(position=position, problem=_LOST) if log.has_ended else _Page()
            problem = f"The log of {{pods}} was not fetched: {error}"
            if error.status == HTTPStatus.FORBIDDEN:
                return _Page(problem=self._forbidden.setdefault(log.namespace, problem))
            return _Page(problem=self._silent_nodes.setdefault(log.node, problem))

    def _read_page(self, log: PodLog, position: LogPosition) -> _Page:
        limit = PAGE_BYTES
        while True:
            answer = self._ask(log, position, limit, previous=log.is_previous)
            is_last = len(answer) < limit
            found = advance(position, answer, is_whole=is_last and log.has_ended)
            if found.lines or is_last:
                break
            if (limit := limit * 4) > _LARGEST_PAGE_BYTES:
                return _Page(position=position, problem=_UNBROKEN)
        is_new_file = not (found.continues and position.taken)
        if is_new_file and (found.lines or log.has_ended) and not self._is_same(log, position):
            return _Page()
        return _Page(found.lines, found.position, is_last, _gap(log, found, answer))

    def _ask(self, log: PodLog, position: LogPosition, limit: int, *, previous: bool) -> bytes:
        since = datetime.fromtimestamp(position.since, UTC)
        query = {
            "container": log.container,
            "timestamps": "true",
            "previous": previous and "true",
            "sinceTime": position.since and f"{since:%Y-%m-%dT%H:%M:%SZ}",
            "limitBytes": limit,
        }
        path = f"{PODS.path(log.namespace)}/{log.pod}/log"
        return self._api.get(path, query, min(self._api.timeout_s, _KUBELET_TIMEOUT_S))

    def _is_same(self, log: PodLog, position: LogPosition) -> bool:
        """Returns whether the answer was this container's, and not that of one started since.

        A request names no uid and no restart. The kubelet knows of a restart before the API server.
        """
        named = {"fieldSelector": f"metadata.name={log.pod}"}
        current = self._api.document(PODS.path(log.namespace), named).get("items")
        served = {(now.file, now.is_previous) for pod in objects(current) for now in logs_of(pod)}
        if current and (log.file, log.is_previous) not in served:
            return False
        if log.is_previous or not position.taken or not current:
            return True
        try:
            earlier = self._ask(log, position, PAGE_BYTES, previous=True)
        except RequestError as error:
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
            return True
        return not advance(position, earlier, is_whole=False).continues


def logs_of(pod: Object) -> Iterator[PodLog]:
    """Yields the logs that the kubelet has of a pod's training containers: two of each at most."""
    metadata, wanted = pod["metadata"], _training_containers(pod)
    is_over = text_at(pod, "status", "phase") in pods.FINAL_PHASES
    for status in objects(dig(pod, "status", "containerStatuses")):
        if status.get("name") not in wanted:
            continue
        state, restarts = status.get("state") or {}, status.get("restartCount", 0)
        has_started = "running" in state or "terminated" in state
        # While a container waits to restart, its count is still that of the one that ended.
        lives = [(restarts, is_over or "terminated" in state, False)] if has_started else []
        if dig(status, "lastState", "terminated") and restarts >= has_started:
            lives.insert(0, (restarts - has_started, True, True))
        for restart, has_ended, is_previous in lives:
            yield PodLog(
                namespace=metadata["namespace"],
                pod=metadata["name"],
                uid=metadata["uid"],
                container=status["name"],
                restart=restart,
                node=text_at(pod, "spec", "nodeName") or "",
                has_ended=has_ended,
                is_previous=is_previous,
            )


def _training_containers(pod: Object) -> list[str | None]:
    """Returns the containers with accelerators, or else the one that `kubectl logs` would show."""
    containers = objects(dig(pod, "spec", "containers"))
    working = [entry["name"] for entry in containers if accelerators_of({"containers": [entry]})]
    named = text_at(pod, "metadata", "annotations", DEFAULT_CONTAINER)
    return working or [named or text_at(next(iter(containers), None), "name")]


def _gap(log: PodLog, found: Advance, answer: bytes) -> str | None:
    """Returns the warning for lines that are missing, if some may be."""
    if answer.startswith(b"unable to retrieve container logs"):  # which comes with status 200
        return _LOST if log.has_ended else None
    return _ROTATED if not found.continues and (found.lines or log.has_ended) else None


def _warning(problem: str, names: Mapping[str, None]) -> str:
    others = f" and {len(names) - _NAMED:,} more pods" if len(names) > _NAMED else ""
    return problem.replace("{pods}", ", ".join(list(names)[:_NAMED]) + others, 1)
