"""Two launches of each trainer, in the words and order of its logging code. All are synthetic.

Steps take 10 s. The first launch saves step 20 and is killed after step 25; the second ends at 40.
"""

import pytest

KILL = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT {} DUE TO NODE FAILURE ***"


class Console:
    def __init__(self, at, head):
        self.at, self.head, self.now, self.lines = at, head, 0, []

    def say(self, text, after=0):
        """A line with the logger's prefix."""
        self.now += after
        self.lines.append(self.at(self.now, self.head) + text)

    def print(self, text, after=0):
        self.now += after
        self.lines.append(text)

    def kill(self):
        self.print(KILL.format(self.at(self.now + 5, "%Y-%m-%dT%H:%M:%S")), after=200)


def figures(run):
    spent = {name: round(run.seconds[name]) for name in ("productive", "checkpoint", "evaluation")}
    return {"attempts": run.attempts, "lost_steps": run.lost_steps, **spent}


EXPECTED = {"attempts": 2, "lost_steps": 5, "productive": 400, "checkpoint": 30, "evaluation": 70}


def olmo(log, steps):
    log.say("CLI environment prepared")
    log.say("Building model...", after=10)
    if steps[0] == 1:
        log.say("Saving pre-train checkpoint...", after=10)
        log.say("Checkpoint saved to /ckpt/a/step0", after=10)
        log.say("Attempting to load pre-train checkpoint...")
    else:
        log.say(f"Loading checkpoint from /ckpt/a/step{steps[0] - 1}...", after=10)
    log.say("Checkpoint successfully loaded", after=10)
    log.say("Starting training...")
    for step in steps:
        log.say(f"[step={step}/40,epoch=0]\n    train/CrossEntropyLoss={9 - step / 10:.3f}", 10)
        if step == 20:
            log.say("Saving checkpoint...")
            log.say("Checkpoint saved to /ckpt/a/step20", after=30)
        if step == 30:
            for name in ("c4", "pile"):
                log.say(f"Running evaluation for '{name}'...")
                log.say("[eval_step=1/1]", after=35)
                log.say(f"{name}\n    eval/{name}/CrossEntropyLoss=3.100")


OLMO = "%Y-%m-%d %H:%M:%S.000\tn1:0\tolmo.train:880\tINFO\t"


def test_olmo(booked, at):
    log = Console(at, OLMO)
    olmo(log, range(1, 26))
    log.kill()
    olmo(log, range(21, 41))
    log.say("Training complete")
    assert figures(booked(log.lines)) == EXPECTED


def test_olmo_goes_on_for_some_steps_after_it_is_cancelled(booked, at):
    log = Console(at, OLMO)
    olmo(log, range(1, 16))
    log.lines.insert(
        -10, at(90, OLMO) + "Run canceled due to time limit, stopping in 10 more steps..."
    )
    log.say("Training complete")
    run = booked(log.lines)
    assert (run.attempts, run.interruptions, run.failures) == (1, 1, 0)


def test_olmos_small_and_large_numbers(read, at):
    norms = ("9.5e-05", "9.50E-05", "1,004", "2.500B")
    lines = [f"{at(n)} [step={n}/9]\n    optim/total grad norm={v}" for n, v in enumerate(norms, 1)]
    assert read(lines)["steps"]["grad_norm"].to_list() == pytest.approx(
        [9.5e-5, 9.5e-5, 1004, 2.5e9]
    )


def olmo_core(log, steps, background):
    log.say("Building model...")
    if steps[0] > 1:
        log.say("Loading checkpoint from '/ckpt/a/step20'...", after=10)
        log.say("Will resume training from step 20, epoch 1", after=10)
        log.say("Checkpoint successfully loaded")
    log.say("Training for 40 steps", after=10)
    log.say("Dry-run complete", after=10)
    for step in steps:
        log.now += 10
        if step == 20 and background:
            log.say("Saving checkpoint for step 20 to '/ckpt/a/step20' asynchronously...")
            log.now += 30
        elif step == 20:
            log.say("Saving checkpoint for step 20 to '/ckpt/a/step20'...")
            log.say("Checkpoint saved", after=30)
        if step == 30:
            log.say("Running lm evals...")
            log.say("[eval=lm,step=5/5]", after=70)
            log.say("Finished lm evals in 70.0 seconds. Metrics:\n    c4/CE loss=3.100")
        log.say(f"[step={step}/40,epoch=1,eta=2m]\n    train/CE loss={9 - step / 10:.3f}")
        if step == 23 and background and steps[0] == 1:
            log.say("Checkpoint for step 20 saved successfully")


