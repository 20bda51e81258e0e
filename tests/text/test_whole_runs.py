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


def test_torchtitan_stages_its_saves(booked, at):
    log = Console(at, "[titan] %Y-%m-%d %H:%M:%S,000 - root - INFO - ")
    for steps in (range(1, 26), range(21, 41)):
        log.say("Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard=8, tp=1")
        log.say("Checkpointing active. Checkpoints will be loaded from and saved to /ckpt/a")
        if steps[0] > 1:
            log.say("Loading the checkpoint from /ckpt/a/step-20.")
        log.say(f"Training starts at step {steps[0]}", after=10)
        for step in steps:
            log.say(f"step: {step:2}  loss:  2.50000  grad_norm:  1.0000  memory: 4GiB", after=10)
            if step == 20:
                log.say("Staging the checkpoint.")
                log.say("Finished staging the checkpoint in 30.00 seconds.", after=30)
            if step == 30:
                log.say("validate step: 30  loss:  2.6000", after=70)
        log.kill() if steps[0] == 1 else log.say("Training completed")
    assert figures(booked(log.lines)) == EXPECTED


def fairseq(log, steps, as_json):
    def say(logger, text, after=0):
        log.say(f"[{logger}][INFO] - {text}" if as_json else f" | INFO | {logger} | {text}", after)

    say("fairseq_cli.train", "{'_name': None, 'checkpoint': {'save_dir': '/ckpt/a'}}")
    if steps[0] > 1:
        say("fairseq.trainer", "Loaded checkpoint /ckpt/a/last.pt (epoch 1 @ 20 updates)", 10)
    for step in steps:
        simple = f"epoch 001:  {step} / 40 loss=2.5, num_updates={step}, lr=0.001"
        say("train_inner", f'{{"loss": "2.5", "num_updates": "{step}"}}' if as_json else simple, 10)
        if step == 20:
            say("fairseq_cli.train", 'begin validation on "valid" subset')
            simple = "epoch 001 | valid on 'valid' subset | loss 2.6 | num_updates 20"
            say("valid", '{"valid_num_updates": "20"}' if as_json else simple, after=70)
            say("fairseq.checkpoint_utils", "Preparing to save checkpoint for epoch 1 @ 20 updates")
            saved = "Saved checkpoint /ckpt/a/last.pt (epoch 1 @ 20 updates, score 2.6)"
            say("fairseq.checkpoint_utils", f"{saved} (writing took 30.0 seconds)", after=30)
    if steps[-1] == 40:
        say("fairseq_cli.train", "done training in 200.0 seconds")


@pytest.mark.parametrize("as_json", [True, False])
def test_fairseq(booked, at, as_json):
    log = Console(at, "[%Y-%m-%d %H:%M:%S,000]" if as_json else "%Y-%m-%d %H:%M:%S")
    fairseq(log, range(1, 26), as_json)
    log.kill()
    fairseq(log, range(21, 41), as_json)
    assert figures(booked(log.lines)) == EXPECTED


def mmengine(log, steps, length=20, folder="/exp/a"):
    log.say("\nSystem environment:\n    GPU number: 8")
    log.say(f"Config:\ntrain_cfg = dict(max_epochs=2)\nwork_dir = '{folder}'")
    if steps[0] > 1:
        log.say(f"Load checkpoint from {folder}/epoch_1.pth", after=10)
        log.say("resumed epoch: 1, iter: 20")
    log.say(f"Checkpoints will be saved to {folder}.")
    for step in steps:
        epoch, within = divmod(step - 1, length)
        place = f"[{epoch + 1}][{within + 1:2}/{length}]"
        log.say(f"Epoch(train) {place}  time: 10.0000  data_time: 0.1000  loss: 2.5000", after=10)
        if step == 20:
            log.say("Saving checkpoint at 1 epochs")
            log.say("Epoch(val) [1][5/7]    eta: 0:00:20  time: 10.0000  data_time: 0.1", after=80)
            log.say("Epoch(val) [1][7/7]    coco/bbox_mAP: 0.4000  time: 10.0000", after=20)


MMENGINE = "%Y/%m/%d %H:%M:%S - mmengine - INFO - "


