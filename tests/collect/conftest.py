import pytest

from tests.collect.slurm_replay import Replay
from trainledger.workspace.collect import commands


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    replay = Replay(tmp_path)
    monkeypatch.setattr(commands, "run", replay.run)
    return replay
