"""Defines the tables of `data/demo.toml`. Servers are numbered from 1, and days from 0."""

from dataclasses import dataclass

from trainledger import config
from trainledger.locations import DATA_DIR
from trainledger.units import DAY, HOUR, parse_time


@dataclass(frozen=True, kw_only=True)
class DemoLaunch:
    trains_h: float
    cause: str
    culprit: str | None = None
    takes_rack: bool = False
    """The culprit's whole rack goes down with it."""
    detect_h: float | None = None
    wait_h: float | None = None
    stall_h: float = 0.0
    dies_saving: bool = False
    spike: float = 0.0
    diverges_for_h: float = 0.0
    slow_for_h: float = 0.0
    slow_factor: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Submission:
    """Who submits a job, and where it runs."""

    name: str
    user: str
    start: str
    first_server: int
    servers: int


@dataclass(frozen=True, kw_only=True)
class RunStory(Submission):
    """A run with Megatron-LM's output. A launch's phases vary around the medians given here."""

    attempts: tuple[DemoLaunch, ...]
    first_job_id: int
    seed: int
    folder: str = ""
    spares: int = 0
    bad_server: str | None = None
    """It is put back in service after each of its faults. Others are swapped for a spare."""
    step_s: float = 12
    jitter: float = 0.012
    log_every: int = 25
    save_every: int = 600
    save_s: float = 55
    evaluate_every: int = 3000
    evaluate_s: float = 240
    wait_s: float = 840
    initialise_s: float = 240
    restore_s: float = 95
    warmup_s: float = 40
    spread: float = 0.45

    def steps(self, hours: float) -> int:
        return round(hours * HOUR / self.step_s / self.log_every) * self.log_every


@dataclass(frozen=True, kw_only=True)
class IslandLoss:
    """An island dies in the middle of a round, and misses some more."""

    island: int
    round: int
    missed_rounds: int
    error: str


@dataclass(frozen=True, kw_only=True)
class IslandStory(Submission):
    """A DiLoCo run, whose islands share its servers equally and are a job each."""

    first_job_id: int
    islands: int
    rounds: int
    round_steps: int
    log_every: int
    step_s: float
    sync_s: float
    initialise_s: float
    losses: tuple[IslandLoss, ...]


@dataclass(frozen=True, kw_only=True)
class ScriptedJob(Submission):
    """A job without a log. With `repeats`, it is submitted again as soon as it ends."""

    hours: float
    state: str = "COMPLETED"
    waited_h: float = 0.01
    repeats: int = 1


@dataclass(frozen=True, kw_only=True)
class DemoPartition:
    name: str
    first_server: int
    servers: int
    accelerator_type: str

    @property
    def numbers(self) -> range:
        return range(self.first_server, self.first_server + self.servers)


@dataclass(frozen=True, kw_only=True)
class DemoTeam:
    """A Slurm account, and the jobs without logs that its users submit at random."""

    account: str
    users: tuple[str, ...]
    qos: str
    partition: str
    jobs: int = 0
    names: tuple[str, ...] = ()
    sizes: tuple[int, ...] = (1,)
    """In servers. Each is half as common as the one before."""
    median_h: float = 1.0
    failing: float = 0.1
    """The share of its jobs that fail by themselves."""


@dataclass(frozen=True, kw_only=True)
class Faults:
    """Faults of single servers, at random among those given."""

    count: int
    reason: str
    first_server: int
    servers: int
    from_day: float = 0.0
    repair_h: float


@dataclass(frozen=True, kw_only=True)
class ScriptedOutage:
    """Servers that go down together, or are drained for maintenance if `planned`."""

    day: float
    hours: float
    reason: str
    first_server: int
    servers: int
    planned: bool = False


@dataclass(frozen=True, kw_only=True)
class Story:
    seed: int
    start: str
    rack_servers: int
    partitions: tuple[DemoPartition, ...]
    teams: tuple[DemoTeam, ...]
    faults: tuple[Faults, ...]
    outages: tuple[ScriptedOutage, ...]
    jobs: tuple[ScriptedJob, ...]
    runs: tuple[RunStory, ...]
    """The first is the main run. The exports are taken when it ends."""
    islands: IslandStory

    def time(self, day: float) -> int:
        return round(parse_time(self.start) + day * DAY)

    def team_of(self, user: str) -> DemoTeam:
        return next(team for team in self.teams if user in team.users)

    def partition_of(self, server: int) -> DemoPartition:
        return next(partition for partition in self.partitions if server in partition.numbers)


def load_story() -> Story:
    return config.load(Story, DATA_DIR / "demo.toml")


def server_name(number: int) -> str:
    return f"gpu{number:03}"


def server_number(name: str) -> int:
    return int(name.removeprefix("gpu"))


def numbered(first_server: int, servers: int) -> tuple[int, ...]:
    return tuple(range(first_server, first_server + servers))
