"""Where the server listens, who may come in, and as what."""

import fnmatch
import ipaddress
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from trainledger import config
from trainledger.errors import InputError
from trainledger.server.keys import SHORTEST_SECRET, Keys
from trainledger.server.keys import load as load_keys
from trainledger.workspace.store import address
from trainledger.workspace.store.layout import WorkspaceFolders

SIGN_IN, PUBLIC_URL = "TRAINLEDGER_SIGN_IN", address.PUBLIC_URL
EVERYWHERE = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Viewer:
    """A person who has been let in, and their role."""

    name: str
    can_edit: bool
    session: str = field(default="", repr=False)
    """Names one sign-in in one browser. Empty for a bearer token, or behind a trusted proxy."""


@dataclass(frozen=True, kw_only=True)
class Oidc:
    """The `[oidc]` table of a sign-in file."""

    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    claim: str = "email"
    """The ID token's claim that `editors` and `viewers` are matched against."""
    prompt: str = "login"


@dataclass(frozen=True, kw_only=True)
class Proxy:
    """The `[proxy]` table of a sign-in file."""

    header: str
    """Holds the user's name."""
    secret: str = field(repr=False)
    """Proves that a request came through the proxy: on a shared host, anyone reaches loopback."""


@dataclass(frozen=True, kw_only=True)
class TeamSignIn:
    """A sign-in file: who has which role, and who vouches for their names."""

    editors: tuple[str, ...] = ()
    viewers: tuple[str, ...] = ()
    oidc: Oidc | None = None
    proxy: Proxy | None = None

    def viewer(self, name: str) -> Viewer | None:
        """Returns the role that matches a name, or None. Editors' patterns are tried first."""
        for patterns, can_edit in ((self.editors, True), (self.viewers, False)):
            if any(fnmatch.fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns):
                return Viewer(name, can_edit)
        return None


@dataclass(frozen=True, kw_only=True)
class Access:
    """The server's address and its kind of sign-in."""

    host: str = "127.0.0.1"
    base: str = ""
    """The path that all others start with: empty, or such as `/trainledger`."""
    public_url: str | None = None
    team: TeamSignIn | None = None
    keys: Keys | None = None
    """None where there is no sign-in."""

    @property
    def is_local(self) -> bool:
        """Whether only this machine reaches the server."""
        return self.public_url is None and is_loopback(self.host)

    @property
    def origin(self) -> str | None:
        return self.public_url and self.public_url.removesuffix(self.base)

    def answers_to(self, host_header: str) -> bool:
        """Returns whether a `Host` header names this server, which stops DNS rebinding."""
        match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", host_header.lower())
        if not match:
            return False
        name = (match[1] or match[2]).removesuffix(".")
        if is_loopback(name) or name == self.host.lower():
            return True
        if self.public_url:
            return name == urlsplit(self.public_url).hostname
        # On all interfaces its names are unknown. A foreign name has no cookie, so it gets nothing.
        return self.keys is not None and self.host in EVERYWHERE


def is_loopback(host: str) -> bool:
    """Returns whether a name or an address is reachable only from this machine."""
    try:
        parsed = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def from_environment(host: str, workspace: Path, base: str = "") -> Access:
    """Reads the server's settings from the environment, and writes nothing.

    Raises `InputError` if other people could reach the server without signing in. `base` is the
    path to serve under, unless there is a public address.
    """
    sign_in, public_url = os.environ.get(SIGN_IN) or "token", os.environ.get(PUBLIC_URL)
    public_url = address.checked(public_url) if public_url else None
    layout = WorkspaceFolders(workspace)
    layout.exists()
    base = urlsplit(public_url).path if public_url else f"/{base.strip('/')}".rstrip("/")
    access = Access(host=host, base=base, public_url=public_url)
    if sign_in != "none":
        team = None if sign_in == "token" else _team(Path(sign_in), public_url)
        return replace(access, team=team, keys=load_keys(layout))
    if not access.is_local:
        flag = "--public-url" if public_url else f"--host {host}"
        raise InputError(
            f"{flag} lets other people reach the logs, so it needs sign-in. Leave out `--sign-in "
            f"none` (or {SIGN_IN}=none) for a generated access token, or give `--sign-in "
            "FILE.toml` for OpenID Connect or a trusted proxy."
        )
    return access


def _team(path: Path, public_url: str | None) -> TeamSignIn:
    if not path.exists():
        raise InputError(
            f"--sign-in: {str(path)!r} is not `token`, `none` or a file. Name a TOML file."
        )
    team = config.load(TeamSignIn, path)
    if (team.oidc is None) == (team.proxy is None):
        raise InputError(f"{path}: give either an [oidc] or a [proxy] table.")
    if not team.editors and not team.viewers:
        raise InputError(f'{path}: nobody may come in. Add editors = ["you@example.com"].')
    if team.proxy and len(team.proxy.secret) < SHORTEST_SECRET:
        raise InputError(
            f"{path}: proxy.secret is under {SHORTEST_SECRET} characters long. "
            "Make one with `openssl rand -hex 32`."
        )
    if team.oidc and not public_url:
        raise InputError(
            f"{path}: OpenID Connect needs --public-url, to which the provider sends people back."
        )
    return team