def test_mmengine_saves_and_validates_in_one_pause(booked, at):
    log = Console(at, MMENGINE)
    mmengine(log, range(1, 26))
    log.kill()
    mmengine(log, range(21, 41))
    assert figures(booked(log.lines)) == EXPECTED


def test_each_launch_has_its_own_length_of_epoch(read, at):
    log = Console(at, MMENGINE)
    mmengine(log, range(1, 11), length=4)
    mmengine(log, range(1, 11), length=7, folder="/exp/b")
    assert read(log.lines)["steps"]["step"].to_list() == [*range(1, 11)] * 2


@pytest.mark.parametrize(
    ("last_line", "ending"),
    [("", "completed"), ("Traceback (most recent call last):", "crashed")],
)
def test_the_save_of_the_last_epoch_completes_a_run(last_line, ending, read, said, at):
    log = Console(at, MMENGINE)
    mmengine(log, range(1, 39))
    log.say("Saving checkpoint at 2 epochs", after=20)
    reading = read([*log.lines, last_line])
    assert said(reading, "save_start", "step") == [(20,), (40,)]
    assert said(reading, "end", "name") == [(ending,)]


def test_mmcv_times_a_validation_by_its_bar(booked, at):
    log = Console(at, "%Y-%m-%d %H:%M:%S,000 - mmdet - INFO - ")
    log.say("Start running, host: ada@n1, work_dir: /exp/a")
    for step in range(40):
        place = f"[{step // 20 + 1}][{step % 20 + 1}/20]"
        log.say(f"Epoch {place}\tlr: 1e-04, time: 10.0, data_time: 0.1, loss: 2.5", after=10)
        if step == 19:
            log.say("Saving checkpoint at 1 epochs")
            bars = (f"\r[>] {done}/7, 0.1 task/s, elapsed: {10 * done}s" for done in range(1, 8))
            log.print("".join(bars), after=100)
            log.say("Epoch(val) [1][7]\tbbox_mAP: 0.4000")
    assert figures(booked(log.lines)) == EXPECTED | {"attempts": 1, "lost_steps": 0}


def detectron2(log, steps):
    log.say("detectron2 INFO: Rank of current process: 0. World size: 8")
    log.say("detectron2 INFO: Full config saved to /exp/a/config.yaml")
    if steps[0]:
        log.say("fvcore INFO: [Checkpointer] Loading from /exp/a/model_0000019.pth ...")
    log.say(f"d2.engine.train_loop INFO: Starting training from iteration {steps[0]}", after=10)
    for step in steps:
        log.now += 10
        if step == 19:
            log.say("fvcore INFO: Saving checkpoint to /exp/a/model_0000019.pth")
            log.say("d2.evaluation.evaluator INFO: Start inference on 7 batches", after=30)
            log.say("d2.engine.defaults INFO: Evaluation results for val in csv format:", after=70)
        log.say(f"d2.utils.events INFO:  eta: 0:01:00  iter: {step}  total_loss: 2.5  lr: 0.001")


def test_detectron2_saves_and_evaluates_before_it_prints_the_step(booked, at):
    log = Console(at, "[%m/%d %H:%M:%S] ")
    detectron2(log, range(25))
    log.kill()
    detectron2(log, range(20, 40))
    assert figures(booked(log.lines)) == EXPECTED


def nanotron(log, steps):
    log.say("Config(general=GeneralArgs(project='lab',")
    log.say("  checkpoints=CheckpointsArgs(checkpoints_path=PosixPath('/ckpt/a'),")
    log.say("Loading weights from /ckpt/a/20" if steps[0] > 1 else "No checkpoint path provided.")
    log.say(f"mbs: 2 | train_steps: 40 | start_iteration_step: {steps[0] - 1}", after=10)
    for step in steps:
        timing = "consumed_tokens: 1M | elapsed_time_per_iteration_ms: 10K"
        log.say(f"iteration: {step} / 40 | {timing} | lm_loss: 2.5", after=10)
        if step == 20:
            log.say("Saving checkpoint at /ckpt/a/20")
            log.now += 30


