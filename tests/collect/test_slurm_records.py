"""The Slurm source's jobs, node events and servers, from what a real Slurm printed."""

import os

import pytest

from tests.collect import feeds
from trainledger.errors import InputError
from trainledger.models.downtime import downtime
from trainledger.models.exports import listings
from trainledger.units import DAY, HOUR
from trainledger.workspace.collect import commands
from trainledger.workspace.collect.sources.slurm.commands import SlurmClient, seconds_of

NO_LOGS = "logs = false\n"


def stored_rows(slurm, folder="jobs"):
    files = (text for path, text in feeds.contents(slurm.workspace) if f"/{folder}/" in path)
    return [row.decode().split("|") for text in files for row in text.splitlines()[1:]]


def stored_ids(slurm):
    return sorted(row[0] for row in stored_rows(slurm))


def test_a_job_counts_once_in_its_final_state_and_an_outage_once_when_it_closes(slurm):
    slurm.collect(NO_LOGS)
    analysis = slurm.workspace.analysis()
    assert analysis.jobs.filter(job_id="1")["state"].to_list() == ["RUNNING"]
    assert analysis.faults.select("node", "end").rows() == [("gpu006", None)]
    for moment in ("midway", "ended"):
        slurm.go_to(moment)
        assert slurm.collect(NO_LOGS).status.error is None

    analysis = slurm.workspace.analysis()
    allocations = [row for row in slurm.records if "." not in row["JobID"]]
    assert sorted(analysis.jobs.select("job_id", "state", "start", "end").rows()) == sorted(
        (row["JobID"], row["State"], seconds_of(row["Start"]), seconds_of(row["End"]))
        for row in allocations
    )
    assert analysis.jobs.filter(job_id="2").sort("start")["state"][0] == "REQUEUED"
    assert analysis.jobs.filter(job_id="3")["name"].to_list() == ["a¦b c"]
    _, down, drained = (row.split("|") for row in slurm.events.splitlines())
    outage = (seconds_of(down[1]), seconds_of(drained[2]))
    assert analysis.faults.select("time", "end").rows() == [outage]
    assert downtime(analysis.outages, analysis.faults)["state"].to_list() == ["down", "drained"]
    assert analysis.servers["accelerators"].to_list() == [2] * 6
    assert all(source.format and not source.notices for source in analysis.sources)


def test_an_idle_poll_stores_nothing_and_spares_the_controller(slurm):
    slurm.go_to("ended")
    slurm.collect()
    for wait_s in (60, HOUR, 9 * DAY, 60):
        assert not slurm.collect(after_s=wait_s).new_files
    assert [call[0] for call in slurm.calls] == ["sacct", "sacctmgr"]


def test_a_running_jobs_hours_go_on_without_a_row_at_each_poll(slurm):
    slurm.collect(NO_LOGS)
    rows = len(stored_rows(slurm))
    slurm.job("1")["Elapsed"] = "00:01:10"
    assert not slurm.collect(NO_LOGS, after_s=60).new_files
    slurm.job("1")["Elapsed"] = "02:00:00"
    slurm.collect(NO_LOGS, after_s=2 * HOUR)
    job = slurm.workspace.analysis().jobs.filter(job_id="1").row(0, named=True)
    assert job["seen_until"] - job["start"] == 2 * HOUR
    assert len(stored_rows(slurm)) == rows


def test_records_that_reach_the_database_days_late_are_not_lost(slurm):
    slurm.collect(NO_LOGS)
    began = slurm.now
    for _ in range(3):
        slurm.collect(NO_LOGS, after_s=DAY)
    slurm.add_job("50", began + 60, began + 120)
    slurm.collect(NO_LOGS, after_s=60)
    slurm.add_job("51", began + DAY, began + DAY + 60)
    slurm.collect(NO_LOGS, after_s=60)
    assert [job for job in stored_ids(slurm) if job in ("50", "51")] == ["50", "51"]


def test_a_runaway_job_that_is_closed_in_the_past_is_fetched_by_its_id(slurm):
    runaway = slurm.add_job("50", slurm.now - 3 * DAY)
    slurm.collect(NO_LOGS)
    runaway |= {"State": "COMPLETED", "End": runaway["Start"]}
    slurm.collect(NO_LOGS, after_s=60)
    assert [row[8] for row in stored_rows(slurm) if row[0] == "50"] == ["COMPLETED"]


@pytest.mark.parametrize("widest_s", [None, 6 * HOUR])
def test_history_is_paged_within_the_sites_limit_and_covers_quiet_days(slurm, widest_s):
    slurm.go_to("ended")
    slurm.widest_s, first = widest_s, slurm.now - 6 * DAY
    slurm.add_job("50", first, first + 4 * DAY)
    slurm.add_job("51", first + HOUR, first + 2 * HOUR)
    slurm.add_job("1", first + HOUR, first + DAY, AllocTRES="cpu=2,node=1")  # before ids wrapped
    assert slurm.collect(NO_LOGS).status.error is None
    assert stored_ids(slurm) == sorted(r["JobID"] for r in slurm.records if "." not in r["JobID"])
    jobs = slurm.workspace.analysis().jobs
    assert listings(jobs)[0] == {"toy": [(first, jobs["end"].max())]}
    assert jobs.filter(job_id="1").sort("start")["accelerators"].to_list() == [0, 2]


