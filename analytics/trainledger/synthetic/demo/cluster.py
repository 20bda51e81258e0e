"""Plays the demo's cluster around its runs: the servers' outages, and the jobs without logs."""

from collections.abc import Iterator, Sequence

import numpy as np

from trainledger.synthetic.demo.islands import IslandLaunch
from trainledger.synthetic.demo.scheduler import DemoJob, DemoOutage, Request, schedule
from trainledger.synthetic.demo.story import (
    DemoTeam,
    RunStory,
    ScriptedJob,
    Story,
    numbered,
    server_number,
)
from trainledger.synthetic.playing import PlayedRun
from trainledger.synthetic.script import PREFIX
from trainledger.units import DAY, HOUR, parse_time

_LIMIT_S = 24 * HOUR
_REPAIR_S = round(40 * HOUR)
_RACK_REPAIR_S = round(2 * HOUR)
_REASONS = {
    "xid_79": "NHC: Xid 79, GPU has fallen off the bus",
    "xid_48": "NHC: Xid 48, uncorrectable ECC error",
    "link_down": "NHC: InfiniBand link down",
    "node_failure": "Not responding",
}


def play_cluster(
    story: Story, runs: Sequence[PlayedRun], launches: Sequence[IslandLaunch]
) -> tuple[list[DemoJob], list[DemoOutage], int]:
    """Returns all jobs, the servers' outages, and the time at which they are exported."""
    random = np.random.default_rng(story.seed)
    now = round(runs[0].attempts[-1].end)
    jobs = [*_island_jobs(story, launches), *(j for plan in story.jobs for j in _scripted(plan))]
    outages = list(_scripted_outages(story))
    for plan, run in zip(story.runs, runs, strict=True):
        jobs += _run_jobs(plan, run)
        outages += _run_outages(story, plan, run)
    reserved = _reservations(jobs)
    outages += _random_faults(story, [*reserved, *outages], now, random)
    for partition in story.partitions:
        teams = [team for team in story.teams if team.partition == partition.name]
        requests = [r for team in teams for r in _requests(team, story.time(0), now, random)]
        jobs += schedule(requests, partition.numbers, [*reserved, *outages], now)
    return jobs, outages, now


def _run_jobs(plan: RunStory, run: PlayedRun) -> Iterator[DemoJob]:
    submit = run.attempts[0].launch
    for attempt in run.attempts:
        yield DemoJob(
            name=plan.name,
            user=plan.user,
            servers=tuple(map(server_number, attempt.servers)),
            submit=round(submit),
            start=round(attempt.launch),
            end=round(attempt.end),
            state=attempt.cause.state,
            job_id=int(attempt.job_id),
        )
        submit = attempt.end


def _island_jobs(story: Story, launches: Sequence[IslandLaunch]) -> Iterator[DemoJob]:
    for launch in launches:
        yield DemoJob(
            name=story.islands.name,
            user=story.islands.user,
            servers=launch.servers,
            submit=launch.start - 600,
            start=launch.start,
            end=launch.end,
            state="FAILED" if launch.error else "COMPLETED",
            job_id=launch.job_id,
        )


def _scripted(plan: ScriptedJob) -> Iterator[DemoJob]:
    seconds, wait_s = round(plan.hours * HOUR), round(plan.waited_h * HOUR)
    for repeat in range(plan.repeats):
        start = round(parse_time(plan.start)) + repeat * (seconds + wait_s)
        yield DemoJob(
            name=plan.name,
            user=plan.user,
            servers=numbered(plan.first_server, plan.servers),
            submit=start - wait_s,
            start=start,
            end=start + seconds,
            state=plan.state,
        )


def _reservations(jobs: Sequence[DemoJob]) -> list[DemoOutage]:
    """Keeps each server for a scripted run, from its first job there to its last."""
    spans: dict[tuple[int, str, str], tuple[int, int]] = {}
    for job in jobs:
        for server in job.servers:
            start, _ = spans.get(key := (server, job.name, job.user), (job.start, job.end))
            spans[key] = start, job.end + 1
    return [DemoOutage(server=key[0], start=start, end=end) for key, (start, end) in spans.items()]


