"""Queries Prometheus' HTTP API, and splits a query that is too large for it."""

import math
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx
import msgspec
import numpy as np

from trainledger.errors import InputError
from trainledger.readers.telemetry.results import is_incomplete
from trainledger.readers.telemetry.series import Series

MOST_POINTS = 11_000
"""Prometheus refuses a range query of more steps."""
_SHORTEST_S = 60
_PATIENCE = 0.9
"""The share of `timeout_s` that Prometheus gets, so that it gives up, and says so, before we do."""
_REMEDIES = {
    400: "Check selector.",
    401: "Check token_env, or username and password_env, and any tenant's header.",
    403: "These credentials may not query it. Give others.",
    404: "Give as url the part before /api/v1.",
    429: "It is asked again at the next poll.",
}


class _Result(msgspec.Struct):
    metric: dict[str, str]
    values: msgspec.Raw = msgspec.Raw(b"[]")


class _Data(msgspec.Struct):
    result: list[_Result] | None = None


class _Answer(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error_type: str = ""
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False
    """VictoriaMetrics says so here, where Prometheus and Thanos give `warnings`."""


class _TooLarge(InputError):
    """A query that may succeed over a shorter period."""


class PrometheusClient:
    """Runs queries. Each series is given the `name` that it was asked for by."""

    def __init__(self, http: httpx.Client, timeout_s: float) -> None:
        self._http, self._timeout_s = http, timeout_s

    def stepped(self, name: str, query: str, start: float, end: float, step: float) -> list[Series]:
        """Evaluates a query at every `step` from `start` to `end`."""
        steps = math.floor((end - start) / step + 1e-6) + 1
        if steps <= MOST_POINTS:
            try:
                return self._get(name, "query_range", query=query, start=start, end=end, step=step)
            except _TooLarge:
                if steps == 1:
                    raise
        middle = start + steps // 2 * step
        return [
            *self.stepped(name, query, start, middle - step, step),
            *self.stepped(name, query, middle, end, step),
        ]

    def raw(self, name: str, selector: str, start: float, end: float) -> list[Series]:
        """Returns every sample from `start` to `end`, each with the time of its scrape."""
        try:
            return self._get(
                name, "query", query=f"{selector}[{math.ceil(end - start)}s]", time=end
            )
        except _TooLarge:
            if end - start <= _SHORTEST_S:
                raise
        middle = (start + end) // 2
        return [*self.raw(name, selector, start, middle), *self.raw(name, selector, middle, end)]

    def _get(self, name: str, endpoint: str, **parameters: Any) -> list[Series]:
        parameters["timeout"] = f"{math.ceil(self._timeout_s * _PATIENCE * 1000)}ms"
        where = str(self._http.base_url).rstrip("/")
        try:
            response = self._http.get(f"api/v1/{endpoint}", params=parameters)
        except httpx.TimeoutException:
            raise InputError(
                f"{where} did not answer within {self._timeout_s:g} s. Check that it is up, or "
                "raise timeout_s."
            ) from None
        except httpx.HTTPError as error:
            remedy = "Check url, and that Prometheus is up."
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                remedy = "Add its authority to the system's certificates, or set SSL_CERT_FILE."
            raise InputError(f"{where} cannot be reached: {error}. {remedy}") from None
        return [
            Series(result.metric.get("__name__", name), result.metric, _points(result.values))
            for result in _results(response, where)
        ]


@contextmanager
def connect(
    url: str, headers: Mapping[str, str], login: tuple[str, str] | None, timeout_s: float
) -> Iterator[PrometheusClient]:
    """Yields a client that trusts the system's certificates and follows no redirect."""
    trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if url.lower().startswith("https"):  # Loading them takes longer than a small cluster's poll.
        trusted.load_default_certs()
    with httpx.Client(
        base_url=url,
        headers=headers,
        auth=login,
        timeout=timeout_s,
        verify=trusted,
    ) as http:
        yield PrometheusClient(http, timeout_s)


def _points(values: msgspec.Raw) -> np.ndarray:
    return np.fromstring(bytes(values).translate(None, b'[]"'), sep=",").reshape(-1, 2)


def _results(response: httpx.Response, where: str) -> list[_Result]:
    """Returns the results of a whole answer. Raises `InputError` for any other."""
    code = response.status_code
    try:
        answer = msgspec.json.decode(response.content, type=_Answer)
    except (msgspec.DecodeError, UnicodeDecodeError):
        answer = None
    if answer and answer.status == "success" and response.is_success:
        missing = [*filter(is_incomplete, answer.warnings or ()), *["partial"] * answer.is_partial]
        if missing:  # A gauge whose earlier samples are missing would look like a new Xid.
            raise InputError(
                f"{where} gave only a part of its samples: {missing[0][:300]}. They are asked for "
                "again at the next poll. Check its stores and remote reads."
            )
        return (answer.data and answer.data.result) or []
    if response.is_redirect:
        target = response.headers.get("location", "").partition("?")[0]
        raise InputError(
            f"{where} redirects to {target[:200]}. Give the API's own address as url, and "
            "credentials if that is a sign-in page."
        )
    if response.is_success and not answer:
        raise InputError(f"{where} did not answer as Prometheus does. {_REMEDIES[404]}")
    said = answer.error if answer else "" if "<" in response.text[:20] else response.text
    said = " ".join(said.split())[:300].rstrip(".") or response.reason_phrase
    message = f"{where} answered {code}: {said}."
    if code in (413, 422, 504) or (answer and answer.error_type == "timeout"):
        raise _TooLarge(f"{message} Narrow selector, or raise the server's query limits.")
    raise InputError(f"{message} {_REMEDIES.get(code, 'Check that Prometheus is up and ready.')}")
