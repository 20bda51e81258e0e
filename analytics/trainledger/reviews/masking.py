"""A document with its secrets, and if asked its user and server names, taken out."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from trainledger import hosts
from trainledger.books import Analysis
from trainledger.reviews.secrets import without_secrets

_STRUCTURE = {"id", "sha256", "d", "dash", "colour", "account", "category", "status", "confidence"}
_STRUCTURE |= {"made", "time", "start", "end", "drafted", "trust"}
"""Keys whose values are ours, and hold nobody's words."""
_ZEROED = str.maketrans("123456789", "0" * 9)
_EDGES = r"(?<![^\W_])(?:{})(?![^\W_])"
_HOST_LIST = re.compile(r"(?<![\w-])[\w-]+(?:\[[\d,-]+\][\w-]*)+")
_ADDRESS = re.compile(
    r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)|\b(?:[\da-f]{1,4}::?){4,7}[\da-f]{1,4}\b(?![.:])"
)
_MAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_HOME = re.compile(r"(?:/(?:home\w*|users?|u)/|\buser(?:name|id)?=)([\w.-]+)", re.I)


@dataclass(frozen=True)
class Masks:
    users: bool = False
    servers: bool = False


@dataclass(frozen=True)
class Names:
    """In lower case. A server's digits are zeroed, so that `gpu003` also stands for `gpu017`."""

    users: frozenset[str] = frozenset()
    servers: frozenset[str] = frozenset()

    @classmethod
    def of(cls, analysis: Analysis) -> "Names":
        servers = {*analysis.faults["node"].unique(), *analysis.servers["node"].unique()}
        servers.update(source.options.host for source in analysis.sources)
        users = set(analysis.jobs["user"].unique())
        for run in analysis.runs:
            users.update(correction.author for correction in run.corrections)
            for attempt in run.attempts:
                servers.update(attempt.nodes, attempt.hosts.values())
            for incident in run.incidents:
                servers.update((incident.node, *incident.suspects))
                users.update(correction.author for correction in incident.corrections)
                servers.update(correction.node for correction in incident.corrections)
        shapes = (_shape(hosts.canonical(name)) for name in servers if name)
        return cls(
            frozenset(name.lower() for name in users if name), frozenset(filter(None, shapes))
        )

    def __or__(self, other: "Names") -> "Names":
        return Names(self.users | other.users, self.servers | other.servers)

    def within(self, document: Any) -> "Names":
        """Those that `document` mentions, and the users whose home folders it names."""
        text = "\n".join(set(_strings(document))).lower()
        listed = [hosts.named_in(found)[:1] for found in _HOST_LIST.findall(text)]
        text += "\n".join(["", *(name for first in listed for name in first)])
        zeroed = text.translate(_ZEROED)
        return Names(
            frozenset({name for name in self.users if name in text} | set(_HOME.findall(text))),
            frozenset(name for name in self.servers if name.translate(_ZEROED) in zeroed),
        )


def _shape(name: str) -> str:
    return name.translate(_ZEROED) if re.search("[a-z]", name) else name


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key not in _STRUCTURE])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {k: item if k in _STRUCTURE else _mapped(item, change) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def masked(document: dict[str, Any], names: Names, masks: Masks) -> dict[str, Any]:
    """One name gets one alias throughout, so that a repeat offender still shows as one."""
    names = names.within(document) if masks.users or masks.servers else names
    changes: list[Callable[[str], str]] = [without_secrets]
    if masks.users:
        changes.append(_user_mask(names.users))
    if masks.servers:
        changes.append(_server_mask(names.servers))

    @cache
    def change(text: str) -> str:
        for one in changes:
            text = one(text)
        return text

    return dict(_mapped(document, change))


def _aliases(kind: str) -> Callable[[str], str]:
    numbers: dict[str, int] = {}
    return lambda name: f"{kind}-{numbers.setdefault(name.lower(), len(numbers) + 1)}"


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"


def _numbers(names: frozenset[str], after: Iterable[str]) -> str:
    """A name that is a bare number counts only alone or after certain words: figures stay true."""
    numbers = _any_of(name for name in names if name.isdigit())
    before = "|".join(f"(?<={word})" for word in after)
    return rf"\A(?:{numbers})\Z|(?:{before})(?:{numbers})(?![.,]?\w)"


def _user_mask(users: frozenset[str]) -> Callable[[str], str]:
    alias = _aliases("user")
    words = _EDGES.format(_any_of(name for name in users if not name.isdigit()))
    pattern = re.compile(f"{_MAIL.pattern}|{words}|{_numbers(users, ['user=', 'home/'])}", re.I)
    return lambda text: pattern.sub(lambda match: alias(match[0]), text)


def _server_mask(servers: frozenset[str]) -> Callable[[str], str]:
    alias, address = _aliases("server"), _aliases("address")
    shapes = _any_of(name for name in servers if re.search("[^0-9.]", name)).replace("0", r"\d")
    one = re.compile(shapes, re.I)
    named = rf"(?P<name>{_EDGES.format(shapes)})(?:(?:\.[a-z][\w-]*){{2,}})?"
    numbered = _numbers(servers, ["on ", "server ", "node ", "drain "])
    pattern = re.compile(f"(?P<list>{_HOST_LIST.pattern})|{named}|{numbered}", re.I)

    def replace(match: re.Match[str]) -> str:
        if not match["list"]:
            return alias(match["name"] or match[0])
        members = hosts.named_in(match[0])
        if not members or not one.fullmatch(members[0]):  # Such as a daemon and its process id.
            return one.sub(lambda inner: alias(inner[0]), match[0])
        return ",".join(map(alias, members)) if len(members) <= 4 else f"[{len(members)} servers]"

    return lambda text: _ADDRESS.sub(lambda ip: address(ip[0]), pattern.sub(replace, text))
