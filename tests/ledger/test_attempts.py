"""Which lines make an attempt, and which attempts make a run."""

from tests.ledger.building import T0, Log, booked, correction, export, one_run, spent


def test_per_rank_files_and_repeated_files_are_one_attempt():
    ranks = [
        Log(f"rank{rank}.log", at=rank / 10).launch().steps(30, loss=2 + rank, rank=rank).save()
        for rank in range(4)
    ]
    run = one_run(*ranks, ranks[0], Log("copy/rank0.log").launch().steps(20))
    assert (len(run.attempts), run.steps.height, run.checkpoints) == (1, 30, 1)
    assert len(run.attempts[0].spans) == 5


def test_two_jobs_that_train_at_once_in_one_folder_are_two_runs():
    first = Log("a.out", job_id="1").launch().steps(30)
    second = Log("b.out", job_id="2").launch().steps(30, loss=3.0)
    assert len(booked(first, second).runs) == 2


def test_a_rotated_log_goes_on_in_the_next_file():
    older = Log("train.log.1").launch().steps(30)
    newer = Log("train.log", at=360)
    newer.step = 30
    run = one_run(older, newer.steps(30).end("completed"))
    assert (len(run.attempts), spent(run)) == (1, {"productive": 600, "startup": 60})


def test_standard_error_is_shared_out_among_the_launches_of_its_job():
    out = Log("job.out").launch().steps(20).save().wait(700).launch(20).steps(20)
    err = Log("job.err", at=880).end().wait(400).end("time_limit")
    run = one_run(out, err)
    assert [attempt.ending for attempt in run.attempts] == ["crashed", "time_limit"]
    assert (spent(run)["detect"], spent(run)["wait"]) == (640, 100)


def test_lines_long_after_an_ending_are_the_next_launchs_though_none_is_announced():
    log = Log().launch().steps(20).save().end().wait(5).say("alive").wait(3000).say("alive")
    run = one_run(log.wait(50).steps(10))
    assert (spent(run)["wait"], spent(run)["initialise"]) == (3000, 50)


def test_an_error_that_training_survived_ends_nothing():
    run = one_run(Log().launch().steps(20).end().steps(20))
    assert (len(run.attempts), run.incidents) == (1, ())


def test_a_counter_that_goes_back_unannounced_is_a_restart():
    log = Log().launch().steps(20).save().steps(10).wait(200)
    log.step = 20
    run = one_run(log.steps(20))
    assert (len(run.attempts), run.lost_steps) == (2, 10)


def test_a_completed_run_stays_open_only_for_a_resume():
    def completed():
        return Log().launch().steps(20).save().end("completed").wait(100)

    assert len(booked(completed().launch().steps(20)).runs) == 2
    assert [i.planned for i in one_run(completed().launch(20).steps(20)).incidents] == [True]


def test_nameless_attempts_chain_where_one_resumes_from_another():
    first = Log("x/a.log").launch(folder=None).steps(30).save().end()
    second = Log("y/b.log", at=900).launch(30, folder=None).steps(30)
    stranger = Log("z/c.log", at=5000).launch(900, folder=None).steps(30)
    assert [len(run.attempts) for run in booked(stranger, second, first).runs] == [2, 1]


def test_a_crash_loop_that_names_a_new_folder_each_time_is_one_run():
    log = Log()
    for number in range(3):
        log.launch(folder=f"/out/{number}", run_name="demo").steps(1).end().wait(30)
    assert len(one_run(log).failures) == 3


def test_a_row_sets_the_launch_the_end_and_the_servers():
    log = Log("slurm-7.out", at=30, job_id="7").launch().steps(30)
    run = one_run(log, export((7, "NODE_FAIL", 0, 500), (7, "COMPLETED", 9e7, 9.1e7)))
    assert spent(run) == {"productive": 300, "startup": 90, "detect": 110}
    assert (run.attempts[0].nodes, run.accelerators) == (("gpu1", "gpu2"), 16)


def test_a_row_joins_by_time_only_where_no_other_fits():
    log = Log(at=30).launch().steps(30)
    assert one_run(log, export((7, "FAILED", 0, 500))).attempts[0].job_id == "7"
    two = export((7, "FAILED", 0, 500), (8, "FAILED", 10, 600))
    assert one_run(log, two).attempts[0].job_id is None


def test_a_job_of_the_run_without_a_log_is_unknown_time():
    first = Log("1.out", job_id="1").launch().steps(30).save().end()
    third = Log("3.out", at=2000, job_id="3").launch(30).steps(10)
    rows = export((1, "FAILED", 0, 380), (2, "FAILED", 500, 1500), (3, "TIMEOUT", 2000, 2160))
    run = one_run(first, third, rows)
    assert (spent(run)["unknown"], spent(run)["wait"]) == (1000, 620)
    assert run.totals().unheld_hours == 620 * 16 / 3600


def test_the_newest_export_wins():
    earlier = export((1, "RUNNING", 0, None), path="z.txt")
    jobs = booked(earlier, export((1, "FAILED", 0, 100), path="a.txt")).jobs
    assert jobs["state"].to_list() == ["FAILED"]


def test_people_can_split_and_merge_runs():
    log = Log().launch(model="a").steps(30).save().end().wait(100).launch(30).steps(30).save()
    other = Log("other.log", at=2000).launch(60, folder="/ckpt/moved", model="b").steps(10)
    split, merge = correction("split", 600), correction("merge", 100, other_time=T0 + 2100)
    assert [len(run.attempts) for run in booked(log, other, corrections=[split]).runs] == [1, 1, 1]
    merged = booked(log, other, corrections=[merge])
    assert spent(merged.runs[0])["productive"] == 700
    assert all(merged.run(run.id) is merged.runs[0] for run in booked(log, other).runs)


def test_ids_keep_resolving_after_earlier_and_longer_logs():
    def later(steps):
        return Log("b.out", at=900).launch(30).steps(steps)

    before = one_run(later(10).end())
    after = booked(Log("a.out").launch().steps(30).save().end(), later(20).end())
    assert after.run(before.id) is after.runs[0]
    assert after.incident(before.incidents[0].id)[1].attempt == 1


def test_a_chain_of_jobs_is_a_run_whose_losses_are_assumed():
    rows = export((1, "NODE_FAIL", 0, 5000), (2, "COMPLETED", 5400, 9000))
    chain = correction("chain", 0, job_ids=("1", "2"), checkpoint_interval_s=1200)
    run = one_run(rows, corrections=[chain])
    assert spent(run) == {"productive": 8000, "lost_progress": 600, "wait": 400}
    assert set(run.entries.filter(account="lost_progress")["basis"]) == {"assumed"}
    assert (run.from_logs, len(run.failures)) == (False, 1)
