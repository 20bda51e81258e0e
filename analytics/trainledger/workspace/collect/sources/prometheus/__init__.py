"""The `[[prometheus]]` source: what DCGM exporter's series show of each GPU."""

import base64
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from trainledger.config import FieldError, Range
from trainledger.errors import InputError
from trainledger.units import HOUR, MINUTE
from trainledger.workspace.collect.base import Batch, CollectorSource, Cursor

_URL = re.compile(r"(?i)https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?(?:/[\w.~%:/-]*)?", re.A)
_LABEL = r"[A-Za-z_][A-Za-z0-9_]*"
_MATCHER = rf"""\s*{_LABEL}\s*(?:=~|!~|!=|=)\s*(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)\s*"""
_SELECTOR = re.compile(rf"(?:{_MATCHER}(?:,{_MATCHER})*)?")
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[A-Za-z0-9_-]+"), re.compile(r"[!-~](?:[ -~]*[!-~])?")
_SECRET_HEADER = re.compile(r"(?i)authorization|cookie|token|secret|key|password")
_TEMPLATE = """\
# Xids, memory errors, throttling and temperatures, from a Prometheus that scrapes dcgm-exporter.
[[prometheus]]
url = "http://localhost:9090"
# selector = 'cluster="east"'           # If it holds several clusters' series.
# token_env = "PROMETHEUS_TOKEN"        # The variable that holds a bearer token.
# headers = { X-Scope-OrgID = "ml" }    # A tenant of Mimir or Cortex.
"""


@dataclass(frozen=True, kw_only=True)
class Prometheus(CollectorSource):
    """A server with Prometheus' query API."""

    kind: ClassVar[str] = "prometheus"

    url: str
    """The address before `/api/v1`."""
    selector: str = ""
    """Label matchers that every series must meet, such as `cluster="east"`."""
    server_label: str | None = None
    """The label that holds a server's name as the scheduler has it, if not one of the usual."""
    token_env: str | None = None
    username: str | None = None
    password_env: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    headers_env: Mapping[str, str] = field(default_factory=dict)
    """The variable that holds each secret header's value."""
    late_s: Annotated[float, Range(at_least=0, at_most=HOUR)] = 5 * MINUTE
    """How much later than others a server's samples may arrive."""

    def __post_init__(self) -> None:
        self._check_url()
        if not _SELECTOR.fullmatch(self._matchers):
            raise FieldError(
                "selector", "this is no list of label matchers. Write it like 'cluster=\"east\"'."
            )
        if self.server_label is not None and not re.fullmatch(_LABEL, self.server_label):
            raise FieldError("server_label", "this is no label's name. Write it like node.")
        if (self.username is None) != (self.password_env is None):
            raise FieldError("username", "give it together with password_env.")
        if self.token_env and self.username:
            raise FieldError("token_env", "give either this, or username and password_env.")
        self._check_headers()

    def _check_url(self) -> None:
        if "@" in self.url:
            raise FieldError(
                "url", "it holds a user name or a password. Give username and password_env instead."
            )
        if not _URL.fullmatch(self.url) or "/api/v1/query" in self.url:
            raise FieldError(
                "url", "give the address before /api/v1, such as http://prometheus:9090."
            )

    def _check_headers(self) -> None:
        for name in (*self.headers, *self.headers_env):
            if not _HEADER_NAME.fullmatch(name):
                raise FieldError("headers", "a header's name has only letters, digits and dashes.")
        for name, value in self.headers.items():
            if _SECRET_HEADER.search(name):
                raise FieldError(
                    f"headers.{name}",
                    "this would keep a secret in the file. Name its variable in token_env or "
                    "headers_env.",
                )
            if not _HEADER_VALUE.fullmatch(value):
                raise FieldError(f"headers.{name}", "give one line of ASCII text.")

    @property
    def _matchers(self) -> str:
        return self.selector.strip().removeprefix("{").removesuffix("}").strip().removesuffix(",")

    def fetch(self, cursor: Cursor, now: float) -> Iterator[Batch]:
        from trainledger.workspace.collect.sources.prometheus.client import connect
        from trainledger.workspace.collect.sources.prometheus.queries import Queries
        from trainledger.workspace.collect.sources.prometheus.scan import SeriesScan

        headers = {**self.headers}
        for name, variable in self.headers_env.items():
            headers[name] = _header_secret(variable, f"headers_env.{name}")
        if self.token_env:
            headers["Authorization"] = f"Bearer {_header_secret(self.token_env, 'token_env')}"
        login = None
        if self.username and self.password_env:
            login = self.username, _secret(self.password_env, "password_env")
        with connect(self.url, headers, login, self.timeout_s) as client:
            ask = Queries(client, self._matchers, self.server_label)
            scan = SeriesScan(ask, cursor, self.server_label, self.late_s)
            yield from scan.batches(math.floor(now - self.history_s), math.ceil(now))

    def secrets(self) -> Sequence[str]:
        variables = (self.token_env, self.password_env, *self.headers_env.values())
        found = [os.environ.get(variable, "").strip() for variable in variables if variable]
        if password := os.environ.get(self.password_env or "", "").strip():
            found.append(base64.b64encode(os.fsencode(f"{self.username}:{password}")).decode())
        return [secret for secret in found if secret]

    @classmethod
    def template(cls) -> tuple[str, bool]:
        return _TEMPLATE, shutil.which("prometheus") is not None


def _secret(variable: str, setting: str) -> str:
    if secret := os.environ.get(variable, "").strip():
        return secret
    # Somebody may have put the secret itself where the variable's name goes.
    named = variable if re.fullmatch(r"[A-Z][A-Z_0-9]{0,40}", variable) else "that it names"
    raise InputError(f"{setting}: the environment variable {named} is not set. Set it.")


def _header_secret(variable: str, setting: str) -> str:
    if not _HEADER_VALUE.fullmatch(secret := _secret(variable, setting)):
        raise InputError(f"{setting}: its variable is not one line of ASCII text. Set it again.")
    return secret


SOURCE = Prometheus
