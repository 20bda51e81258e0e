"""What kind of text each field of a review holds, and so how it is masked."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from trainledger.credentials import without_secrets, without_typed_secrets
from trainledger.reviews.excerpts import without_payloads
from trainledger.reviews.masking.aliases import Masks, Pseudonyms, whole_name_pattern
from trainledger.reviews.masking.names import SensitiveNames

_KINDS = {
    "ours": "id sha256 marks dash colour account category status confidence made time start end "
    "drafted trust format due span kind unit blame basis figure joined_by timezone week "
    "previous_week size run_id other_logs charts.hours",
    "user": "author owner user",
    "team": "team",
    "rack": "rack",
    "server": "server suspects",
    "cluster": "cluster only_cluster",
    "path": "file",
    "label": "run.name job_id job_name",
    "log_line": "evidence.text",
    "title": ".title earlier.title",
    "prose": ".text actions.text note.text gain",
}
"""By `key` or `parent.key`. Any other field is a sentence, in which names may stand."""
_KIND_OF = {key: kind for kind, keys in _KINDS.items() for key in keys.split()}
_FIRST_TITLE = re.compile(r"\S+(?=, \d{4}-\d\d-\d\d[\d to-]*$)")
_QUOTED = re.compile(r"(?<!\w)'[^'\n]+'(?!\w)")


def masked(document: dict[str, Any], names: SensitiveNames, masks: Masks) -> dict[str, Any]:
    """Returns the document without secrets, and with aliases for the names that `masks` selects."""
    texts = (
        _NamesMasker(document, names, masks) if masks.users or masks.servers else _SecretsMasker()
    )

    @cache
    def change(kind: str, text: str) -> str:
        return str(getattr(texts, kind)(text))

    def walk(value: Any, key: str, kind: str, is_pinned: bool = False) -> Any:
        if kind == "ours":
            return value
        if isinstance(value, dict):
            parent = "note" if value.get("is_note") else key
            return {
                name: walk(item, name, _kind(parent, name), is_pinned or name == "pins")
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [walk(item, key, kind, is_pinned) for item in value]
        kind = "pinned" if is_pinned and kind == "sentence" else kind
        return change(kind, value) if isinstance(value, str) and value else value

    return dict(walk(document, "", "sentence"))


def _kind(parent: str, key: str) -> str:
    return _KIND_OF.get(f"{parent}.{key}") or _KIND_OF.get(key, "sentence")


class _SecretsMasker:
    """Has a method for each kind of text, which removes only secrets. Used when no mask is on."""

    user = team = server = rack = cluster = staticmethod(str)
    path = label = sentence = pinned = staticmethod(without_secrets)
    title = prose = staticmethod(without_typed_secrets)
    log_line = staticmethod(without_payloads)


class _NamesMasker:
    """Has a method for each kind of text, which removes secrets and replaces names."""

    def __init__(self, document: dict[str, Any], names: SensitiveNames, masks: Masks) -> None:
        incidents = document.get("incidents", ())
        lines = [line for incident in incidents for line in incident.get("evidence", ())]
        names |= SensitiveNames.in_lines(line["text"] for line in lines)
        names = names.within(document)
        run = document.get("run", {}).get("name", "")
        self._aliases = aliases = Pseudonyms(names, masks, run)
        self.user, self.server, self.cluster = aliases.user, aliases.server, aliases.cluster
        self.team, self.rack = aliases.team, aliases.rack
        runs = names.labels | {run.lower()} - {""}
        causes = {
            incident["cause"].lower()
            for incident in incidents
            if incident["confidence"] not in ("corrected", None)
        }
        jobs = {incident["job_id"].lower() for incident in incidents if incident["job_id"]}
        files = {entry["file"].lower() for entry in (*document.get("inputs", ()), *lines)}
        # What sentences repeat from the logs is masked there as it is on its own.
        self._repeated: dict[str, Callable[[str], str]] = {
            **dict.fromkeys(names.causes | causes, self.log_line),
            **dict.fromkeys(runs | jobs, self.label),
            **dict.fromkeys(files, self.path),
        }
        self._run_name, self._repeat = whole_name_pattern(runs), whole_name_pattern(self._repeated)

    def path(self, text: str) -> str:
        return self._aliases.path(without_secrets(text))

    def label(self, text: str) -> str:
        return self._aliases.label(without_secrets(text))

    def log_line(self, text: str) -> str:
        return self._aliases.log_line(without_payloads(text))

    def prose(self, text: str) -> str:
        return self._aliases.prose(without_typed_secrets(text))

    def title(self, text: str) -> str:
        """Masks a title as the author's text, except for the run's name in it."""
        if first := _FIRST_TITLE.match(text):  # Its run may have another name by now.
            return self.label(first[0]) + self.prose(text[first.end() :])
        return _spliced(text, self._run_name, self.label, self.prose)

    def pinned(self, text: str) -> str:
        """Masks a page's words. Only those, of all our sentences, can name a team."""
        return self._aliases.teams_in(self.sentence(text))

    def sentence(self, text: str) -> str:
        def repeated(part: str) -> str:
            return self._repeated.get(part.lower(), self.label)(part)

        def our_words(part: str) -> str:
            return _spliced(without_secrets(part), _QUOTED, self.log_line, self._aliases.sentence)

        return _spliced(text, self._repeat, repeated, our_words)


def _spliced(
    text: str, pattern: re.Pattern[str], inside: Callable[[str], str], outside: Callable[[str], str]
) -> str:
    """Applies `inside` to the pattern's matches, and `outside` to the text between them."""
    parts, done = [], 0
    for match in pattern.finditer(text):
        parts += [outside(text[done : match.start()]), inside(match[0])]
        done = match.end()
    return "".join([*parts, outside(text[done:])])