@pytest.mark.parametrize("background", [False, True])
def test_olmo_core_saves_and_evaluates_before_it_prints_the_step(booked, at, background):
    log = Console(at, OLMO.replace("olmo.", "olmo_core."))
    olmo_core(log, range(1, 26), background)
    log.kill()
    olmo_core(log, range(21, 41), background)
    log.say("Training complete")
    assert figures(booked(log.lines)) == EXPECTED


NEMO = "[NeMo I %Y-%m-%d %H:%M:%S nemo_logging:393] "


def nemo(log, steps, validated=()):
    saved = "/exp/checkpoints/model_name=0--val_loss=0.00-step=19-consumed_samples=160.0-last.ckpt"
    log.say("Experiments will be logged at /exp")
    log.print("GPU available: True (cuda), used: True")
    if steps[0]:
        log.print(f"Restoring states from the checkpoint path at {saved}")
        log.print(f"Restored all states from the checkpoint at {saved}")
    log.print("Sanity checking Validation: iteration 2/2")
    log.say("Setting up optimizer", after=60)
    for step in steps:
        log.print(
            f"Training epoch {step // 30}, iteration {step % 30}/39 | lr: 2e-05 | global_step: "
            f"{step} | reduced_train_loss: {9 - step / 10:.4} | train_step_timing in s: 10",
            after=10,
        )
        if step in validated:
            log.print("Validation: iteration 1/2\nValidation: iteration 2/2", after=70)
        if step == 19 or step in validated:
            times = "Start time: 1.1s : Save duration: 30.000s"
            log.say(f"Global Checkpoint Save : Rank: 0 : Iteration: {step} : {times}", after=30)
            log.say(f"Scheduled async checkpoint save for {saved}")
        if step == 22 and not steps[0]:
            log.say("Async checkpoint save for step 20 finalized successfully.")


def test_nemo(booked, at):
    log = Console(at, NEMO)
    nemo(log, range(25))
    assert booked(log.lines).unsaved_steps == 5
    log.kill()
    nemo(log, range(20, 40))
    log.print("`Trainer.fit` stopped: `max_steps=40` reached.")
    log.say("Async finalization time took 0.001 s")
    assert figures(booked(log.lines)) == EXPECTED | {"evaluation": 0}


def test_nemo_validates_without_a_stamp_before_it_saves(booked, at):
    log = Console(at, NEMO)
    nemo(log, range(40), validated=(27, 34))
    spent = booked(log.lines).seconds
    assert [spent[name] for name in ("productive", "checkpoint", "evaluation")] == [400, 90, 140]


def test_nemos_progress_bar(read, at):
    text = f"[NeMo I {at(0)} exp_manager:396] Experiments will be logged at /exp\n"
    for step in range(12_001, 12_041):
        minutes, seconds = divmod(10 * (step - 12_000), 60)
        text += 2 * (
            f"\rEpoch 0: :  60%|###  | {step}/20000 [{minutes:02}:{seconds:02}<2:56:09, v_num=0, "
            f"reduced_train_loss={step % 7 + 1}.250, global_step=1.2e+4, consumed_samples=9.6e+4, "
            "train_step_timing in s=10.00, val_loss=0.0917]"
        )
    steps = read(text + "\n")["steps"]
    assert steps.select("step", "loss").rows()[:2] == [(12_001, 4.25), (12_002, 5.25)]
    assert steps["time"].diff().drop_nulls().unique().to_list() == [10]


