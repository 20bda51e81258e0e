"""Plays the demo's runs that have Megatron-LM's output."""

from dataclasses import replace

import numpy as np

from trainledger.synthetic.causes import CAUSES
from trainledger.synthetic.demo.story import DemoLaunch, RunStory, numbered, server_name
from trainledger.synthetic.playing import PlayedRun, play
from trainledger.synthetic.script import AttemptScript, RunScript, Slow, Spike
from trainledger.units import HOUR, parse_time

_DIVERGENCE = 1.6
_SPIKE_STEPS = 120
# A cancel after a divergence is only its symptom.
_GIVEN_UP = replace(CAUSES["cancelled"], category="numerics", planned=False)


def play_run(story: RunStory) -> PlayedRun:
    """Returns the run with its true ledger."""
    random = np.random.default_rng(story.seed)
    names = tuple(map(server_name, numbered(story.first_server, story.servers + story.spares)))
    servers, spares = names[: story.servers], list(names[story.servers :])
    attempts, resume = [], 0
    for launch in story.attempts:
        attempt, resume = _attempt(story, launch, resume, servers, random)
        attempts.append(attempt)
        if spares and launch.culprit not in (None, story.bad_server):
            servers = (*(name for name in servers if name != launch.culprit), spares.pop(0))
    return play(
        RunScript(
            attempts=tuple(attempts),
            name=story.name,
            checkpoint_root=f"/checkpoints/{story.folder}".rstrip("/"),
            start=parse_time(story.start),
            step_s=story.step_s,
            jitter=story.jitter,
            log_every=story.log_every,
            save_every=story.save_every,
            save_s=story.save_s,
            evaluate_every=story.evaluate_every,
            evaluate_s=story.evaluate_s,
            servers=names[: story.servers],
            first_job_id=story.first_job_id,
            seed=story.seed,
        )
    )


def _attempt(
    story: RunStory,
    launch: DemoLaunch,
    resume: int,
    servers: tuple[str, ...],
    random: np.random.Generator,
) -> tuple[AttemptScript, int]:
    """Returns the script of one launch, and the step from which the next one resumes."""

    def around(median: float) -> float:
        return round(median * random.lognormal(0, story.spread), 1)

    last = resume + story.steps(launch.trains_h)
    if launch.dies_saving or launch.cause == "completed":
        last += -last % story.save_every
    third = resume + (last - resume) // 3
    sound_until = last - story.steps(launch.diverges_for_h) - launch.dies_saving
    spike = Spike(third, launch.spike, _SPIKE_STEPS) if launch.spike else None
    slow = Slow(third, third + story.steps(launch.slow_for_h), launch.slow_factor)
    attempt = AttemptScript(
        steps=last - resume,
        cause=_GIVEN_UP if launch.diverges_for_h else launch.cause,
        culprit=launch.culprit,
        detect_s=launch.detect_h and launch.detect_h * HOUR,
        wait_s=launch.wait_h * HOUR if launch.wait_h else around(story.wait_s),
        initialise_s=around(story.initialise_s),
        restore_s=around(story.restore_s),
        warmup_s=around(story.warmup_s),
        resume_from=resume,
        stalls={third: launch.stall_h * HOUR} if launch.stall_h else {},
        slow=slow if launch.slow_for_h else None,
        spike=Spike(sound_until + 1, _DIVERGENCE) if launch.diverges_for_h else spike,
        dies_saving=launch.dies_saving,
        servers=servers,
    )
    return attempt, sound_until - sound_until % story.save_every