def test_nanotron_writes_the_month_first(booked, at):
    log = Console(at, "%m/%d/%Y %H:%M:%S [INFO|DP=0|PP=0|TP=0]: ")
    nanotron(log, range(1, 26))
    log.now += 200
    nanotron(log, range(21, 41))
    run = booked(log.lines)
    assert figures(run) == EXPECTED | {"evaluation": 0}
    assert run.start.startswith("2026-03-02")


def test_deepspeed_around_a_loop(booked, at):
    log = Console(at, "[%Y-%m-%d %H:%M:%S,000] [INFO] [logging.py:96:log_dist] [Rank 0] ")
    file = "/ckpt/a/global_step20/mp_rank_00_model_states.pt"
    for steps in (range(1, 26), range(21, 41)):
        log.say("DeepSpeed info: version=0.16.0, git-hash=unknown")
        if steps[0] > 1:
            log.say(f"[Torch] Loading checkpoint from {file}...")
            log.say(f"[Torch] Loaded checkpoint from {file}.", after=10)
        for step in steps:
            log.say(f"step={step}, skipped=0, lr=[0.001], mom=[(0.9, 0.95)]", after=10)
            if step == 20:
                log.say("[Torch] Checkpoint global_step20 is about to be saved!")
                log.say(f"Saving model checkpoint: {file}")
                log.say("[Torch] Checkpoint global_step20 is ready now!", after=30)
            if step == 30:
                log.print("validation loss 2.6", after=70)
        if steps[0] == 1:
            log.kill()
    assert figures(booked(log.lines)) == EXPECTED


def verl(log, steps, inside):
    log.say("Started a local Ray instance.")
    log.print("'default_local_dir': '/ckpt/a',")
    log.print("Resuming from /ckpt/a/global_step_20" if steps[0] > 1 else "Training from scratch")
    for step in steps:
        name, seconds = {20: ("save_checkpoint", 30), 30: ("testing", 70)}.get(step, ("adv", 0))
        timers = [f"timing_s/{name}:{seconds}.0", f"timing_s/step:{10 + seconds * inside}.0"]
        if step == 20:
            log.print("local_global_step_folder: /ckpt/a/global_step_20")
        timing = " - ".join(timers if inside else reversed(timers))
        log.print(f"step:{step} - actor/pg_loss:0.01 - {timing}", after=10 + seconds)


@pytest.mark.parametrize("inside", [True, False])
def test_verl_times_its_pauses_inside_or_outside_the_step(booked, at, inside):
    log = Console(at, "%Y-%m-%d %H:%M:%S,000\tINFO worker.py:1 -- ")
    verl(log, range(1, 26), inside)
    log.kill()
    verl(log, range(21, 41), inside)
    assert figures(booked(log.lines)) == EXPECTED


def test_composer_is_timed_by_its_speed_monitor(booked):
    lines = ["composer_version: 0.30.0"]
    for step in range(1, 41):
        hours = (36 * step + 72 * (step > 30)) / 3600
        lines += [f"[batch={step}/40]:", "\t Train loss/train/total: 2.5000"]
        lines += [f"\t Train time/total: {hours:.4f}"]
        lines += ["[Eval batch=7/7] Eval on eval data:"] * (step == 30)
    run = booked(lines)
    assert (run.last_step, run.completed) == (40, True)
    assert (run.seconds["productive"], run.seconds["evaluation"]) == pytest.approx((1440, 72))


def test_nemo_1_counts_by_its_bar(booked, at):
    lines = [f"[NeMo I {at(0)} exp_manager:396] Experiments will be logged at /exp/a"]
    for step in range(1, 41):
        spent = 10 * step + 100 * (step > 20)
        clock = f"{spent // 60:02}:{spent % 60:02}"
        lines += [f"Epoch 0: : 5%|#| {step}/40 [{clock}<01:00, reduced_train_loss=2.500]"]
        if step == 20:
            lines += ["Validation DataLoader 0: 100%|#| 7/7 [01:10<00:00,  0.10it/s]"]
            lines += [
                "Epoch 0, global step 20: 'val_loss' reached 2.6 (best 2.6), "
                "saving model to '/exp/a/gpt-step=20.ckpt' as top 1"
            ]
    assert figures(booked(lines)) == EXPECTED | {"attempts": 1, "lost_steps": 0}
