"""What the files do not show is in no rate, trend or sum, and the words say so."""

import pytest

from tests.cluster.clusters import MONDAY, facts, job, logged, overview
from trainledger.models import problems
from trainledger.models.cluster import Overview, Selection
from trainledger.models.cluster.changes import WeeklyChange
from trainledger.models.exposure import record_of_jobs
from trainledger.units import DAY, HOUR
from trainledger.views.cluster import overview_words as words


def one_week():
    """An export of one week, with a job that began three weeks before it."""
    states = ("COMPLETED", "NODE_FAIL", "COMPLETED", "TIMEOUT")
    return [job(-504, 504 + 24), *(job(2 * n, 2, state=states[n % 4]) for n in range(84))]


def write_export(path, cluster, columns, cells):
    rows = (
        f"{n}|{cluster}|2026-03-0{n}T00:00:00|2026-03-0{n + 1}T00:00:00|{cells}" for n in (2, 3, 4)
    )
    path.write_text("\n".join([f"JobID|Cluster|Start|End|{columns}", *rows, ""]))
    return path


def test_survivors_from_before_an_export_do_not_dilute_the_failure_rate():
    found = overview(one_week())
    assert found.total["node_hours"] == 528 + 168
    assert found.total["failure_rate"] == pytest.approx(21 / (24 + 168) * 24_000)
    assert found.weeks["failure_rate"][:4].is_null().to_list() == [True, True, True, False]


def test_jobs_that_started_together_are_watched_throughout():
    found = overview([job(0, 72 + n / 100, state="NODE_FAIL") for n in range(5)])
    assert found.total["watched_node_hours"] == pytest.approx(found.total["node_hours"])


def test_a_long_job_gives_no_earlier_week_for_trends():
    listed = problems.by_problem(problems.history(facts(one_week())), problems.Filters())
    assert listed["trend"].to_list() == [None]


def test_a_window_says_how_much_of_it_the_files_cover():
    every = facts(one_week())
    assert "about 25%" in words.omissions(Overview(every))[0]
    assert not words.omissions(Overview(every, Selection(since=MONDAY)))
    later = Overview(every, Selection(since=MONDAY + 30 * DAY))
    assert "do not cover" in words.headline(later)


def test_an_export_without_states_shows_no_failure_and_no_rate(cli, tmp_path):
    export = write_export(tmp_path / "sacct.txt", "east", "NNodes|AllocTRES", "1|gres/gpu=8")
    _, out, err = cli("cluster", export)
    assert "Unexplained" not in out and "failure rate: No file would show" in out
    assert "3 jobs without a state" in err


def test_the_headline_keeps_jobs_without_a_size_apart():
    found = overview([job(0, 10), job(0, 1, accelerators=None)])
    assert words.headline(found).startswith(
        "1 job held 80.0 accelerator-hours, beside 1 of unknown"
    )


def test_the_coverage_of_logs_alone_is_not_the_clusters():
    entries = [(0, 2, "productive")]
    assert "what else ran" in words.headline(overview(runs=[logged(entries)]))
    assert "what else ran" not in words.headline(overview([job(0, 2)], [logged(entries, line=1)]))


def test_a_failure_in_logs_with_gaps_has_no_cost(cli, opened, shared, tmp_path):
    cli("import", shared("cases/ledger-log-missing/in"))
    assert opened("problems").metric[-1].value == "unknown"
    cli("report", "--cluster", "all", "--output", tmp_path / "week.md")
    review = (tmp_path / "week.md").read_text()
    assert "too many gaps" in review and "1 interruption of unknown cost" in review
    assert "Money lost" not in review and "Import the logs" not in review


def test_a_chosen_cluster_has_its_own_unit_on_every_page(cli, opened, tmp_path):
    east = write_export(
        tmp_path / "e.txt", "east", "State|NNodes|AllocTRES", "FAILED|9|gres/gpu=72"
    )
    west = write_export(tmp_path / "w.txt", "west", "State|NNodes", "TIMEOUT|2")
    cli("import", east, west)
    assert "3 jobs held 144 node-hours" in cli("cluster", "--cluster", "west")[1]
    page = opened("overview", cluster="west")
    assert "3 jobs held 144 node" in page.markdown[0].value
    assert page.selectbox("_overview_cluster").options == ["east", "west"]
    assert "also counts 3 planned stops" in opened("problems", cluster="west").caption[0].value


def test_the_fitted_rate_is_the_clusters():
    found = overview(one_week())
    record = record_of_jobs(found.facts.analysis.jobs, found.facts.analysis.faults)
    assert record.running_s / HOUR == pytest.approx(found.total["watched_node_hours"])


def test_a_change_that_nearly_passes_is_not_put_down_to_chance():
    changes = (
        WeeklyChange(figure="failure_rate", before=2, after=9, p_value=p) for p in (0.04, 0.15, 1)
    )
    assert list(map(words.verdict, changes)) == ["Worse", "Not yet clear", "Within chance"]
