"""Judges each server by its own failures and against its peers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median, median_high, median_low

from trainledger import hosts
from trainledger.diagnosis.preflight.results import CheckResult
from trainledger.units import counted

SLOWER = 0.10
"""How far short of its peers a bandwidth or a pace may fall."""
LOSS_SHARE = 0.005
"""How far a loss may always be from its peers', unless those agree to the last digit."""
_SIGMAS = 6 * 1.4826


@dataclass(frozen=True)
class Reason:
    """A finding about a server, and the line that shows it."""

    text: str
    path: str | None = None
    line: int | None = None


@dataclass(frozen=True, kw_only=True)
class ServerVerdict:
    """The go or no-go for one server."""

    node: str
    tests: tuple[str, ...]
    reasons: tuple[Reason, ...]
    """Why it is a no-go; empty for a go."""
    notes: tuple[Reason, ...]

    @property
    def go(self) -> bool:
        return not self.reasons


@dataclass(frozen=True)
class PreflightReport:
    """The verdicts on all servers."""

    verdicts: tuple[ServerVerdict, ...]
    """No-go first, then by name."""
    warnings: tuple[str, ...]

    @property
    def excluded(self) -> list[str]:
        return [verdict.node for verdict in self.verdicts if not verdict.go]

    @property
    def exclude_list(self) -> str:
        """A host list for `sbatch --exclude`."""
        return hosts.compress(self.excluded)

    @property
    def sentence(self) -> str:
        servers = counted(len(self.verdicts), "server")
        if not self.excluded:
            return f"Go: no problem was found on the {servers} tested."
        return f"No-go: leave out {len(self.excluded):,} of {servers}."


def judge(
    results: Sequence[CheckResult], devices: int | None = None, expected: Iterable[str] = ()
) -> PreflightReport:
    """Gives each server a verdict.

    `devices` is how many each server should have. An `expected` server with no result is a no-go.
    """
    peers: dict[tuple[str, ...], list[CheckResult]] = defaultdict(list)
    for result in results:
        if result.kind in ("devices", "speed", "time", "loss"):
            peers[result.kind, result.test, result.what, result.setup].append(result)
    bad = [(result, result.what) for result in results if result.kind == "failed"]
    warnings = []
    for (kind, test, what, _), group in peers.items():
        bad += _missing_devices(group, devices) if kind == "devices" else _outliers(group)
        lone = len({r.servers for r in group}) < 2 and group[0].expected is None
        if lone and kind != "devices" and test != "nvidia-smi":
            names = hosts.compress(group[0].servers)
            warnings.append(f"The {what} of {names} has no peer to be compared with.")
    reasons, notes = _assign_blame(results, bad)
    tests: dict[str, set[str]] = {hosts.canonical(name): set() for name in expected}
    for result in results:
        for node in result.servers:
            tests.setdefault(node, set()).add(result.test)
            if result.kind == "warned":
                notes[node].append(Reason(result.what, result.path, result.line))
    usual = Counter(test for own in tests.values() for test in own)
    for node, own in tests.items():
        if not own:
            reasons[node].append(Reason("no result"))
        elif lacking := sorted(t for t, n in usual.items() if 2 * n > len(tests) and t not in own):
            notes[node].append(Reason(f"no {' or '.join(lacking)} result, unlike most servers"))
    verdicts = (
        ServerVerdict(
            node=node,
            tests=tuple(sorted(own)),
            reasons=_distinct(reasons[node]),
            notes=_distinct(notes[node]),
        )
        for node, own in tests.items()
    )
    return PreflightReport(tuple(sorted(verdicts, key=lambda v: (v.go, v.node))), tuple(warnings))


def _distinct(reasons: list[Reason]) -> tuple[Reason, ...]:
    return tuple({reason.text: reason for reason in reversed(reasons)}.values())[::-1]


def _missing_devices(
    group: list[CheckResult], devices: int | None
) -> Iterator[tuple[CheckResult, str]]:
    """Yields the results that see too few devices.

    nccl-tests may be run on part of a server, so it is compared with its peers only.
    """
    stated = devices if group[0].test != "nccl" else None
    usual = stated or max(result.value for result in group)
    if not stated and 4 * sum(result.value == usual for result in group) < len(group):
        usual = median_high(result.value for result in group)
    for result in group:
        if result.value < usual:
            yield result, f"{result.test} sees {result.value:g} of {usual:g} devices"


def _outliers(group: list[CheckResult]) -> Iterator[tuple[CheckResult, str]]:
    """Yields the results that are too far from the known-good value or from their peers."""
    values, kind = [result.value for result in group], group[0].kind
    usual = {"speed": median_high, "time": median_low, "loss": median_low}[kind](values)
    spread = _SIGMAS * median(abs(value - usual) for value in values) if len(values) > 4 else 0.0
    exact = len(values) > 2 and 2 * values.count(usual) > len(values) and usual != round(usual, 4)
    for result in group:
        target = usual if result.expected is None else result.expected
        whose = "its peers have" if result.expected is None else "the known-good value is"
        gap = result.value - target
        if kind == "loss":
            least = 1e-5 if exact and result.expected is None else LOSS_SHARE
            off = abs(gap) > max(least * abs(target), spread)
            if len(values) == 2 and result.expected is None:
                target, whose = sum(values) - result.value, "its only peer has"
                off = abs(values[0] - values[1]) > LOSS_SHARE * abs(usual)
        else:
            off = (-gap if kind == "speed" else gap) > SLOWER * target
        if off:
            yield result, f"{result.what} is {result.value:.7g}; {whose} {target:.7g}"


def _assign_blame(
    results: Sequence[CheckResult], bad: list[tuple[CheckResult, str]]
) -> tuple[dict[str, list[Reason]], dict[str, list[Reason]]]:
    """Returns each server's reasons for a no-go, and its notes.

    When a test of several servers fails, a server is spared if it passed with others, or if a
    partner also failed alone or in more tests.
    """
    failed = {id(result) for result, _ in bad}
    proven = {
        node
        for result in results
        if result.kind == "speed" and len(result.servers) > 1 and id(result) not in failed
        for node in result.servers
    }
    alone = {result.servers[0] for result, _ in bad if len(result.servers) == 1}
    teams = {frozenset(result.servers) for result, _ in bad if len(result.servers) > 1}
    times = Counter(node for team in teams for node in team)
    reasons: dict[str, list[Reason]] = defaultdict(list)
    notes: dict[str, list[Reason]] = defaultdict(list)
    for result, text in bad:
        left = [node for node in result.servers if node not in proven] or list(result.servers)
        most = max(times[node] for node in left)
        culprits = [n for n in result.servers if n in alone] or [
            n for n in left if times[n] == most
        ]
        for node in result.servers:
            others = [other for other in result.servers if other != node]
            shared = f", in a test with {hosts.compress(others)}" if 0 < len(others) < 64 else ""
            unclear = "; retest apart" if len(culprits) > 1 and node not in alone else ""
            reason = Reason(f"{text}{shared}{unclear}", result.path, result.line)
            (reasons if node in culprits else notes)[node].append(reason)
    return reasons, notes
