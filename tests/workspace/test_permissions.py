"""A workspace is its owner's alone, or its group's, whatever the umask."""

import io
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.driving import ROOT
from tests.reviews.sample import published
from tests.workspace import querying
from trainledger.records import ReadOptions
from trainledger.workspace import Workspace
from trainledger.workspace.collect.watching import Watcher

PRIVATE, SHARED = {0o700, 0o600}, {0o2770, 0o660}
ANA, BO, CY, TEAM = 61001, 61002, 61003, 61000


@pytest.fixture
def umask():
    before = os.umask(0)
    yield os.umask
    os.umask(before)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}


def use(workspace, logs):
    """Makes every kind of file that a workspace holds."""
    workspace.import_streams([("sacct.txt", io.BytesIO((logs / "sacct.txt").read_bytes()))])
    Watcher(workspace, [logs], ReadOptions()).poll()
    time = workspace.analysis().run().attempts[0].end - 1
    workspace.correct(kind="cause", author="Ana", time=time, category="software")
    published(workspace)
    assert querying.select(workspace, ["runs"], "FROM runs").height == 1


def share(folder, group):
    page = (ROOT / "docs/guides/deployment.md").read_text()
    script = re.search(r"## Sharing a workspace.*?```bash\n(.*?)```", page, re.S)[1]
    variables = {"WORKSPACE": str(folder), "GROUP": str(group)}
    subprocess.run(["bash", "-ec", script], env=os.environ | variables, check=True)


def released(folder):
    """A workspace as the first release left it under the usual umask."""
    shutil.copytree(Path(__file__).with_name("format_1_team") / "workspace", folder)
    subprocess.run(["chmod", "-R", "u=rwX,go=rX", folder], check=True)
    return Workspace(folder)


def test_a_new_workspace_is_private(workspace, logs, umask):
    use(workspace, logs)
    assert modes(workspace.path) == PRIVATE


def test_temporary_copies_are_private(workspace, logs, umask):
    use(workspace, logs)
    with workspace.inbox() as folder:
        assert modes(folder) == {0o700}
    where = "SELECT current_setting('temp_directory')"
    spill = Path(querying.select(workspace, [], where).item())
    assert spill.parent == Path(tempfile.gettempdir()) and not spill.exists()


def test_a_shared_workspace_stays_shared_until_its_folder_is_closed(workspace, logs, umask):
    umask(0o077)
    share(workspace.path, os.getegid())
    use(workspace, logs)
    assert modes(workspace.path) == SHARED
    workspace.path.chmod(0o700)
    published(workspace)
    assert {mode & ~stat.S_ISGID for mode in modes(workspace.path)} == PRIVATE


def test_reading_closes_what_the_first_release_left_open(cli, tmp_path):
    workspace = released(tmp_path / "workspace")
    stored = {path: path.read_bytes() for path in workspace.path.rglob("*") if path.is_file()}
    assert cli("runs")[0] == 0
    assert modes(workspace.path) == PRIVATE
    assert {path: path.read_bytes() for path in stored} == stored


def test_a_folder_that_holds_other_things_keeps_their_modes_and_its_own(workspace, logs, umask):
    workspace.path.mkdir(0o755)
    (other := workspace.path / "annotations.csv").touch(0o644)
    use(workspace, logs)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (workspace.path, other)] == [0o755, 0o644]
    ours = set(workspace.path.iterdir()) - {other}
    assert set().union(*map(modes, ours)) == PRIVATE


# Its first pass loads what is needed, since the interpreter may lie where only root can read it.
AS_USER = """
import os, sys, tempfile
from trainledger.errors import InputError
from trainledger.workspace import Workspace

def add(folder, files):
    workspace = Workspace(folder)
    workspace.import_paths([files])
    time = workspace.analysis().runs[0].attempts[0].end - 1
    workspace.correct(kind="note", author=user, time=time, text="Seen")
    return len(workspace.imports()), len(workspace.history()), workspace.damage()

folder, log, user, *groups = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    add(scratch, os.path.dirname(log))
os.umask(0o077)
os.setgroups([int(group) for group in groups])
os.setgid(int(user))
os.setuid(int(user))
try:
    print(*add(folder, log))
except InputError as error:
    print(error)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_the_owner_sudo_a_member_and_a_stranger(logs):
    def add(log, *ids):
        command = [sys.executable, "-c", AS_USER, folder, home / "logs" / log, *map(str, ids)]
        env = {**os.environ, "TRAINLEDGER_CONFIG": str(home / "config")}
        return subprocess.check_output(command, env=env, text=True).strip()

    with tempfile.TemporaryDirectory() as name:
        home, folder = Path(name), Path(name, "workspace")
        shutil.copytree(logs, home / "logs")
        subprocess.run(["chmod", "-R", "a+rwX", home], check=True)
        first, second = sorted(path.name for path in logs.glob("*.out"))
        assert add(first, ANA, TEAM) == "1 1 ()"
        assert "private to its owner" in add(second, BO, TEAM)
        Workspace(folder).import_paths([home / "logs" / second])
        assert {path.stat().st_uid for path in folder.rglob("*")} == {ANA}
        share(folder, TEAM)
        assert add("sacct.txt", BO, TEAM) == "3 2 ()"
        assert add(first, ANA, TEAM) == "3 3 ()"
        assert "private to its owner" in add(first, CY)
