"""Logs whose plainest reading is wrong."""

import pytest

from trainledger import pipeline
from trainledger.clocks.timestamps import find_timestamps
from trainledger.readers.text import identity

CRASH = [
    "Traceback (most recent call last):",
    '  File "train.py", line 9, in <module>',
    "KeyError: 'label'",
]


def steps(first, last):
    return [f"step {n} loss {9 - n / 20:.4f}" for n in range(first, last + 1)]


@pytest.mark.parametrize(("between", "attempts"), [([], 1), (["Resuming from checkpoint a.pt"], 2)])
def test_steps_that_are_printed_again_are_no_restart(booked, between, attempts):
    aside = ["Mean loss so far is fine", "Writing the summary", "Shuffling", *between]
    run = booked([*steps(1, 40), *aside, *steps(21, 60)])
    assert (run.attempts, run.last_step) == (attempts, 60)


def test_a_crash_at_the_end_of_a_bare_bar_is_no_completion(booked):
    lines = [f"Training: {n * 2}%|#| {n}/50 [00:{n:02}<00:00, 1.00it/s]" for n in range(51)]
    assert booked(lines).completed
    crashed = booked([*lines, *CRASH])
    assert (crashed.completed, crashed.incidents[0]["category"]) == (False, "software")


def test_the_seconds_that_each_bar_rounds_away_do_not_add_up(booked):
    lengths_s = [1.1 + epoch % 5 / 5 for epoch in range(50)]
    lines = [
        f"Epoch {epoch}: {n}%|#| {n}/100 [00:{int(n * length_s / 100):02}<00:00, 9it/s, v_num=1]"
        for epoch, length_s in enumerate(lengths_s)
        for n in (0, 50, 100)
    ]
    assert booked(["GPU available: True", *lines]).wall_s == pytest.approx(sum(lengths_s), abs=2)


@pytest.mark.parametrize(
    ("output", "errors", "runs"),
    [("output.log", "error.err", 2), ("output.log", "error.log", 1), ("a.log", "a.err", 1)],
)
def test_names_that_anybody_uses_pair_only_as_mirror_images(read, output, errors, runs):
    found = pipeline.analyze([read(steps(1, 40), output), read(CRASH, errors)])
    assert len(found.runs) == runs


@pytest.mark.parametrize(
    "line",
    [
        "é2026-03-02 08:00:01,5 CEST --output_dir /a/b",
        "I0302 08:00:01.123 x.py] Total params: 1,200",
        "Mon Mar  2 08:00:01 PM UTC 2026 lr=0.1 loss: 2.5",
        "eta 1:02:03, 2 févr. 2026 08:00:01+01:00 Namespace(seed=3, RUN_NAME='x')",
        "12026-03-02 08:00:01Zz my_lr: 4",
    ],
)
def test_a_line_reads_the_same_alone_as_among_many(line):
    many = [line, "x" * 5000]
    assert find_timestamps([line])[0] == find_timestamps(many)[0]
    alone, among = (identity.find_events([1, 2], texts) for texts in ([line], many))
    assert [(m.name, m.value) for m in alone] == [(m.name, m.value) for m in among]


def test_a_table_of_layers_is_no_training(booked):
    rows = [f"│ {n} │ net.loss_{'ab'[n % 2]} │ Linear │ 2.4 M │ train │" for n in range(40)]
    assert booked([*rows, *CRASH]).last_step is None


def test_bare_bars_between_epochs_of_step_lines_are_validations(booked):
    lines = []
    for epoch in range(4):
        lines += [
            f"Epoch: [{epoch}][{n:2}/10] Time 30.0 Loss {9 - n / 9:.3f}" for n in range(1, 11)
        ]
        lines += [f"{n * 2}%|#| {n}/50 [00:{n:02}<00:00, 1.00it/s]" for n in range(51)]
    run = booked(lines)
    assert (run.last_step, run.seconds["productive"]) == (40, 1200)