def test_setting_this_machines_clock_back_stores_nothing_twice(slurm):
    slurm.add_job("50", slurm.now - 3 * HOUR, slurm.now - HOUR)
    slurm.collect(NO_LOGS)
    slurm.collect(NO_LOGS, after_s=-2 * HOUR)
    slurm.collect(NO_LOGS, after_s=2 * HOUR)
    assert len(set(stored_ids(slurm))) == len(stored_ids(slurm)) == 6


def test_a_name_cannot_forge_a_record_and_a_command_line_is_not_stored(slurm):
    forged = "x\n99|99|toy||train|normal|ada|7|NODE_FAIL" + "|" * 12
    slurm.job("3").update(JobName=forged, SubmitLine="sbatch --wrap 'hunter2'")
    slurm.collect()
    assert "99" not in stored_ids(slurm) and "3" in stored_ids(slurm)
    files = (path for path in slurm.workspace.path.rglob("*.json"))
    assert not any(b"hunter2" in text for _, text in feeds.contents(slurm.workspace))
    assert not any(b"hunter2" in path.read_bytes() for path in files)


def test_a_database_that_is_down_is_an_error_and_loses_nothing(slurm):
    slurm.collect(NO_LOGS)
    slurm.go_to("midway")
    slurm.failing["sacct"] = "sacct: error: Problem talking to the database: Connection refused\n"
    assert slurm.collect(NO_LOGS).status.error == (
        "sacct failed: Problem talking to the database: Connection refused. Check that slurmdbd "
        "runs. Nothing is lost meanwhile."
    )
    slurm.failing.clear()
    slurm.collect(NO_LOGS, after_s=30 * DAY)
    assert stored_ids(slurm) == sorted(r["JobID"] for r in slurm.records if "." not in r["JobID"])


def test_a_controller_that_is_down_holds_up_no_job(slurm):
    said = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)\n"
    slurm.failing = {"squeue": said, "sinfo": said}
    status = slurm.collect().status
    assert status.error is None and len(stored_ids(slurm)) == 5
    assert sum("Check that slurmctld runs" in warning for warning in status.warnings) == 2


def test_a_database_that_does_not_answer_is_asked_three_times(slurm):
    slurm.collect(NO_LOGS)
    slurm.failing["sacct"] = commands.CommandTooSlow("sacct did not finish.")
    assert slurm.collect(NO_LOGS, after_s=HOUR - 60).status.error == "sacct did not finish."
    assert 1 < len(slurm.calls) <= 3


@pytest.mark.parametrize("table", ['users = ["games"]', 'partitions = ["train"]'])
def test_no_capacity_is_claimed_for_servers_that_run_other_jobs_too(slurm, table):
    slurm.collect(NO_LOGS + table)
    assert len(stored_ids(slurm)) == 5 and not stored_rows(slurm, "nodes")
    assert slurm.workspace.analysis().servers.is_empty()


def test_a_partition_with_servers_of_its_own_has_only_their_capacity_and_events(slurm):
    slurm.servers = "gpu001|gpu:8|train\ngpu006|gpu:8|other\n"
    slurm.collect(NO_LOGS + 'partitions = ["train"]')
    analysis = slurm.workspace.analysis()
    assert analysis.servers["node"].to_list() == ["gpu001"] and analysis.outages.is_empty()


def test_a_new_server_is_installed_from_when_it_appeared(slurm):
    slurm.collect(NO_LOGS)
    slurm.servers += "gpu007|gpu:h100:8(S:0-1)|train\n"
    slurm.collect(NO_LOGS, after_s=HOUR)
    added = slurm.workspace.analysis().servers.drop_nulls("time")
    assert added.select("node", "accelerators", "time").rows() == [("gpu007", 8, slurm.now - HOUR)]


def test_a_removed_server_stays_in_the_capacity_of_its_time(slurm):
    def ends():
        return dict(slurm.workspace.analysis().servers.select("node", "end").rows())

    slurm.collect(NO_LOGS)
    before, every = ends(), slurm.servers
    slurm.servers = "".join(row for row in every.splitlines(True) if "gpu006" not in row)
    for _ in range(2):
        slurm.collect(NO_LOGS, after_s=HOUR)
    assert ends() == before | {"gpu006": slurm.now - HOUR}
    slurm.servers = every
    slurm.collect(NO_LOGS, after_s=HOUR)
    assert ends() == before


def test_a_filter_that_matches_no_job_is_a_warning(slurm):
    (warning,) = slurm.collect('users = ["nobody"]').status.warnings
    assert "no job yet. Check `users`" in warning


def test_private_data_is_reported_and_leaves_out_the_capacity(slurm, monkeypatch):
    uid = os.geteuid() or 1
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    slurm.settings = "PrivateData            = none\nPrivateData            = events,jobs\n"
    warnings = slurm.collect(NO_LOGS).status.warnings
    assert len(warnings) == 2 and all("Collect as an operator" in text for text in warnings)
    assert [path for path, _ in feeds.contents(slurm.workspace) if "/jobs/" not in path] == []


def test_the_users_own_settings_do_not_reach_slurm(monkeypatch):
    for name in ("SACCT_FORMAT", "SQUEUE_USERS", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT", "TZ"):
        monkeypatch.setenv(name, "spoilt")
    shown = SlurmClient(conf="/etc/east.conf", timeout_s=60).run("env").splitlines()
    assert {"TZ=UTC0", "SLURM_TIME_FORMAT=standard", "SLURM_CONF=/etc/east.conf"} <= set(shown)
    assert not [line for line in shown if line.endswith("=spoilt")]


def test_a_list_in_one_string_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"slurm\[1\].users: 'a,b' is not one name"):
        feeds.written(tmp_path, '[[slurm]]\nusers = ["a,b"]')
