"""Checks every request and websocket before it reaches a page or a route."""

import json
from collections.abc import Callable, Mapping
from dataclasses import astuple

import anyio
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trainledger.server import api, autosave, links, metrics, uploads
from trainledger.server.access import Access, Viewer, is_loopback
from trainledger.server.notices import relative_url
from trainledger.server.sessions import EndedSessions
from trainledger.server.signing_in import CALLBACK, SIGN_OUT, SignIn
from trainledger.workspace import Workspace

_VIEWER = "x-trainledger-viewer"
_HANG_UP = {"type": "websocket.close", "code": 1008}
_POLL_S = 1.0
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "frame-ancestors 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def viewer_of(headers: Mapping[str, str]) -> Viewer | None:
    """Returns whom the gate let in, or None on a server without sign-in."""
    return Viewer(*json.loads(headers[_VIEWER])) if _VIEWER in headers else None


class Gate:
    """ASGI middleware that checks access, and itself serves review links, uploads and sign-in."""

    def __init__(
        self, app: ASGIApp, access: Access, workspace: Workspace, close_pages: Callable[[str], None]
    ) -> None:
        self.app, self.access, self.workspace = app, access, workspace
        self.metrics = metrics.Metrics(workspace)
        self.api = api.JsonApi(workspace, access.base)
        self.sign_in = (
            SignIn(access, access.keys, workspace.layout, close_pages) if access.keys else None
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        connection = HTTPConnection(scope)
        refusal = self._check_host_and_origin(connection)
        viewer = self.sign_in.viewer(connection) if self.sign_in and not refusal else None
        if scope["type"] == "websocket":
            if refusal or (self.sign_in and viewer is None):
                return await send(_HANG_UP)
            if self.sign_in and viewer and viewer.session:
                receive = _receive_until_signed_out(
                    viewer.session, self.sign_in.ended, receive, send
                )
            return await self.app(self._dashboard_scope(scope, viewer), receive, send)

        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                # Back would show a page or a download from the cache without asking the gate.
                if headers.get("cache-control", "no-cache") == "no-cache":
                    headers["cache-control"] = "no-store"
            await send(message)

        answer = refusal or await self._route(Request(scope, receive), viewer)
        return await (answer or self.app)(self._dashboard_scope(scope, viewer), receive, guarded)

    def _check_host_and_origin(self, connection: HTTPConnection) -> Response | None:
        """Returns a refusal for a foreign host name or origin, or None if the request may go on."""
        host, origin = connection.headers.get("host", ""), connection.headers.get("origin")
        if not self.access.answers_to(host):
            text = "This server does not answer to that name. Start it with --public-url.\n"
            return PlainTextResponse(text, 400)
        if origin not in (None, f"http://{host}", f"https://{host}", self.access.origin):
            return PlainTextResponse("Another site cannot call this server.\n", 403)
        address, _ = connection.scope.get("server") or ("", 0)
        if self.sign_in is None and not is_loopback(address):
            return PlainTextResponse(
                "Without sign-in, this server answers on loopback only.\n", 403
            )
        return None

    async def _route(self, request: Request, viewer: Viewer | None) -> Response | None:
        """Returns the gate's own response, or None to let the request reach the dashboard."""
        path, sign_in = request.scope["path"].removeprefix(self.access.base), self.sign_in
        known = sign_in is None or viewer is not None
        if path.startswith((links.PREFIX, links.TEAM_PREFIX)):
            return await self._serve_review(request, path, known)
        if path == metrics.PATH:
            return await self.metrics.answer(request, known)
        if path.startswith(autosave.PREFIX):
            return await autosave.answer(request, self.workspace, path, known, viewer)
        if f"{path}/".startswith(api.PREFIX):
            return await self.api.answer(request, path, known)
        if f"{path}/".startswith(uploads.PREFIX):
            if not known or (viewer and not viewer.can_edit):
                return uploads.refused(known)
            return await uploads.answer(request, self.workspace, path)
        if sign_in is None:
            return None
        if path == "/sign-in" and request.method == "POST":
            return await sign_in.begin(request)
        if path == SIGN_OUT:
            return await sign_in.end(request)
        if path == CALLBACK:
            return await sign_in.callback(request)
        return sign_in.redeem_url_token(request) or (None if known else sign_in.challenge(request))

    async def _serve_review(self, request: Request, path: str, known: bool) -> Response:
        prefix = links.PREFIX if path.startswith(links.PREFIX) else links.TEAM_PREFIX
        name = path.removeprefix(prefix)
        if name.endswith("/"):  # Served there, the page would have its downloads in another folder.
            tidy = self.access.base + prefix + name.rstrip("/")
            return RedirectResponse(relative_url(request, path=tidy), 308)
        if found := await links.answer(request, self.workspace, name, known):
            return found
        if self.sign_in is None:
            return links.not_found()
        if self.sign_in.proxy and prefix == links.PREFIX:
            return RedirectResponse(
                relative_url(request, path=self.access.base + links.TEAM_PREFIX + name), 303
            )
        return self.sign_in.challenge(request)

    def _dashboard_scope(self, scope: Scope, viewer: Viewer | None) -> Scope:
        """Rewrites the request for the dashboard, with a viewer header that no client can set."""
        headers = MutableHeaders(raw=list(scope["headers"]))
        del headers[_VIEWER]
        if viewer:
            headers[_VIEWER] = json.dumps(astuple(viewer))
        if scope["type"] == "http" and self.access.origin == f"https://{headers.get('host')}":
            scope = {**scope, "scheme": "https"}  # Else its redirects would lead to plain http.
        if origin := headers.get("origin"):
            # A proxy may have changed Host, and Streamlit meets an origin that differs from it by
            # asking an outside service for this machine's address.
            headers["host"] = origin.partition("://")[2]
        return {**scope, "headers": headers.raw}


def _receive_until_signed_out(
    session: str, ended: EndedSessions, receive: Receive, send: Send
) -> Receive:
    """Closes a websocket when its session ends, since it is checked only when it opens."""

    async def watched() -> Message:
        while True:
            message = None
            with anyio.move_on_after(_POLL_S):
                message = await receive()
            if message and message["type"] == "websocket.disconnect":
                return message
            if session in ended:
                await send(_HANG_UP)
                return {**_HANG_UP, "type": "websocket.disconnect"}
            if message:
                return message

    return watched
