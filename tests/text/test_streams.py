"""Jobs whose output and errors reach the file at different times, or go to two files."""

import pytest

from tests.text.test_misleading_logs import CRASH, steps
from trainledger import pipeline


def drawn(step, total, seconds):
    clock = f"{seconds // 60:02}:{seconds % 60:02}"
    return f"{100 * step // total:3}%|#| {step}/{total} [{clock}<00:00, 1.00s/it]"


def loss(step, total):
    return f"{{'loss': {3 - step / 100:.3f}, 'epoch': {step / total:.2f}}}"


def summary(total, seconds):
    return f"{{'train_runtime': {seconds}.0, 'train_steps_per_second': {total / seconds:.3f}}}"


def test_an_evaluation_that_is_reported_late_counts_once(booked):
    lines = [drawn(n, 100, 5 * n) for n in range(41)]
    lines += [drawn(n, 20, 10 * n) for n in range(21)]
    lines += [drawn(n, 100, 5 * n + 200) for n in range(41, 61)]
    run = booked(
        [*lines, loss(20, 100), loss(40, 100), "{'eval_loss': 1.5, 'eval_runtime': 200.6}"]
    )
    assert (run.wall_s, run.seconds["evaluation"]) == (500, 200)


def test_each_training_of_a_sweep_is_one_run_of_its_two_files(read):
    output, errors = [], []
    for number, (total, pace) in enumerate([(60, 4), (30, 7), (60, 4), (30, 8)]):
        errors += [f"wandb: Run data is saved locally in wandb/run-20260302_08{number}000-a"]
        for step in range(total + 1):  # Each loss makes the bar draw itself again.
            errors += [drawn(step, total, step * pace)] * (1 + (step % 10 == 0))
        output += [loss(step, total) for step in range(10, total + 1, 10)]
        output += [summary(total, total * pace)]
    runs = pipeline.analyze([read(output, "job.out"), read(errors, "job.err")]).runs
    assert [(run.last_step, round(run.totals().wall_s)) for run in runs] == [
        (60, 240),
        (30, 210),
        (60, 240),
        (30, 240),
    ]


def test_a_rounded_rate_adds_no_step(booked):
    run = booked([*(loss(n, 9000) for n in range(100, 9001, 100)), summary(9000, 8492)])
    assert run.last_step == 9000


def test_losses_without_their_bar_are_a_run_of_unknown_length(booked):
    run = booked([loss(n, 300) for n in range(5, 100, 5)])
    assert (run.attempts, run.last_step, run.goodput) == (1, None, None)


def test_saves_without_their_bar_are_no_start_up(booked, at):
    lines = ["***** Running training *****", "Total optimization steps = 500"]
    lines += [f"Saving model checkpoint to out/checkpoint-{n}" for n in (50, 100, 150)]
    run = booked([f"{at(1200 * n)} - {line}" for n, line in enumerate(lines)])
    assert (run.goodput, run.trust) == (None, "unknown")


def test_a_bar_that_is_drawn_on_exit_ran_in_the_silence_above_it(booked, at):
    lines = ["GPU available: True", f"{at(0)} seeded", f"{at(10)} ready", f"{at(1510)} validated"]
    run = booked([*lines, "Epoch 0/3  ━━━━━━ 900/900 0:20:00 • 0:00:00 0.75it/s v_num: 1", *CRASH])
    assert (run.wall_s, run.seconds["productive"]) == (1510, 1200)


def test_a_date_in_a_runs_name_is_no_timestamp(booked, at):
    lines = [f"{at(0)} loading", *(drawn(n, 100, 3 * n) + loss(n, 100) for n in range(101))]
    run = booked([*lines, f"wandb: View run tuned-{at(5)} at: https://example.org/runs/a"])
    assert run.start == "2026-03-02T08:00:00Z"


STEP_KILL = "slurmstepd: error: *** STEP 7.0 ON a1 CANCELLED AT 2026-03-02T08:00:00 ***"
ABORTED = "srun: Job step aborted: Waiting up to 32 seconds for job step to finish."
FAILED = "srun: error: a1: task 1: Exited with exit code 1"


@pytest.mark.parametrize(
    ("ending", "planned"),
    [
        ([STEP_KILL, ABORTED], True),
        ([STEP_KILL, FAILED, ABORTED], False),
        (
            [
                FAILED,
                STEP_KILL,
                ABORTED,
                "slurmstepd: error: *** JOB 7 ON a1 CANCELLED AT 2026-03-02T08:05:00 ***",
            ],
            False,
        ),
    ],
)
def test_a_cancel_is_planned_only_if_no_task_had_failed(booked, ending, planned):
    [incident] = booked([*steps(1, 20), *ending]).incidents
    assert incident["planned"] is planned


