"""Launches the real trainers of `trainers/` from job scripts, again and again until they finish."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from select import select

from benchmarks.true_times import HEADER

QUEUE_S = 8
TIME_LIMIT_S = 1200
PACKAGES = ("torch", "transformers", "accelerate", "lightning", "rich", "tqdm")
TORCHRUN = (
    '"$PYTHON" -m torch.distributed.run --nproc-per-node 2 '
    "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)


@dataclass(frozen=True)
class Job:
    command: str
    faults: str
    """What ends each attempt but the last, and in which step."""
    launches: int = 3
    log_every: int = 1
    shows_steps: bool = True
    """False where the output lacks most steps, so that "unknown" is a right answer too."""


JOBS = {
    "torchrun-elastic": Job(
        f"{TORCHRUN} --max-restarts 2 train_ddp.py 1", "SIGKILL@73 hang@172", launches=1
    ),
    "torchrun-relaunch": Job(f"{TORCHRUN} train_ddp.py 10", "SIGTERM@87 SIGKILL@134", log_every=10),
    "huggingface": Job('"$PYTHON" train_huggingface.py', "SIGKILL@73 SIGTERM@172"),
    "huggingface-stamps": Job('"$PYTHON" train_huggingface.py --stamps', "hang@94 SIGKILL@166"),
    "lightning-tqdm": Job('"$PYTHON" train_lightning.py tqdm', "SIGTERM@67 hang@175"),
    # In a file, Rich draws only the last state of its bar, and after SIGKILL not even that.
    "lightning-rich": Job(
        '"$PYTHON" train_lightning.py rich', "SIGKILL@67 SIGTERM@175", shows_steps=False
    ),
}

_DESCRIBE = """
import importlib.metadata, json, sys
found = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
print(json.dumps({"versions": found, "prefix": sys.prefix, "base_prefix": sys.base_prefix}))
"""


def describe_environment(python: str) -> dict:
    """The packages of another Python, and where it is installed."""
    return json.loads(subprocess.check_output([python, "-c", _DESCRIBE]))


def run_job(job: Job, python: str, target: Path) -> None:
    """Trains to the end, and leaves `logs/` and `truth.csv` in `target`."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "project").resolve()
        shutil.copytree(Path(__file__).with_name("trainers"), home)
        (home / "logs").mkdir()
        (home / "job.sh").write_text(f"export JOB_PID=$$\ndate\n{job.command}\ndate\n")
        truth = Path(scratch, "truth.csv")
        truth.write_text(HEADER)
        env = {
            "PATH": os.environ["PATH"],
            "HOME": scratch,
            "LANG": "C.UTF-8",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),  # Loopback.
            # Otherwise restarted workers find the dead ones' addresses in the launcher's store.
            "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
            "PYTHON": python,
            "TRUTH": str(truth),
            "FAULTS": job.faults,
        }
        for number in range(1, job.launches + 1):
            time.sleep(QUEUE_S if number > 1 else 0)
            _record(truth, "launch")
            _launch(home, f"logs/train-{number}", env)
            _record(truth, "exit")
        places = describe_environment(python)
        neutral = {
            str(home): "/home/user/project",
            places["prefix"]: "/home/user/venv",
            places["base_prefix"]: "/usr",
            socket.getfqdn(): "node1",
            socket.gethostname(): "node1",
        }
        shutil.rmtree(target, ignore_errors=True)
        (target / "logs").mkdir(parents=True)
        shutil.copy(truth, target)
        for log in (home / "logs").iterdir():
            (target / "logs" / log.name).write_bytes(replace_names(log.read_bytes(), neutral))


def replace_names(text: bytes, names: dict[str, str]) -> bytes:
    """Replaces whole paths and host names, the longest first."""
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    whole = rf"(?<![A-Za-z0-9])(?:{pattern})(?![A-Za-z0-9])".encode()
    return re.sub(whole, lambda found: names[found[0].decode()].encode(), text)


def _record(truth: Path, event: str) -> None:
    with truth.open("a") as file:
        file.write(f"{time.time():.3f},{event},\n")


def _launch(home: Path, log: str, env: dict[str, str]) -> None:
    """Runs the job script, and waits for its children too: a signal may end the script first."""
    ended, held_open = os.pipe()
    with (home / f"{log}.out").open("wb") as out, (home / f"{log}.err").open("wb") as err:
        script = subprocess.Popen(
            ["bash", "job.sh"],
            cwd=home,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            pass_fds=[held_open],
            start_new_session=True,
        )
    os.close(held_open)
    if not select([ended], [], [], TIME_LIMIT_S)[0]:
        with suppress(ProcessLookupError):
            os.killpg(script.pid, signal.SIGTERM)
    os.close(ended)
    script.wait()
