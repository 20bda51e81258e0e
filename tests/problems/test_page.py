from tests.workspace import querying
from trainledger.synthetic import AttemptScript, RunScript, play, write_slurm
from trainledger.workspace import Workspace

EXPORT = """JobID|Account|User|State|Start|End|NodeList|AllocTRES|JobName
1|vision|ana|NODE_FAIL|2026-02-02T00:00:00|2026-02-02T04:00:00|n[1-2]|gres/gpu=8|a
2|speech|bo|NODE_FAIL|2026-02-02T01:00:00|2026-02-02T04:00:30|n2|gres/gpu=4|b
3|speech|bo|FAILED|2026-02-03T01:00:00|2026-02-03T02:00:00|n3|gres/gpu=4|c
4|speech|bo|TIMEOUT|2026-02-04T01:00:00|2026-02-04T02:00:00|n3|gres/gpu=4|d
"""


def tiles(app):
    return [tile.value for tile in app.metric]


def test_an_empty_workspace_says_what_to_import(opened):
    assert "sacct" in opened("problems").code[0].value


def test_links_narrow_a_scheduler_export_and_synthetic_runs_stay_out(opened, tmp_path):
    attempts = (AttemptScript(steps=30, cause="xid_79"), AttemptScript(steps=9))
    write_slurm(play(RunScript(attempts=attempts)), tmp_path / "in")
    (tmp_path / "jobs.txt").write_text(EXPORT)
    Workspace().import_paths([tmp_path / "in", tmp_path / "jobs.txt"])
    assert tiles(opened("problems")) == ["3", "2", "1", "8.0"]
    assert tiles(opened("problems", since="2026-02-02T05:00", until="2026-02-05"))[0] == "1"
    assert tiles(opened("problems", cause="Time limit"))[0] == "1"
    assert tiles(opened("problems", team="nobody")) == []
    sql = "SELECT job_id FROM interruptions WHERE joined_by = 'server' ORDER BY time"
    assert list(querying.select(Workspace(), ["interruptions"], sql)["job_id"]) == ["1", "2"]
    app = opened("problems", team="vision", tab="Events")
    events, members = (table.value for table in app.dataframe)
    assert list(events["evidence"]) == ["Same server, n2"]
    assert list(members["job_id"]) == ["2", "1"]
    assert tiles(app.button[0].click().run())[0] == "3"