def test_two_ranks_that_both_print_the_first_line_are_one_launch(booked, at):
    banner = "using world size: 16, data-parallel-size: 16"
    lines = [
        f" [{at(60 + 6 * n)}] iteration {n:8}/     100 | consumed samples: {n * 8} | "
        f"elapsed time per iteration (ms): 6000.0 | lm loss: 2.5E+00 |"
        for n in range(1, 11)
    ]
    assert booked([banner, "arguments", banner, f"[{at(0)}] built", *lines]).attempts == 1
    assert booked([banner, f"[{at(-900)}] built", banner, f"[{at(0)}] built", *lines]).attempts == 2


@pytest.mark.parametrize(
    ("places", "productive"), [((20, 40, 60, 80), 1000), ((20, 24, 70, 80), 0)]
)
def test_steps_without_times_are_placed_only_at_a_steady_pace(booked, at, places, productive):
    lines = [f"{at(0)} - data loaded"]
    for number, line in enumerate(steps(1, 100), 1):
        lines.append(line)
        if number in places:
            lines.append(f"{at(50 + 200 * (places.index(number) + 1))} - memory is fine")
    run = booked([*lines, f"{at(1050)} - Training complete"])
    assert (run.wall_s, run.seconds["productive"]) == (1050, productive)


def composer_bar(step, seconds, label=""):
    return f"train {label}{drawn(step, 100, seconds)[:-1]}, loss/train/total=1.5]"


def test_a_banner_that_lands_amid_a_bar_is_no_launch(booked):
    lines = [composer_bar(n, 2 * n) for n in range(101)]
    run = booked([*lines[:30], "composer_version: 0.32.1", *lines[30:]])
    assert (run.attempts, run.completed, run.wall_s) == (1, True, 200)


def test_composer_counts_its_epochs_from_zero(booked):
    assert booked([composer_bar(n, 2 * n, "Epoch   1: ") for n in range(41)]).last_step == 140


def test_a_scripts_date_behind_a_killed_bar_stamps_no_step(booked):
    shown = [f"{n}/40 ━━━━━━ 9s 800ms/step - loss: {9 - n / 9:.4f}" for n in range(1, 31)]
    run = booked(["Epoch 1/6", "\r".join(shown) + "Mon Mar  2 08:09:00 UTC 2026"])
    assert run.seconds["productive"] == pytest.approx(24)


def test_an_attempt_without_times_takes_its_runs_pace(read, at):
    def launch(start_s, first, last, *more):
        return [
            f"{at(start_s)} >> ***** Running training *****",
            *more,
            *(loss(n, 100) for n in range(first, last + 1, 10)),
        ]

    saved = f"{at(300)} >> Saving model checkpoint to /w/out/checkpoint-50"
    resumed = "Resuming training from checkpoint with epoch 0 and global step 50"
    total = "Total optimization steps = 100"
    lines = [*launch(0, 10, 50, total), saved, *launch(900, 60, 100, total, resumed)]
    [run] = pipeline.analyze([read([*lines, "{'train_runtime': 250.0}"])]).runs
    assert (len(run.attempts), run.totals().seconds["productive"]) == (2, pytest.approx(500))


def test_validation_batches_in_lightnings_epoch_bar_are_one_evaluation(booked):
    lines = ["GPU available: True"]
    for epoch in range(3):
        lines += [f"Epoch {epoch}: {drawn(n, 120, n)}" for n in range(101)]
        for n in range(1, 21):
            lines += [f"Validation DataLoader 0: {drawn(n, 20, 5 * n)}"]
            lines += [f"Epoch {epoch}: {drawn(100 + n, 120, 100 + 5 * n)}"]
    run = booked(lines)
    assert (run.wall_s, run.last_step) == (600, 360)
    assert run.seconds["evaluation"] == pytest.approx(300, abs=5)


def test_the_bar_that_writes_a_model_shows_a_save(booked):
    lines = [drawn(n, 100, 2 * n + 30 * (n > 50)) + loss(n, 100) for n in range(101)]
    lines.insert(51, "Writing model shards: 100%|#| 1/1 [00:00<00:00, 45.09it/s]")
    assert booked(lines).seconds["checkpoint"] == 30
