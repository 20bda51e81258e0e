"""Serves the read-only JSON API: checks a request, and answers it in a thread."""

import logging
import threading
import time
from collections.abc import Mapping
from concurrent.futures import wait
from typing import Any

from anyio import CapacityLimiter, to_thread
from starlette.requests import Request
from starlette.responses import Response

from trainledger.errors import InputError, NotFound
from trainledger.server.routes import ROUTES, ApiQuestion, BadParameter, Route, Unanswerable
from trainledger.views.common.encoding import to_json
from trainledger.workspace import Workspace
from trainledger.workspace.cache.keeper import Snapshot
from trainledger.workspace.store import cluster_settings

PREFIX = "/api/"
PATIENCE_S, LONGEST_WAIT_S = 1.0, 30.0
"""How long a request waits for a booking: if there are older books to serve, and if not."""
_BEHIND = "These figures are from before the latest change or upgrade, which is being booked."
_MOST_CACHED = 16


def _response(status: int, content: str, **headers: str) -> Response:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response(f"{content}\n", status, named, "application/json")


def _error(status: int, text: str, parameter: str | None = None, **headers: str) -> Response:
    return _response(status, to_json({"error": text, "parameter": parameter}), **headers)


class JsonApi:
    """Answers `ROUTES` from one workspace."""

    def __init__(self, workspace: Workspace, base: str) -> None:
        self._workspace, self._base = workspace, base
        self._threads = CapacityLimiter(4)
        """Its own, so that a busy script never holds up those who read reviews."""
        self._cache: dict[tuple[object, ...], dict[str, Any]] = {}
        self._caching = threading.Lock()

    async def answer(self, request: Request, path: str, known: bool) -> Response:
        """Returns a document, or an error as JSON. `path` is without the server's base."""
        if not known:
            text = "Sign in first: add -H 'Authorization: Bearer TOKEN' with the viewer token."
            return _error(401, text, WWW_Authenticate="Bearer")
        if request.method not in ("GET", "HEAD"):
            return _error(405, "The API is read-only. Use GET.", Allow="GET, HEAD")
        name, _, key = path[len(PREFIX) :].removesuffix("/").partition("/")
        if not (name or key):
            return _response(200, to_json(self._index()))
        route = next((r for r in ROUTES if r.name == name and bool(r.key) == bool(key)), None)
        if route is None:
            return _error(404, f"There is no such route. {self._base}{PREFIX} lists them.")
        try:
            given = route.parse(request.query_params.multi_items(), key)
            content = await to_thread.run_sync(self._json, route, given, limiter=self._threads)
        except BadParameter as error:
            return _error(400, str(error), error.parameter)
        except NotFound as error:
            return _error(404, error.message)
        except Unanswerable as error:
            return _error(422, str(error))
        except InputError as error:  # The workspace is damaged, or is still being booked.
            return _error(503, error.message, Retry_After="5")
        except Exception:
            logging.getLogger(__name__).exception("%s failed", route.path)
            return _error(500, "This is a bug. The server's output has the details.")
        return _response(200, content)

    def _index(self) -> dict[str, Any]:
        return {
            "routes": [
                {
                    "path": f"{self._base}{PREFIX}{route.path}",
                    "description": route.answer.__doc__,
                    "parameters": list(route.parameters),
                }
                for route in ROUTES
            ]
        }

    def _json(self, route: Route, given: Mapping[str, Any]) -> str:
        workspace = self._workspace
        if not route.needs_books:
            return to_json(route.answer(ApiQuestion(workspace, None, given)))
        books, is_current = self._books()
        settings = cluster_settings.text(workspace.layout)
        key = (books.version, settings, route.path, *sorted(given.items()))
        if not route.is_cached or (document := self._cache.get(key)) is None:
            document = route.answer(ApiQuestion(workspace, books, given))
            with self._caching:
                kept = [item for item in self._cache.items() if item[0][:2] == key[:2]]
                self._cache = dict([*kept, (key, document)][-_MOST_CACHED:])
        behind = {} if is_current else {"warnings": [_BEHIND, *document.get("warnings", ())]}
        return to_json(document | behind)

    def _books(self) -> tuple[Snapshot, bool]:
        """Returns the current books or, while a long booking runs, the last ones; and which."""
        keeper, version = self._workspace.keeper, self._workspace.version()
        if (latest := keeper.latest) and latest.version == version:
            return latest, True
        asked = time.monotonic()
        while True:
            running = keeper.start()
            wait([running.result], max(0.1, running.began + PATIENCE_S - time.monotonic()))
            if running.result.done():
                books = running.result.result()
                if running.began >= asked or books.version == version:
                    return books, True
            elif (last := keeper.last_good()) and last.analysis.sources:
                return last, False
            elif time.monotonic() > asked + LONGEST_WAIT_S:
                raise InputError("The workspace's runs are being booked. Ask again in a moment.")
