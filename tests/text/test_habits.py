"""Habits of real trainers and job scripts, each in a few made-up lines."""

import json

import pytest

from trainledger import pipeline

OPENED, CLOSED = "Mon Mar  2 08:00:00 UTC 2026", "Mon Mar  2 08:{}:00 UTC 2026"


def bar(step, total=100, each=6, label=""):
    minutes, seconds = divmod(step * each, 60)
    timer = f"[{minutes:02}:{seconds:02}<01:00,  {each}.00s/it]"
    return f"{label}{100 * step // total:3}%|##  | {step}/{total} {timer}"


def trainer_bars():
    return ["***** Running training *****", *map(bar, range(101)), "{'train_runtime': 600.0}"]


def loss_lines(count=20):
    return [f"{{'loss': {3 - n / 20}, 'epoch': {n / 10:.2f}}}" for n in range(1, count + 1)]


def test_a_scripts_two_dates_bound_a_trainer_that_stamps_nothing(booked):
    run = booked([OPENED, *trainer_bars(), CLOSED.format(12)])
    assert (run.wall_s, run.seconds["startup"], run.trust) == (720, 120, "estimated")


def test_a_long_stage_before_the_scripts_last_date_is_unknown(booked):
    run = booked([OPENED, *trainer_bars(), CLOSED.format(59)])
    assert (run.wall_s, run.seconds["startup"], run.goodput) == (3540, 0, None)


def test_a_date_and_time_in_brackets_is_no_progress_bar(read):
    lines = [f"08/{n} [01:46:27] INFO training loss 0.5" for n in (20, 21, 22)]
    assert read(lines)["steps"].is_empty()


def test_loss_lines_are_numbered_by_the_closing_summary(booked):
    run = booked([*loss_lines(), "{'train_runtime': 400.0, 'train_steps_per_second': 0.5}"])
    assert (run.first_step, run.last_step, run.wall_s, run.completed) == (10, 200, 400, True)


def test_loss_lines_are_numbered_by_a_save(booked, at):
    lines = [f"{at(50 * n)} {line}" for n, line in enumerate(loss_lines(), 1)]
    lines.insert(10, f"{at(501)} Saving model checkpoint to out/checkpoint-50")
    assert booked(lines).last_step == 100


def test_a_bar_that_counts_the_epochs_in_its_label_has_one_step_for_each(booked):
    drawn = [(epoch, epoch + done) for epoch in range(8) for done in (0, 1)]
    lines = [bar(n, 50, label=f"Epoch: {epoch}, train loss: 0.5: ") for epoch, n in drawn]
    assert booked(lines).last_step == 8


def test_a_counter_in_a_dump_of_settings_is_no_step(read, at):
    flags = "'train': None, 'lr': None, 'fp16': False, 'cpu': False"
    lines = [f"{at(60 * n)} {{{flags}, 'loss': 0.1, 'step': {n}}}" for n in range(12)]
    assert read(lines)["steps"].is_empty()


def test_a_count_over_all_epochs_beats_one_within_them(booked, at):
    lines = [f"{at(n)} all_iter={n}, cur_iter={n - 1}, loss=0.5" for n in range(50, 500, 50)]
    assert booked(lines).last_step == 450


def test_a_first_line_that_the_loop_prints_too_opens_no_launch(booked, at):
    lines = []
    for n in range(40):
        lines.append(f"{at(200 * n)} INFO Loading train dataset from shard.pt")
        lines += [f"{at(200 * n + 1)} INFO Step {100 * n}; loss 0.5"] * (n % 5 == 4)
    assert booked(lines).attempts == 1


def test_tracebacks_that_training_kept_surviving_do_not_end_it(booked, at):
    caught = [
        "Traceback (most recent call last):",
        '  File "a.py", line 4, in parse',
        "KeyError: 1",
    ]
    lines = [line for n in range(1, 9) for line in (f"{at(9 * n)} step {n} loss 0.5", *caught)]
    assert booked(lines).interruptions == 0


