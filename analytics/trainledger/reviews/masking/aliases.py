"""Puts aliases in place of names, in each kind of text that a review holds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trainledger import hosts
from trainledger.reviews.excerpts import CUT
from trainledger.reviews.masking import positions
from trainledger.reviews.masking.names import SensitiveNames
from trainledger.reviews.masking.positions import NameSpan, could_be_name
from trainledger.reviews.masking.vocabulary import extension, is_plain, is_plain_name, is_word

UNKNOWN_NAME = "[name]"
_MOST_LISTED = 4
_EDGES = r"(?<![^\W_])(?:{})(?![^\W_])"
_DOMAIN = r"(?:\.[a-z][a-z\d-]*(?!\w))*"
_NUMBERED_MACHINE = re.compile(
    r"(?:node|[cg]pu|worker|host|server|compute|machine|pod|master|login|[ahv]100)[-_]\d+", re.I
)
_NAMES_NOBODY = ("localhost",)


@dataclass(frozen=True)
class Masks:
    """Which kinds of name a review hides. Teams go with users, and racks with servers."""

    users: bool = False
    servers: bool = False

    def either(self, *others: "Masks") -> "Masks":
        """Returns the masks that hide whatever any of these hides."""
        every = (self, *others)
        return Masks(any(masks.users for masks in every), any(masks.servers for masks in every))


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=lambda name: (-len(name), name)))) or "(?!)"


def whole_name_pattern(names: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern for `names` where they are not part of a longer name or a path."""
    return re.compile(rf"(?<![\w/@.-])(?:{_any_of(names)})(?![\w/@-]|\.\w)", re.I)


