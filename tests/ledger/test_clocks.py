from datetime import UTC, datetime

from tests.ledger.building import T0, Log, booked, export, one_run, spent
from tests.wording import warnings_of
from trainledger.records import ReadOptions

BERLIN = ReadOptions(timezone="Europe/Berlin")


def codes(analysis):
    return {notice.code for notice in analysis.notices}


def wall(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def test_a_stamp_without_a_zone_takes_its_jobs_then_the_option_then_utc():
    def log(**source):
        return Log("x/1.out", clock="local", job_id="1", **source).launch().steps(10)

    stated = Log("y/1.err", at=-9 * 3600 + 160, job_id="1", zone="+09:00").end()
    assert one_run(log(options=BERLIN), stated).start == T0 - 9 * 3600
    assert one_run(log(options=BERLIN)).start == T0 - 3600
    assumed = booked(log())
    assert assumed.runs[0].start == T0
    assert "zone_assumed" in codes(assumed)


def test_a_log_through_the_hour_that_comes_twice():
    log = Log(clock="local", origin=wall(2026, 10, 25, 2, 29), options=BERLIN).launch().steps(179)
    run = one_run(log.wait(-3600).steps(100).save().steps(300))
    assert spent(run) == {"productive": 5790, "startup": 60, "checkpoint": 20}


def test_a_clock_that_goes_back_without_a_zone_is_pointed_out():
    run = one_run(Log(clock="local").launch().steps(100).wait(-3600).steps(500))
    assert any("clock goes back at step 101" in warning for warning in warnings_of(run))


def test_a_yearless_stamp_takes_the_year_of_its_neighbours_across_new_year():
    log = Log(clock="local", origin=wall(2025, 12, 31, 23, 50)).launch().steps(50)
    log.now, log.common["clock"] = wall(2000, 1, 1, 0, 10), "yearless"
    assert one_run(log.end()).end == wall(2026, 1, 1, 0, 10)


def test_with_no_year_at_all_durations_are_known_and_dates_are_not():
    run = one_run(Log(clock="yearless", origin=wall(2000, 5, 1)).launch().steps(10))
    assert (run.dated, run.totals().wall_s) == (False, 160)


def test_a_row_and_a_log_a_whole_zone_apart_are_reconciled():
    log = Log("1.out", at=20, job_id="1").launch().steps(30).end()
    analysis = booked(log, export((1, "FAILED", 7200, 7600), clock="local"))
    assert spent(analysis.runs[0]) == {"productive": 300, "startup": 80, "detect": 20}
    assert "moved_to_logs" in codes(analysis)


def test_a_console_log_takes_its_zone_from_the_same_steps_in_epoch_time():
    console = Log("console.log", at=8 * 3600, clock="local").launch().steps(30)
    run = one_run(console, Log("events.tfevents", at=60).steps(30))
    assert (len(run.attempts), run.start) == (1, T0)


def test_a_trainer_in_utc_under_a_script_in_local_time():
    log = Log(zone="Europe/Berlin").say("wrapper_start").wait(20)
    log.common["clock"] = "local"
    assert spent(one_run(log.launch().steps(30))) == {"productive": 300, "startup": 80}


def test_attempts_with_elapsed_time_alone_are_laid_end_to_end_with_a_warning():
    log = Log(clock="relative", origin=0).launch().steps(30).save().end()
    log.now = 0
    run = one_run(log.launch(30).steps(30))
    assert (run.dated, run.totals().wall_s) == (False, 740)
    assert "upper bound" in warnings_of(run)[0]