def maxtext(log, steps):
    for name, value in {"checkpoint_dir": "gs://b/a/checkpoints/", "steps": 40}.items():
        log.say(f"Config param {name}: {value}")
    log.say("System Information: Jax Version: 0.9.2", after=1)
    log.say("Num_devices: 16, shape (1, 16)")
    if steps[0]:
        log.say("restoring from this run's directory step 19", after=10)
    else:
        log.say("No existing checkpoints found, not restoring checkpoint.")
    log.now += 50
    for step in steps:
        log.now += 10
        if step == 19:
            log.say("Waiting for step 19 to finish before checkpoint...")
            log.say("Waited 0.1 seconds for step 19 to finish before starting checkpointing.")
            log.say("Started an asynchronous checkpoint save for step 19", after=30)
        if step == 30:
            log.say("Starting eval after train step 30")
            log.say("Completed eval after train step 30, loss=2.3", after=70)
        kind = "profiler activation/deactivation " * (step == 24)
        timing = "seconds: 10.000, " * (not kind)
        log.say(f"completed {kind}step: {step}, {timing}total_weights: 8, loss: 2.1, lm_loss: 2.0")


def test_maxtext(booked, at):
    log = Console(at, "I%m%d %H:%M:%S.000000 1401 metric_logger.py:181] ")
    maxtext(log, range(25))
    log.say("Training stopped: Job is preempted.", after=5)
    log.now += 200
    maxtext(log, range(20, 40))
    run = booked(log.lines)
    assert (figures(run), run.interruptions, run.failures) == (EXPECTED, 1, 0)


def test_maxtext_prints_a_step_only_once_the_next_is_under_way(booked, at):
    log = Console(at, "I%m%d %H:%M:%S.000000 1401 metric_logger.py:181] ")
    log.say("System Information: Jax Version: 0.9.2")
    log.now = 70
    for step in range(40):
        if step == 19:
            log.say("Waited 10 seconds for step 20 to finish before starting checkpointing.", 10)
            log.say("Started an asynchronous checkpoint save for step 20", after=30)
        log.say(f"completed step: {step}, seconds: 10.000, loss: 2.1")
        log.now += 10 * (step != 19)
    spent = booked(log.lines).seconds
    assert (spent["productive"], spent["checkpoint"], spent["idle"]) == (400, 30, 0)


def neox(log, steps, old):
    log.print("NeoXArgs.from_ymls() ['a.yml']")
    log.say("cmd = python -m deepspeed.launcher.launch train.py")
    log.print("NeoXArgs.configure_distributed_args() using world size: 8")
    log.print("  save ............................ /scratch/default-sizes/run-a/checkpointsupdated")
    log.say("DeepSpeed info: version=0.12.4", after=60)
    log.print(f"Loading checkpoint and starting from iteration {steps[0] - 1}\ntraining ...")
    for step in steps:
        log.say(f"[Rank 0] step={step}, skipped=0, lr=[0.0001], mom=[[0.9, 0.95]]", after=10)
        log.print(
            f" samples/sec: 3.200 | iteration {step:8}/      40 | elapsed time per iteration (ms): "
            f"{10000 + 30000 * (step == 21 > steps[0]) + 70000 * (step == 31)}.0 | learning rate: "
            "1.000E-04 | approx flops per GPU: 150.3TFLOPS | lm_loss: 7.123456E+00 |"
        )
        if step == 20:
            if not old:
                log.say("[Torch] Checkpoint global_step20 is about to be saved!")
            log.say("[Rank 0] Saving model checkpoint: /c/global_step20/mp_rank_00_model_states.pt")
            log.say("zero checkpoint saved /c/global_step20/zero_pp_rank_0_optim_states.pt", 30)
            if not old:
                log.say("[Torch] Checkpoint global_step20 is ready now!")
        if step == 30:
            log.print(" validation results at iteration 30 | lm_loss value: 6.9E+00 | ", after=70)


@pytest.mark.parametrize("old", [False, True])
def test_neox(booked, read, said, at, old):
    log = Console(at, "[%Y-%m-%d %H:%M:%S,000] [INFO] [logging.py:96:log_dist] ")
    neox(log, range(1, 26), old)
    log.kill()
    neox(log, range(21, 41), old)
    folder = ("checkpoint_dir", "/scratch/default-sizes/run-a/checkpoints")
    assert folder in said(read(log.lines), "setting", "name", "value")
    assert figures(booked(log.lines)) == EXPECTED