def _scripted_outages(story: Story) -> Iterator[DemoOutage]:
    for plan in story.outages:
        start = story.time(plan.day)
        end = start + round(plan.hours * HOUR)
        for server in numbered(plan.first_server, plan.servers):
            yield DemoOutage(
                server=server, start=start, end=end, reason=plan.reason, planned=plan.planned
            )


def _run_outages(story: Story, plan: RunStory, run: PlayedRun) -> Iterator[DemoOutage]:
    """Takes each culprit out of service until it is repaired, or until the run takes it back."""
    for index, (launch, attempt) in enumerate(zip(plan.attempts, run.attempts, strict=True)):
        if launch.culprit is None:
            continue
        start, culprit = round(attempt.end), server_number(launch.culprit)
        rack = numbered(culprit - (culprit - 1) % story.rack_servers, story.rack_servers)
        reused = [a.launch - 30 for a in run.attempts[index + 1 :] if launch.culprit in a.servers]
        end = round(min([start + (_RACK_REPAIR_S if launch.takes_rack else _REPAIR_S), *reused]))
        reason = _REASONS[launch.cause]
        for server in rack if launch.takes_rack else (culprit,):
            yield DemoOutage(server=server, start=start, end=end, reason=reason, planned=False)


def _random_faults(
    story: Story, scripted: Sequence[DemoOutage], now: int, random: np.random.Generator
) -> list[DemoOutage]:
    """Draws faults that overlap nothing scripted, so that the runs' stories stay as written."""
    faults: list[DemoOutage] = []
    for plan in story.faults:
        wanted = len(faults) + plan.count
        while len(faults) < wanted:
            server = plan.first_server + int(random.integers(plan.servers))
            start = int(random.integers(story.time(plan.from_day), now))
            end = start + round(plan.repair_h * HOUR * random.lognormal(0, 0.7))
            if not any(
                other.server == server and other.start < end and start < other.end
                for other in (*scripted, *faults)
            ):
                faults.append(
                    DemoOutage(
                        server=server, start=start, end=end, reason=plan.reason, planned=False
                    )
                )
    return faults


def _requests(
    team: DemoTeam, start: int, end: int, random: np.random.Generator
) -> Iterator[Request]:
    """Draws a team's jobs. Fewer come at night and at weekends, and its first user sends most."""

    def halving(count: int) -> list[int]:
        weights = 0.5 ** np.arange(count)
        return [int(i) for i in random.choice(count, team.jobs, p=weights / weights.sum())]

    if not team.jobs:
        return
    hours = np.arange(start, end, HOUR)
    is_weekend = (hours // DAY + 3) % 7 >= 5
    busy = np.where(is_weekend, 0.6, 1.0) * np.where(hours % DAY < 7 * HOUR, 0.4, 1.0)
    submits = random.choice(hours, team.jobs, p=busy / busy.sum())
    shares = {"FAILED": team.failing, "OUT_OF_MEMORY": team.failing / 5, "CANCELLED": 0.07}
    shares["PREEMPTED"] = 0.08 if team.qos == "preemptible" else 0.0
    shares["COMPLETED"] = 1 - sum(shares.values())
    states = random.choice(list(shares), team.jobs, p=list(shares.values())).tolist()
    sizes, users = halving(len(team.sizes)), halving(len(team.users))
    for submit, state, size, user in zip(submits, states, sizes, users, strict=True):
        seconds = team.median_h * HOUR * random.lognormal(0, 1.0)
        seconds *= 1 if state == "COMPLETED" else random.random() ** 2
        yield Request(
            name=f"{PREFIX}{team.names[random.integers(len(team.names))]}-{random.integers(1, 99)}",
            user=team.users[user],
            size=team.sizes[size],
            submit=round(submit + HOUR * random.random()),
            seconds=round(min(seconds + 40, _LIMIT_S)),
            state="TIMEOUT" if seconds > _LIMIT_S else state,
        )
