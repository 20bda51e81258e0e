"""Tests whether a rack, batch or firmware fails more, and whether its servers fail together."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy

from trainledger.models.failures import PER_1000_NODE_DAYS
from trainledger.models.fleet import GROUPINGS, Fleet
from trainledger.models.intervals import ALPHA, poisson_rate
from trainledger.units import MINUTE

TOGETHER_S = 10 * MINUTE
_SHUFFLES = 199
_MAX_TESTED = 5000


def groupings(fleet: Fleet) -> list[str]:
    """Returns those of rack, batch and firmware that have several values in the inventory."""
    return [name for name in GROUPINGS if fleet.servers[name].drop_nulls().n_unique() > 1]


def _group_episodes(fleet: Fleet, grouping: str) -> pl.DataFrame:
    """Returns episodes by group and time. `joins` marks one just after another server's."""
    episodes = fleet.episodes
    facts = fleet.servers.select("node", group=grouping)[episodes["server"]]
    joins = (
        (pl.col("group") == pl.col("group").shift())
        & (pl.col("server") != pl.col("server").shift())
        & (pl.col("start").diff() <= TOGETHER_S)
    )
    ordered = episodes.hstack(facts).drop_nulls("group").sort("group", "start", "server")
    return ordered.with_columns(joins=joins.fill_null(False))


def group_rates(fleet: Fleet, grouping: str) -> pl.DataFrame:
    """Returns each group's failure rate, worst first.

    The columns are `group`, `servers`, `episodes`, `rate`, `low`, `high` and `flagged`.

    A flag says that the group is worse than chance explains, with false discoveries held to 5%.
    Neither one bad server nor one outage earns it: variances grow with the spread between a
    group's servers, and with the number of them that fail together.
    """
    counts = np.bincount(fleet.episodes["server"].to_numpy(), minlength=fleet.size)
    count, used = pl.col("count"), pl.col("used")
    clumps = (
        _group_episodes(fleet, grouping)
        .group_by("group", clump=(~pl.col("joins")).cum_sum())
        .len()
        .group_by("group")
        .agg(clumping=(pl.col("len").cast(pl.Float64) ** 2).sum() / pl.col("len").sum())
    )
    groups = (
        fleet.servers.select(group=grouping)
        .with_columns(count=counts, used=fleet.exposure / PER_1000_NODE_DAYS)
        .filter(pl.col("group").is_not_null(), used > 0)
        .group_by("group")
        .agg(
            servers=pl.len(),
            episodes=count.sum(),
            used=used.sum(),
            scatter=((count - used * count.sum() / used.sum()) ** 2).sum() / count.sum(),
        )
        .join(clumps, "group", "left")
        .with_columns(spread=pl.max_horizontal(pl.col("scatter").fill_nan(1), "clumping", 1.0))
    )
    seen, exposure, spread = (groups[name].to_numpy() for name in ("episodes", "used", "spread"))
    rates = [poisson_rate(*group) for group in zip(seen, exposure, spread, strict=True)]
    rest, share = (seen.sum() - seen) / spread + 1, exposure / max(exposure.sum(), 1e-12)
    p_values = np.where(
        seen > 0, scipy.special.betainc(np.maximum(seen, 1) / spread, rest, share), 1.0
    )
    return groups.select(
        "group",
        "servers",
        "episodes",
        rate=pl.Series([rate.value for rate in rates], dtype=pl.Float64),
        low=pl.Series([rate.low for rate in rates], dtype=pl.Float64),
        high=pl.Series([rate.high for rate in rates], dtype=pl.Float64),
        flagged=pl.Series(scipy.stats.false_discovery_control(p_values) <= ALPHA),
    ).sort("flagged", "rate", "group", descending=[True, True, False])


@dataclass(frozen=True, kw_only=True, eq=False)
class CoincidenceTest:
    """Faults that followed one on another server of their group within ten minutes."""

    seen: int
    by_chance: float
    p_value: float
    strikes: pl.DataFrame
    """`group`, `time`, `servers` and `nodes`, largest first."""

    @property
    def real(self) -> bool:
        return self.p_value <= ALPHA


def together(fleet: Fleet, grouping: str) -> CoincidenceTest:
    """Tests whether a group's servers fail together more often than chance explains.

    It shuffles the groups of the latest 5,000 episodes, which keeps fleet-wide bursts as they are.
    """
    strikes = _group_episodes(fleet, grouping)
    latest = strikes.sort("start", "server", "group").tail(_MAX_TESTED)
    times, servers = latest["start"].to_numpy(), latest["server"].to_numpy()
    groups, rng = latest["group"].rank("dense").to_numpy(), np.random.default_rng(0)
    joined = []
    for _ in range(_SHUFFLES + 1):
        order = np.argsort(groups.astype(np.uint16), kind="stable")
        near = (np.diff(times[order]) <= TOGETHER_S) & (np.diff(servers[order]) != 0)
        joined.append(int((near & (np.diff(groups[order]) == 0)).sum()))
        groups = rng.permutation(groups)
    return CoincidenceTest(
        seen=joined[0],
        by_chance=float(np.mean(joined[1:])),
        p_value=float(np.mean(np.array(joined) >= joined[0])),
        strikes=strikes.group_by("group", clump=(~pl.col("joins")).cum_sum())
        .agg(time=pl.col("start").min(), servers=pl.col("server").n_unique(), nodes="node")
        .filter(pl.col("servers") > 1)
        .drop("clump")
        .sort("servers", "time", "group", descending=[True, False, False]),
    )
