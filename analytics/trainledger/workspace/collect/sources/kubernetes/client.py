"""Sends GET requests to the API server.

The makers' client reads the kubeconfig and supplies credentials and connections. Answers are read
as plain JSON, since building its typed objects costs many times more.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec

from trainledger import extras
from trainledger.errors import InputError
from trainledger.readers.kubernetes.findings import Object, text_at

IN_CLUSTER = "KUBERNETES_SERVICE_HOST"
CONNECTIONS = 8
PAGE_ITEMS = 500
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_LIST_TRIES = 3
_REMEDIES: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "Check the source's selector and namespaces.",
    HTTPStatus.UNAUTHORIZED: "Sign in again, so that `kubectl get pods` works for this user.",
    HTTPStatus.FORBIDDEN: "Grant the role in examples/kubernetes-collector-role.yaml.",
}


class RequestError(InputError):
    """The server gave an error, or with a `status` of None no answer."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        self.reason, self.status = reason.rstrip(". "), status
        remedy = _REMEDIES.get(status or 0, "The next fetch tries again.")
        super().__init__(f"{self.reason}. {remedy}")


class ApiServer:
    """One cluster's API server. Threads may share it."""

    def __init__(self, client: Any, context: str | None, namespace: str, timeout_s: float) -> None:
        self.context, self.timeout_s = context, timeout_s
        self.namespace = namespace
        """The one that kubectl would use."""
        self._settings, self._pool = client.configuration, client.rest_client.pool_manager

    def get(self, path: str, query: Mapping[str, Any], timeout_s: float | None = None) -> bytes:
        """Returns the body of an answer. A busy server is asked again when it says to."""
        import urllib3

        credentials = self._settings.auth_settings().values()
        headers = {entry["key"]: entry["value"] for entry in credentials if entry["value"]}
        retries = urllib3.Retry(
            connect=0, read=0, other=0, status=3, total=3, redirect=False, raise_on_status=False
        )
        try:
            answer = self._pool.request(
                "GET",
                self._settings.host.rstrip("/") + path,
                fields={key: value for key, value in query.items() if value},
                headers=headers | {"Accept-Encoding": "gzip", "User-Agent": "trainledger"},
                timeout=timeout_s or self.timeout_s,
                retries=retries,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            detail = str(cause.__cause__ or cause)
            raise RequestError(f"{self._settings.host} gave no answer: {detail}") from None
        if answer.status != HTTPStatus.OK:
            try:
                message = text_at(msgspec.json.decode(answer.data), "message")
            except msgspec.DecodeError:
                message = None
            reason = f"the API server answered {answer.status}: {message or answer.reason}"
            raise RequestError(reason[:400], answer.status)
        return bytes(answer.data)

    def document(self, path: str, query: Mapping[str, Any]) -> Object:
        """Returns an answer that is one JSON object."""
        return self._decode(self.get(path, query))

    def list_all(
        self, path: str, query: Mapping[str, Any], keep: Callable[[Object], Object | None]
    ) -> tuple[list[Object], str]:
        """Returns what `keep` makes of each object, and the list's resource version.

        A list whose continue token expires begins again: only a consistent one shows what is gone.
        """
        items: list[Object] = []
        token, tries = None, 1
        while True:
            try:
                page = self.document(path, {**query, "limit": PAGE_ITEMS, "continue": token})
            except RequestError as error:
                if error.status != HTTPStatus.GONE or tries == _LIST_TRIES:
                    raise
                items, token, tries = [], None, tries + 1
                continue
            if "items" not in page:
                raise self._not_kubernetes()
            items += filter(None, map(keep, page["items"] or ()))
            if not (token := text_at(page, "metadata", "continue")):
                return items, text_at(page, "metadata", "resourceVersion") or ""

    def changes(
        self, path: str, query: Mapping[str, Any], after: str, until: str
    ) -> Iterator[Object]:
        """Yields the object as it was after each change between two resource versions.

        The server remembers changes for a few minutes. If it has forgotten them, none are yielded.
        """
        if not (after.isdigit() and until.isdigit()):
            return
        while int(after) < int(until):
            watch = {**query, "watch": 1, "resourceVersion": after, "timeoutSeconds": 1}
            lines = self.get(path, watch, self.timeout_s + 1).split(b"\n")[:-1]
            for event in map(self._decode, lines):
                after = text_at(event, "object", "metadata", "resourceVersion") or ""
                if event.get("type") == "ERROR" or not after.isdigit() or int(after) > int(until):
                    return
                yield event["object"]
            if len(lines) < PAGE_ITEMS:  # A second is ample for so few, so there are no more.
                return

    def _decode(self, content: bytes) -> Object:
        try:
            return msgspec.json.decode(content, type=dict)
        except msgspec.DecodeError:
            raise self._not_kubernetes() from None

    def _not_kubernetes(self) -> RequestError:
        return RequestError(f"{self._settings.host} did not answer as a Kubernetes API server does")


def config_paths(kubeconfig: str | None) -> list[str]:
    """Returns the kubeconfig files that kubectl would read."""
    named = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    return [str(Path(path).expanduser()) for path in named.split(os.pathsep) if path]


@contextmanager
def connect(kubeconfig: str | None, context: str | None, timeout_s: float) -> Iterator[ApiServer]:
    """Opens the cluster of a kubeconfig's context, or without one the cluster that this runs in."""
    with extras.needed("kubernetes", "the Kubernetes client is not installed."):
        from kubernetes import client, config

    settings, paths = client.Configuration(), config_paths(kubeconfig)
    settings.connection_pool_maxsize = CONNECTIONS
    if any(Path(path).exists() for path in paths):
        context, namespace = _load_kubeconfig(os.pathsep.join(paths), context, settings)
    elif IN_CLUSTER in os.environ and not (kubeconfig or context):
        try:
            config.load_incluster_config(settings)
            namespace = _OWN_NAMESPACE.read_text().strip()
        except (config.ConfigException, OSError) as error:
            raise InputError(f"{error} Give this pod a service account's token.") from None
    else:
        raise InputError(f"there is no kubeconfig at {' or '.join(paths)}. Set kubeconfig.")
    connection = client.ApiClient(settings)
    try:
        yield ApiServer(connection, context, namespace, timeout_s)
    finally:
        connection.rest_client.pool_manager.clear()


def _load_kubeconfig(paths: str, context: str | None, settings: Any) -> tuple[str, str]:
    """Fills in `settings`, and returns the names of the context and of its namespace."""
    from kubernetes import config

    try:
        merged = config.kube_config.KubeConfigMerger(paths).config
        loader = config.kube_config.KubeConfigLoader(merged, context, config_base_path=None)
        loader.load_and_set(settings)
    except (config.ConfigException, OSError) as error:
        raise InputError(
            f"{paths}: {str(error).rstrip('.')}. Check the source's kubeconfig and context."
        ) from None
    except Exception:  # A parser's message would quote the file, which holds credentials.
        raise InputError(f"{paths} is not a kubeconfig. Check it: kubectl config view") from None
    chosen = loader.current_context
    return chosen["name"], text_at(chosen, "context", "namespace") or "default"
