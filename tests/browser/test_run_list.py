"""From a folder of logs that state no zone to the runs as their owner knows them."""

import re

from playwright.sync_api import expect

from tests.driving import choose, drawn, settle, visit
from tests.workspace.sample_logs import write_run
from trainledger.synthetic import AttemptScript
from trainledger.workspace import Workspace


def test_accept_a_join_be_refused_another_and_set_the_zone(page, url, tmp_path):
    logs = tmp_path / "logs"
    crash = AttemptScript(steps=130, cause="out_of_memory")
    write_run(logs / "a", crash, AttemptScript(steps=40, resume_from=50))
    for log in logs.glob("a/slurm-*"):
        log.write_text(re.sub(r".*(/checkpoints/|sav).*\n", "", log.read_text()))
    write_run(logs / "b", AttemptScript(steps=30), name="other", first_job_id=900, step_s=9.0)
    workspace = Workspace(tmp_path / "workspace")
    workspace.import_paths(sorted(logs.glob("*/slurm-*")))

    def shown(text):
        expect(page.get_by_text(text).first).to_be_visible()
        settle(page)

    visit(page, url)
    shown("1 likely join is waiting.")
    page.locator('[data-testid="stDataFrame"]').first.click(position={"x": 40, "y": 53})
    drawn(page, "Run")
    page.get_by_role("button", name="Merge the runs").click()
    shown("2 attempts")
    page.reload()
    page.get_by_text("Why are these attempts one run?").click()
    shown("merged")
    shown("(zone assumed)")
    address = page.url

    visit(page, address.replace("/run?", "/incidents?tab=Corrections&"))
    page.get_by_role("combobox", name="This run is the same as").click()
    page.get_by_role("option", name="other").click()
    page.get_by_role("button", name="Merge the runs").click()
    shown("trained at the same time")
    shown("1 correction in force")

    visit(page, f"{url}/?tab=Settings")
    form = page.get_by_test_id("stForm").first
    choose(page, "Files in", "logs/a")
    page.keyboard.press("Escape")
    form.get_by_role("combobox", name="Time zone").fill("Asia/Tokyo")
    page.get_by_role("option", name="Asia/Tokyo").click()
    form.get_by_role("textbox", name="Cluster").fill("east")
    form.get_by_role("button", name="Read them again").click()
    shown("2 files read again.")
    visit(page, address)
    shown("2 attempts")
    shown("2026-03-01 23:0")
    expect(page.get_by_text("zone assumed")).to_have_count(0)
    assert {run.cluster for run in workspace.analysis().runs} == {"east", None}


def test_a_search_skips_the_shared_folder_and_opens_what_it_finds(page, url, tmp_path):
    for number, name in enumerate(["bench-a", *"bcdefghi"]):
        script = {"name": f"{name}-sft", "first_job_id": 100 * (number + 1), "seed": number}
        write_run(tmp_path / "bench" / name, AttemptScript(steps=20), **script)
    Workspace(tmp_path / "workspace").import_paths(sorted(tmp_path.glob("bench/*/slurm-*")))
    visit(page, url)
    page.get_by_role("textbox", name="Search").fill("bench")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 of 9 runs.")).to_be_visible()
    settle(page)
    page.get_by_test_id("stDataFrame").first.click(position={"x": 30, "y": 53})
    drawn(page, "Run")
    expect(page.get_by_test_id("stMain")).to_contain_text(re.compile("bench-.?a-.?sft"))