def test_a_bare_bar_that_takes_turns_with_validations_trains(booked):
    training = [f"{n * 2}%|#| {n}/50 [00:{n:02}<00:00, 1.00it/s]" for n in range(51)]
    validation = "Running validation: 100%|#| 9/9 [00:09<00:00, 1.00it/s]"
    assert booked([*training, validation] * 4).last_step == 200


@pytest.mark.parametrize(
    "line",
    [
        "Training complete. Best validation accuracy: 20.48%",
        "Training finished, model saved to out/final.pt",
        "Early stopping triggered after 50 epochs with no improvement.",
        "Epoch: 100%|##| 10/10 [09:20<00:00, 56.05s/it]",
    ],
)
def test_a_finish_counts_whatever_else_its_line_says(booked, line):
    assert booked([*steps(1, 40), line]).completed


def test_an_epochs_time_is_not_shared_with_the_launch_before_it(read):
    def epochs(count, timed):
        for epoch in range(1, count + 1):
            yield f"Epoch {epoch}/9 started"
            yield from (f"step={n}/100 loss={9 - epoch - n / 200:.3f}" for n in range(20, 101, 20))
            yield f"Epoch finished, avg_loss=0.5{', time=50.0s' * timed}"

    runs = pipeline.analyze([read([*epochs(9, False), *epochs(9, True)])]).runs
    assert sorted(run.totals().wall_s or 0 for run in runs) == [0, 450]


def test_a_later_launch_does_not_start_on_the_bars_of_the_one_before(read):
    def launch(pace_s):
        yield "Loading the data set"
        for epoch in range(3):
            for n in (30, 40):
                yield f"Epoch {epoch}: 9%|#| {n}/40 [{n * pace_s // 60:02}:00<?, 1it/s, loss=1.5]"

    runs = pipeline.analyze([read([*launch(6), *launch(12)])]).runs
    assert sum(run.totals().wall_s for run in runs) == 3 * 240 + 3 * 480


def test_the_first_validation_of_the_next_launch_does_not_fill_the_night(read, at):
    def epoch(number, seconds):
        yield f"{at(seconds)} - Average validation loss: 9.25"
        yield f"{at(seconds)} - Epoch {number}: Train Loss = {9 - number / 7:.3f}"

    ends = [(1, 600), (2, 1200), (3, 1800), (4, 2400), (1, 50_000), (2, 50_600), (3, 51_200)]
    runs = pipeline.analyze([read([line for end in ends for line in epoch(*end)])]).runs
    assert sum(run.totals().seconds["evaluation"] for run in runs) < 600


@pytest.mark.parametrize(("seeds", "runs"), [((11, 12), 2), ((11, 11), 1)])
def test_repetitions_with_other_seeds_are_other_runs(read, seeds, runs):
    def log(seed, folder):
        losses = [f"step {n} loss {9 - folder - n / 20:.4f}" for n in range(1, 21)]
        return read(
            [f"Global seed set to {seed}", "save_dir: /w/tuned", *losses, *CRASH],
            f"try-{folder}.log",
        )

    assert len(pipeline.analyze([log(seeds[0], 1), log(seeds[1], 2)]).runs) == runs


@pytest.mark.parametrize("epochs", [1, 2])
def test_one_or_two_epochs_with_a_loss_are_a_run(booked, epochs):
    lines = [f"epoch {n}: train loss :: 1.{90 - n}, dev acc :: 0.39" for n in range(1, epochs + 1)]
    assert booked(lines).last_step == epochs


def test_a_checkpoint_named_by_its_epoch_is_where_epochs_resume(read, said):
    epochs = [f"Epoch {n}: loss=0.{90 - n}" for n in range(5, 12)]
    reading = read(["Building the model", "Loading checkpoint: ./saved/run_epoch-4.pt", *epochs])
    assert said(reading, "restore_end", "step") == [(4,)]
