"""The books are held against what else the logs say."""

import pytest

from tests.ledger.building import T0, Log, export, one_run, spent
from trainledger.ledger.accounts.unknowns import Unknown
from trainledger.units import DAY, HOUR
from trainledger.views.notices import WORDINGS


def reason(run):
    return run.trust.level, run.trust.reason.code


def test_stamped_steps_that_pass_every_check_are_measured():
    log = Log().launch().steps(100).say("end", name="completed", duration_s=1000)
    assert reason(one_run(log)) == ("measured", "stamped_steps")


def test_every_kind_of_unknown_time_says_what_would_settle_it():
    assert all(WORDINGS[f"unknown_{why.name.lower()}"].remedy for why in Unknown)


def test_a_completed_run_without_a_step_line_is_unknown_and_not_all_start_up():
    run = one_run(Log().say("launch").end("completed", after=600))
    assert (run.totals().goodput, reason(run)) == (None, ("unknown", "unknown_unseen_steps"))


@pytest.mark.parametrize("total_s", [100, 9000])
def test_the_trainers_own_total_can_contradict_the_steps(total_s):
    run = one_run(Log().launch().steps(100).say("end", name="completed", duration_s=total_s))
    assert (run.totals().goodput, reason(run)) == (None, ("unknown", "unknown_total_disagrees"))


def test_reported_durations_that_overflow_their_job_are_not_squeezed_in():
    log = Log().launch().steps(100, stamped=False).end("completed")
    for row in log.rows["steps"]:
        row["duration_s"] = 100.0
    assert reason(one_run(log)) == ("unknown", "unknown_durations_disagree")


def test_time_that_an_unknown_trainers_durations_leave_out_is_no_hang():
    log = Log(inferred=True).say("launch").steps(100, stamped=False).end("time_limit", 5 * HOUR)
    assert spent(one_run(log)) == {"productive": 1000, "unknown": 5 * HOUR}


def test_steps_after_the_schedulers_end_are_unknown():
    log = Log("7.out", job_id="7").launch().steps(300)
    run = one_run(log, export((7, "COMPLETED", 0, 2060)))
    assert spent(run) == {"startup": 60, "productive": 2000, "unknown": 1000}
    assert reason(run) == ("estimated", "unknown_outside_job")


def test_a_silence_of_days_between_two_steps_is_no_hang_that_recovered():
    run = one_run(Log().launch().steps(30).wait(3 * DAY).steps(30))
    assert spent(run) == {"startup": 60, "productive": 600, "unknown": 3 * DAY}


def test_a_long_wait_counts_from_when_the_next_job_was_submitted():
    crashed = Log("1.out", job_id="1").launch().steps(30).save().end()
    resumed = Log("2.out", at=380 + 5 * DAY, job_id="2").launch(30)
    resumed.say("setting", name="submitted", time=T0 + 380 + 3 * DAY).steps(30)
    seconds = spent(one_run(crashed, resumed))
    assert (seconds["unknown"], seconds["wait"]) == (3 * DAY, 2 * DAY)


def test_one_slow_step_in_a_sparse_log_was_slow_once():
    log = Log().steps(200, every=10, stamped=False, sampled=True)
    log.rows["steps"][9]["duration_s"] = 50.0
    assert one_run(log).totals().wall_s == pytest.approx(2040)


def test_stamps_of_a_buffered_rank_do_not_squeeze_the_steps():
    log = Log().launch()
    for burst in range(4):
        log.now = T0 + 60 + 250 * (burst + 1)
        log.say("alive").steps(25, stamped=False)
    log.now = T0 + 1060
    assert spent(one_run(log.end("time_limit")))["productive"] == pytest.approx(1000, abs=1)


def test_a_save_beside_a_validation_takes_as_long_as_saves_alone():
    log = Log().launch().steps(20).save(5, stamped=False).steps(20).save(5, stamped=False)
    log.wait(600).say("work_end", False, name="evaluation").steps(20)
    seconds = spent(one_run(log))
    assert (seconds["checkpoint"], seconds["evaluation"]) == (10, 600)