def _words(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile(_EDGES.format(_any_of(names)), re.I)


class Pseudonyms:
    """Gives each name one alias throughout, so that a repeat offender is still recognisable.

    A folder, or a name of unknown kind, may be a user's or a server's, so either mask hides it.
    """

    def __init__(self, names: SensitiveNames, masks: Masks, run: str) -> None:
        self._masks, self._run = masks, run.lower()
        self._shown: dict[str, str] = {}
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        shapes = _any_of(name for name in names.servers if _is_distinctive(name)).replace(
            "0", r"\d"
        )
        self._shape = re.compile(shapes, re.I)
        self._servers = re.compile(f"({_EDGES.format(shapes)})({_DOMAIN})", re.I)
        # A server that is a bare number counts only alone or after certain words: figures stay.
        number = rf"(?:{_any_of(name for name in names.servers if name.isdigit())})(?![.,]?\w)"
        self._numbered = re.compile(
            rf"\A({number})\Z|\b(?:on|server|node|drain|blamed:) ({number}(?:, ?{number})*)", re.I
        )
        self._labels = whole_name_pattern(names.labels)
        self._clusters = _words(filter(could_be_name, names.clusters))
        self._users = _words(filter(could_be_name, names.users))
        teams = names.teams if masks.users else frozenset()
        # A team may be called `storage`. That word is a team only in a name, or as a value.
        distinct, every = _any_of(filter(could_be_name, teams)), _any_of(teams)
        self._teams = re.compile(
            rf"{_EDGES.format(distinct)}|\A(?:{every})\Z|(?<=team: ){_EDGES.format(every)}", re.I
        )
        self._teams_in_labels = _words(teams)
        self._likely_users = _words(names.likely_users if masks.users else ())
        self._likely_servers = _words(names.likely_servers if masks.servers else ())

    def user(self, name: str) -> str:
        return self._alias("user", name) if self._masks.users and name.strip() else name

    def team(self, name: str) -> str:
        return self._alias("team", name) if self._masks.users else name

    def rack(self, name: str) -> str:
        return self._alias("rack", name) if self._masks.servers else name

    def server(self, name: str) -> str:
        """Masks a server's name, an address or a host list."""
        if not self._masks.servers or name in _NAMES_NOBODY:
            return name
        members = hosts.named_in(name) or (name,)
        if len(members) > _MOST_LISTED:
            return f"[{len(members)} servers]"
        return ",".join(
            self._alias(
                "address" if hosts.is_address(member) else "server", hosts.canonical(member)
            )
            for member in members
        )

    def cluster(self, name: str) -> str:
        return self._alias("cluster", name) if self._masks.servers else name

    def path(self, path: str) -> str:
        """Replaces a path's folders with one alias, and its file's name unless that is plain."""
        name = re.split(r"[/\\]", path)[-1]
        folder, ending = path.removesuffix(name), extension(name)
        if name.startswith(".") and extension(f"a{name}") == name:  # Such as `.metadata`.
            ending = name
        if folder and not (ending or folder.endswith("/bin/")):
            return self._alias("folder", path)
        stem = self._plain_words(name.removesuffix(ending))
        if CUT in stem:
            stem = self._alias("file", name.removesuffix(ending))
        return (f"{self._alias('folder', folder)}/" if folder else "") + stem + ending

    def label(self, label: str) -> str:
        """Masks a name that somebody made up, such as a run's. Only plain words are kept."""
        kept = self._plain_words(label)
        is_taken = self._shown.setdefault(kept.lower(), label.lower()) != label.lower()
        if CUT in kept and (is_taken or not re.search(r"[^\W\d_]{3}", kept)):
            return self._alias("run" if label.lower() == self._run else "name", label)
        return kept

    def _plain_words(self, label: str) -> str:
        spans = [*positions.names_by_position(label, is_log=False), *self._known_or_likely(label)]
        spans += [NameSpan("team", *team.span()) for team in self._teams_in_labels.finditer(label)]
        parts, done = [], 0
        for found in _non_overlapping(spans):
            parts += [
                _cut_unknown_words(label[done : found.start]),
                self._replacement(label, found),
            ]
            done = found.end
        return "".join([*parts, _cut_unknown_words(label[done:])])

    def log_line(self, line: str) -> str:
        """Masks a quoted log line: its paths, known names, and whatever looks like a name."""
        spans = [
            *positions.paths(line, is_log=True),
            *positions.names_by_position(line, is_log=True),
        ]
        known = _non_overlapping(self._known_or_likely(line))
        # Masking the known `ana` in `ana-gpu7` is not enough: the rest identifies a server.
        rest = list(line)
        for _, start, end in known:
            rest[start:end] = " " * (end - start)
        spans += [NameSpan("label", *match.span()) for match in self._labels.finditer(line)]
        spans += [
            found
            for found in positions.names_by_shape(line)
            if not is_plain_name("".join(rest[found.start : found.end]))
        ]
        return self._substitute(line, [*spans, *known])

    def sentence(self, text: str) -> str:
        """Masks a sentence that Trainledger wrote, which may contain names from the logs."""
        spans = [
            *positions.paths(text, is_log=False),
            *positions.names_by_position(text, is_log=False),
        ]
        return self._substitute(text, [*spans, *self._known(text)])

    def teams_in(self, text: str) -> str:
        return self._teams.sub(lambda match: self.team(match[0]), text)

    def prose(self, text: str) -> str:
        """Masks an author's text. Only known names with a digit, such as `gpu003`, change."""
        known = self._known(text, bare_numbers=False)
        return self._substitute(text, [k for k in known if re.search(r"\d", text[k.start : k.end])])

    def _known_or_likely(self, text: str) -> Iterator[NameSpan]:
        yield from self._known(text)
        yield from (NameSpan("team", *match.span()) for match in self._teams.finditer(text))
        yield from (NameSpan("user", *match.span()) for match in self._likely_users.finditer(text))
        yield from (
            NameSpan("server", *match.span()) for match in self._likely_servers.finditer(text)
        )

    def _known(self, text: str, *, bare_numbers: bool = True) -> Iterator[NameSpan]:
        for match in re.finditer(positions.HOST_LIST, text):
            if (members := hosts.named_in(match[0])) and self._shape.fullmatch(members[0]):
                yield NameSpan("server", *match.span())
        for match in self._servers.finditer(text):
            domain = match[2].removesuffix(extension(f"a{match[2]}"))
            yield NameSpan("server", match.start(), match.end(1) + len(domain))
        for match in self._numbered.finditer(text) if bare_numbers else ():
            for number in re.compile(r"\d+").finditer(text, *match.span(match.lastindex or 0)):
                yield NameSpan("server", *number.span())
        yield from (NameSpan("user", *match.span()) for match in self._users.finditer(text))
        yield from (NameSpan("cluster", *match.span()) for match in self._clusters.finditer(text))

    def _substitute(self, text: str, spans: Iterable[NameSpan]) -> str:
        parts, done = [], 0
        for found in _non_overlapping(spans):
            parts += [text[done : found.start], self._replacement(text, found)]
            done = found.end
        return "".join([*parts, text[done:]])

    def _replacement(self, text: str, found: NameSpan) -> str:
        name = text[found.start : found.end]
        if found.kind == "path":
            is_url = re.search(r"://[^\s/]*\Z", text[: found.start]) is not None
            return "/" * is_url + self.path(name)
        if found.kind == "name":
            return UNKNOWN_NAME
        if found.kind == "label":
            return self.label(name)
        if not self._is_masked(found):  # A server may be called `ana-desktop`.
            return self._substitute(name, filter(self._is_masked, self._known_or_likely(name)))
        aliases = {"user": self.user, "team": self.team, "cluster": self.cluster}
        return aliases.get(found.kind, self.server)(name)

    def _is_masked(self, found: NameSpan) -> bool:
        return self._masks.users if found.kind in ("user", "team") else self._masks.servers

    def _alias(self, kind: str, name: str) -> str:
        numbers = self._numbers[kind]
        return f"{kind}-{numbers.setdefault(name.strip().lower(), len(numbers) + 1)}"


def _is_distinctive(shape: str) -> bool:
    """Excludes plain words such as `master`, and addresses and numbers, which have other rules."""
    return re.search("[^0-9.]", shape) is not None and not is_word(shape)


def _non_overlapping(spans: Iterable[NameSpan]) -> list[NameSpan]:
    """Sorts spans by position. Of two that overlap, the one that was listed first stays."""
    kept: list[NameSpan] = []
    for found in spans:
        if all(found.end <= other.start or other.end <= found.start for other in kept):
            kept.append(found)
    return sorted(kept, key=lambda found: found.start)


def _cut_unknown_words(label: str) -> str:
    label = _NUMBERED_MACHINE.sub(CUT, label)
    label = re.sub(r"[^\W_]+", lambda word: word[0] if is_plain(word[0]) else CUT, label)
    return re.sub(rf"{CUT}(?:[\W_]*{CUT})*", CUT, label)