def test_a_trackers_run_time_is_the_wall_of_its_undated_console(read):
    folder = "wandb/run-20260302_080000-abcdefgh/files"
    lines = [f"iter {n}: loss 2.5, time 1000.00ms, mfu 1.00%" for n in range(300)]
    summary = json.dumps({"_step": 2, "_timestamp": 1772438700, "_wandb": {"runtime": 330}})
    readings = read(lines, f"{folder}/output.log"), read(summary, f"{folder}/wandb-summary.json")
    [run] = pipeline.analyze(readings).runs
    assert (run.last_step, run.totals().wall_s) == (299, pytest.approx(330))


def test_lightning_without_a_bar_may_have_trained(booked):
    run = booked([OPENED, "GPU available: True (cuda), used: True", "Killed", CLOSED.format(12)])
    assert (run.wall_s, run.goodput, run.interruptions) == (720, None, 1)


def rewritten_bars(total=40):
    """As the Trainer leaves them in standard error, while it prints a loss every ten steps."""
    return [bar(n, total, 2) for n in range(total + 1) for _ in range(1 + (n % 10 == 0))]


def test_a_bar_that_is_drawn_again_for_each_loss_counts_training_steps(booked):
    assert booked(rewritten_bars()).last_step == 40


def test_two_streams_of_unlike_names_are_one_launch_by_their_length(read):
    out = [*loss_lines(4), "{'train_runtime': 80.0, 'train_steps_per_second': 0.5}"]
    [run] = pipeline.analyze([read(out, "a.out"), read(rewritten_bars(), "error.err")]).runs
    assert (len(run.attempts), run.last_step, run.completed) == (1, 40, True)


def test_each_of_a_jobs_trainings_is_one_run_though_both_streams_show_it(read):
    out = [*loss_lines(4), "{'train_runtime': 80.0, 'train_steps_per_second': 0.5}"]
    readings = read(out * 2, "glue7084916.out"), read(rewritten_bars() * 2, "glue7084916.err")
    assert [run.totals().wall_s for run in pipeline.analyze(readings).runs] == [80, 80]


def test_standard_output_dates_a_crash_that_only_standard_error_shows(read, at):
    out = read([f"{at(0)} INFO Loading the data", f"{at(700)} INFO Ready"], "train.out")
    err = read(["Traceback (most recent call last):", "ValueError: no"], "train.err")
    [run] = pipeline.analyze([out, err]).runs
    assert (run.totals().wall_s, len(run.incidents)) == (700, 1)


def test_two_tracker_runs_with_one_seed_are_two_launches(read):
    lines = [f"iter {n}: loss {9 - n}.5, time 1000.00ms, mfu 1.00%" for n in range(8)]
    paths = (f"wandb/run-20260302_0{hour}0000-abcdefg{hour}/files/output.log" for hour in (8, 9))
    runs = pipeline.analyze([read(lines, path) for path in paths]).runs
    assert sum(len(run.attempts) for run in runs) == 2


def test_a_date_in_the_path_settles_day_and_month(read):
    lines = [f"04/01/2026 08:00:{n:02} - INFO - step {n} loss 0.5" for n in range(1, 9)]
    assert read(lines, "run-20260401/train.log")["steps"]["time"][0] == 1775030401


def test_do_train_false_is_only_the_trainers_default(booked):
    lines = ["do_train=False,", "Traceback (most recent call last):", "ValueError: no"]
    assert booked(lines).interruptions == 1


def test_the_epoch_is_the_number_that_rises_by_one_as_the_counter_falls(booked, at):
    lines = [
        f"{at(100 * epoch + n)} Train: [{epoch}/3][{n}/100] eta {3 * (n == 0)}:00:00 loss 0.5"
        for epoch in range(3)
        for n in range(0, 100, 5)
    ]
    assert (booked(lines).attempts, booked(lines).last_step) == (1, 295)


def test_a_search_for_the_learning_rate_completes_nothing_and_seff_gives_the_wall(booked):
    run = booked(
        [
            "GPU available: True (cuda), used: True",
            bar(100, label="Finding best initial lr: ") + "`Trainer.fit` stopped: `max_steps=100`",
            "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-02T09:00:00 DUE TO TIME LIMIT",
            *("JOB STATISTICS", "==============", "Job ID: 7", "Job Wall-clock time: 00:40:26"),
        ]
    )
    assert (run.completed, run.wall_s, run.goodput) == (False, 2426, None)
