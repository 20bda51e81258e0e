"""A lever is a change to a scenario, with its cost and what it takes for granted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trainledger import config
from trainledger.config import NonNegative, Positive, Share
from trainledger.units import DAY, HOUR
from trainledger.whatif.strategies.scenario import Strategy

Group = Literal["Avoid", "Detect", "Tolerate"]

LEVERS: dict[str, tuple[Group, str, float]] = {
    "burn_in": ("Avoid", "Burn in new servers", 5),
    "drain": ("Avoid", "Drain flagged servers", 1),
    "karma": ("Avoid", "Place by Server Karma", 10),
    "hang_timeout": ("Detect", "Shorter hang timeout", 2),
    "preflight": ("Detect", "Pre-flight checks", 3),
    "corruption_scans": ("Detect", "Corruption scans", 15),
    "interval": ("Tolerate", "Best checkpoint interval", 0.25),
    "background": ("Tolerate", "Background saves", 5),
    "spares": ("Tolerate", "Hot spares", 5),
    "fast_restart": ("Tolerate", "In-process restart", 20),
    "elastic": ("Tolerate", "Elastic data-parallel", 60),
    "islands": ("Tolerate", "Islands", 120),
    "spraying": ("Tolerate", "Packet spraying", 40),
    "optical_protection": ("Tolerate", "Optical protection", 40),
}
"""Each lever's group, title and assumed days of engineering, in the order they are applied."""


@dataclass(frozen=True, kw_only=True)
class Assumptions(config.Checked):
    hang_timeout_s: Positive = 60.0
    """ByteRobust's time to detect. No timeout is set below three steps."""
    catch: Share = 0.7
    """Of faulty servers, those that a test finds: the recall of ByteRobust's diagnostics."""
    preflight_s: NonNegative = 60.0
    new_for_s: Positive = 30 * DAY
    """How long a server counts as new."""
    scan_every_s: Positive = HOUR
    day_rate: NonNegative = 1500.0
    """Dollars for a day of engineering."""
    days: Mapping[str, NonNegative] = field(default_factory=dict)
    """By lever, in place of the assumed days."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Lever:
    key: str
    assumptions: tuple[str, ...]
    """Or, where it does not apply, why."""
    applies: bool = True
    guessed: bool = False
    """Its gain rests on assumed hardware rather than on this run's logs."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """New values of the scenario's fields."""
    adds: Mapping[str, float] = field(default_factory=dict)
    """Seconds added to, or taken from, the restart's."""
    removes: Mapping[int, float] = field(default_factory=dict)
    """By the index of an outage, the chance that it would not have happened."""
    strategy: Strategy | None = None
    step_factor: float = 1.0
    hardware_usd: float = 0.0

    @property
    def group(self) -> Group:
        return LEVERS[self.key][0]

    @property
    def title(self) -> str:
        return LEVERS[self.key][1]


def absent(key: str, why: str) -> Lever:
    return Lever(key=key, assumptions=(why,), applies=False)
