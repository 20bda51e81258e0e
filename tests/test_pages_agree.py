"""Pages give the figures that commands and other pages give, or say why not."""

import json
import re

import pytest

from trainledger.synthetic.demo import write_demo
from trainledger.units import HOUR, duration
from trainledger.workspace import Workspace


def said(app):
    texts = [app.get("html")[0].proto.body, *(one.value for one in app.caption)]
    return " ".join(texts).replace("\\", "")


def mtbf(cli):
    return duration(json.loads(cli("fit", "--json")[1])["failures"]["mtbf_h"] * HOUR)


def test_strategies_account_for_the_mtbf_of_failure_models(cli, opened, tmp_path):
    write_demo(tmp_path / "logs")
    cli("import", tmp_path / "logs")
    assert f"fails every {mtbf(cli)}" in said(opened("failures"))
    assert f"or every {mtbf(cli)} counting rollbacks" in said(opened("strategies"))


def test_a_schedulers_export_alone_feeds_strategies_and_names_no_server(cli, opened, shared):
    cli("import", shared("cases/ledger-ten-days/in/sacct.txt"))
    assert f"a failure every {mtbf(cli)}" in said(opened("strategies"))
    servers = opened("servers")
    assert "No server can be named" in said(servers)
    assert "sacctmgr" in servers.code[0].value


def test_files_without_a_cluster_are_not_hidden_by_those_with_one(cli, opened, shared):
    cli("import", shared("traces/slurm"), shared("traces/faults/infinitehbd.json"))
    app = opened("failures")
    assert len(app.selectbox(key="cluster").options) > 1
    assert f"fails every {mtbf(cli)}" in said(app)


def test_at_four_times_the_size_strategies_and_fabric_lose_alike(cli, opened, shared):
    cli("import", shared("cases/ledger-ten-days/in"))
    strategies = opened("strategies", size="4× the size")
    assert "2,048 accelerators" in said(strategies)
    simulated = float(strategies.tables()[0][0]["Goodput"].rstrip("%"))
    fabric = said(opened("fabric", **{"fabric.accelerators": "2048"}))
    scaled = float(re.search(r"leave a goodput of ([\d.]+)%", fabric)[1])
    assert scaled == pytest.approx(simulated, abs=3)
    assert scaled < 75


def test_opening_jobs_as_a_run_does_not_make_crash_loops_of_them(cli, shared, tmp_path):
    cli("import", shared("cases/ledger-ten-days/in/sacct.txt"))
    before, workspace = mtbf(cli), Workspace(tmp_path / "workspace")
    jobs = workspace.analysis().jobs.sort("start")
    workspace.correct(
        kind="chain",
        author="ann",
        cluster=jobs["cluster"][0],
        job_id=jobs["job_id"][0],
        time=jobs["start"][0] + 1,
        job_ids=tuple(jobs["job_id"]),
        text="chained",
        checkpoint_interval_s=HOUR,
    )
    assert not any(incident.group for incident in workspace.analysis().run().incidents)
    assert float(mtbf(cli).split()[0]) == pytest.approx(float(before.split()[0]), rel=0.05)
