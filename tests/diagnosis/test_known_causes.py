"""Failures whose first or loudest line misleads. All logs are synthetic."""

import tomllib

import pytest

from benchmarks import reported_failures
from tests.diagnosis.scripted import analysed, write_kernel, xid
from tests.diagnosis.test_causes import LINK, LOST, edit, ending, incident_in
from trainledger.readers.formats.system_log import _unfolded
from trainledger.synthetic import AttemptScript, Cause, RunScript, play, write_slurm
from trainledger.synthetic.console import stamp

T = 1772438400.0
UNCONTAINED = xid(95, "Uncontained: FBHUB. RST: Yes")
ANNOUNCED = [
    f"gpu00{n}:7:7 [0] NCCL INFO Bootstrap: Using eth0:192.0.2.{n}<0>" for n in range(1, 5)
]


def with_kernel(folder, *lines):
    """Returns the incident of a hang, after these (seconds, server, text) kernel lines."""
    fault = ending(folder, "timeout").fault
    write_kernel(folder, [(fault + after, server, text) for after, server, text in lines])
    return incident_in(folder)


@pytest.mark.parametrize(
    ("error", "category", "cause"),
    [
        ("OSError: [Errno 28] No space left on device: '/dev/shm/a'", "software", "shared memory"),
        ("OSError: [Errno 28] No space left on device: '/ckpt/a'", "storage", "Disk full"),
        ("_pickle.UnpicklingError: Weights only load failed.", "software", "weights_only"),
        ("RuntimeError: Loss or gradient norm is not finite.", "numerics", "NaN"),
        ("RuntimeError: UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY", "software", "Out of memory"),
        ("RuntimeError: upload refused: rateLimitExceeded", "storage", "rate of requests"),
        ("RuntimeError: flock: Transport endpoint is not connected", "storage", "I/O error"),
        ("RuntimeError: Error 802: system not yet initialized", "hardware", "Fabric Manager"),
    ],
)
def test_errors_that_resemble_another(tmp_path, error, category, cause):
    ending(tmp_path, Cause(category=category, error=error))
    incident = incident_in(tmp_path)
    assert incident.category == category
    assert cause in incident.cause


@pytest.mark.parametrize(
    ("second", "server", "action"),
    [
        (xid(64, "Row Remapper Error"), "gpu002", "repair"),
        (
            xid(154, "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot)"),
            "gpu002",
            "drain",
        ),
        (xid(94, "Contained: SM"), "gpu002", "reset"),
        ("CPU12: Core temperature above threshold, cpu clock throttled", "gpu002", "reset"),
        (xid(64, "Row Remapper Error"), "gpu003", "reset"),
    ],
)
def test_the_gravest_line_on_the_server_sets_the_action(tmp_path, second, server, action):
    incident = with_kernel(tmp_path, (1, "gpu002", xid(48, "DBE")), (3, server, second))
    assert (incident.signature, incident.node, incident.action) == ("xid-48", "gpu002", action)
    assert incident.confidence == ("high" if server == "gpu002" else "medium")


@pytest.mark.parametrize(("server", "blamed"), [("gpu002", "gpu002"), ("gpu003", None)])
def test_a_page_fault_yields_to_a_failure_of_the_same_server(tmp_path, server, blamed):
    incident = with_kernel(tmp_path, (1, "gpu002", xid(31, "MMU Fault")), (20, server, LOST))
    assert incident.node == blamed
    assert incident.confidence == ("high" if blamed else "medium")


@pytest.mark.parametrize(("before_s", "node"), [(8, "gpu002"), (200, None)])
def test_a_step_logged_just_after_a_fatal_line_is_no_survival(tmp_path, before_s, node):
    assert with_kernel(tmp_path, (-before_s, "gpu002", LOST)).node == node


@pytest.mark.parametrize(("step", "node"), [(70, "gpu002"), (30, None)])
def test_the_same_holds_for_a_line_of_the_jobs_own(tmp_path, step, node):
    ending(tmp_path, "killed")
    line = "srun: error: Node failure on gpu002"
    edit(tmp_path / "slurm-4100.out", rf"(?m)^(.* iteration +{step}/)", rf"{line}\n\1")
    assert incident_in(tmp_path).node == node


def failed_transfer(writer, peer):
    return (
        f"gpu00{writer}:7:9 [0] net_ib.cc:1 NCCL WARN NET/IB: Got completion from peer "
        f"192.0.2.{peer}<41> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=0"
    )


def closed(writer, peer):
    return (
        f"gpu00{writer}:7:9 [0] socket.cc:1 NCCL WARN socketProgress: Connection closed by remote "
        f"peer gpu00{peer}.corp<41>"
    )


@pytest.mark.parametrize(
    ("line", "pairs", "suspects"),
    [
        (failed_transfer, "13 23 43", ("gpu003",)),
        (failed_transfer, "31 32 34 13 23", ("gpu003",)),
        (failed_transfer, "31 32", ("gpu003",)),
        (failed_transfer, "12 23 34 41", ()),
        (failed_transfer, "13", ()),
        (closed, "23 43 12 14", ("gpu003",)),
        (closed, "23 12 42", ()),
        (closed, "23 23", ()),
    ],
)
def test_the_peer_that_several_servers_name_is_the_suspect(tmp_path, line, pairs, suspects):
    ending(tmp_path, "killed", lines=(*ANNOUNCED, *(line(*pair) for pair in pairs.split())))
    incident = incident_in(tmp_path)
    assert (incident.node, incident.suspects) == (None, suspects)


def test_the_first_server_to_time_out_is_no_suspect(tmp_path):
    ending(tmp_path, "timeout")
    edit(tmp_path / "slurm-4100.out", r"\Z", f"{closed(2, 1)}\n{closed(3, 1)}\n")
    assert incident_in(tmp_path).suspects == ()


def test_a_message_of_several_lines_has_its_first_lines_time_and_server(tmp_path):
    message = "NVRM: The NVIDIA GPU 0000:3a:00.0\n   NVRM: has\n   NVRM: fallen off the bus"
    incident = with_kernel(tmp_path, (0, "gpu001", "usb 1-1: new"), (1, "gpu003", message))
    assert (incident.node, incident.evidence[0].line) == ("gpu003", 2)


def test_a_message_is_joined_across_chunks_and_no_line_moves():
    lines = [b"[1.000000] a\n", b"  b\n", b"  c\n", b" [2.000000] d\n", b"[3.000000] e\n", b"\tf"]
    joined = b"[1.000000] a b c\n\n\n [2.000000] d\n[3.000000] e f\n"
    assert b"".join(_unfolded(lines)) == b"".join(_unfolded([b"".join(lines)])) == joined


@pytest.mark.parametrize(
    ("first", "between", "second", "hours", "faults"),
    [
        (UNCONTAINED, "usb 1-1: new", UNCONTAINED, 1, 1),
        (UNCONTAINED, "usb 1-1: new", LOST, 1, 1),
        (UNCONTAINED, "usb 1-1: new", UNCONTAINED, 30, 2),
        (UNCONTAINED, "usb 1-1: new", UNCONTAINED.replace("1b:", "3a:"), 1, 2),
        (UNCONTAINED, "Linux version 6.8.0", UNCONTAINED, 1, 2),
        ("eth2: Link down", "usb 1-1: new", "eth2: Link down", 1, 2),
    ],
)
def test_an_unrepaired_gpu_is_one_fault(tmp_path, first, between, second, hours, faults):
    lines = [(T, "n1", first), (T + 900, "n1", between), (T + hours * 3600, "n1", second)]
    write_kernel(tmp_path, lines)
    assert analysed(tmp_path).faults.height == faults


def test_a_gpu_that_trained_in_between_has_failed_twice(tmp_path):
    crash = AttemptScript(steps=70, cause="xid_79", culprit="gpu003")
    write_slurm(play(RunScript(attempts=(crash, crash, AttemptScript(steps=50)))), tmp_path)
    assert analysed(tmp_path).faults["node"].to_list() == ["gpu003"] * 2


@pytest.mark.parametrize("source", ["events", "slurmctld"])
@pytest.mark.parametrize(
    ("reason", "verdict", "faults"),
    [
        ("planned maintenance", ("scheduler", False, None), 0),
        ("instance preempted", ("scheduler", True, None), 0),
        ("PSU failed", ("hardware", False, "gpu002"), 1),
    ],
)
def test_a_server_set_down_on_purpose_has_no_fault(tmp_path, source, reason, verdict, faults):
    at = stamp(ending(tmp_path, "node_failure", culprit="gpu002", detect_s=5).end, "%FT%T")
    text = {
        "events": f"NodeName|TimeStart|TimeEnd|State|Reason\ngpu002|{at}|Unknown|DOWN|{reason}\n",
        "slurmctld": f"[{at}.100] update_node: node gpu002 reason set to: {reason}\n"
        f"[{at}.100] Killing JobId=4100 on failed node gpu002\n"
        f"[{at}.200] update_node: node gpu002 state set to DOWN\n",
    }
    (tmp_path / f"{source}.txt").write_text(text[source])
    found = analysed(tmp_path)
    incident = found.runs[0].incidents[0]
    assert (incident.category, incident.planned, incident.node) == verdict
    assert found.faults.height == faults


@pytest.mark.parametrize(
    ("state", "said", "cause"),
    [
        ("REQUEUED", "DUE TO JOB REQUEUE", "Requeued"),
        ("REQUEUED", "", "Requeued"),
        ("PREEMPTED", "DUE TO JOB REQUEUE", "Preempted"),
    ],
)
def test_only_a_preemption_is_called_one(tmp_path, state, said, cause):
    ending(tmp_path, "time_limit")
    edit(tmp_path / "sacct.txt", "TIMEOUT", state)
    edit(tmp_path / "slurm-4100.out", " DUE TO TIME LIMIT", f" {said}".rstrip())
    incident = incident_in(tmp_path)
    assert (incident.category, incident.cause, incident.planned) == ("scheduler", cause, True)


@pytest.mark.parametrize(
    "rows",
    [
        ["4090_3|4100|gpu[001-004]|gres/gpu=32", "4090_4|4102|gpu[005-008]|gres/gpu=32"],
        ["4100+0|4100|gpu[001-002]|gres/gpu=16", "4100+1|4102|gpu[003-004]|gres/gpu=16"],
        ["4100+0||head1|cpu=4", "4100+1||gpu[001-004]|gres/gpu=32"],
    ],
    ids=["array", "heterogeneous", "with a part that has no GPU"],
)
def test_array_and_heterogeneous_jobs_find_their_servers(tmp_path, rows):
    script = RunScript(attempts=(AttemptScript(steps=70, cause="xid_79", culprit="gpu003"),))
    played = play(script)
    write_slurm(played, tmp_path)
    times = "|".join(stamp(t, "%FT%T") for t in (played.attempts[0].launch, played.attempts[0].end))
    lines = ["JobID|JobIDRaw|NodeList|AllocTRES|State|Start|End"]
    lines += [f"{row}|FAILED|{times}" for row in rows]
    (tmp_path / "sacct.txt").write_text("\n".join(lines) + "\n")
    (run,) = analysed(tmp_path).runs
    assert run.attempts[0].nodes == ("gpu001", "gpu002", "gpu003", "gpu004")
    assert run.incidents[0].node == "gpu003"


def test_servers_that_fail_together_are_one_event_and_none_is_blamed(tmp_path):
    (tmp_path / "inventory.csv").write_text("node,rack\ngpu001,a\ngpu002,b\ngpu003,b\ngpu004,b\n")
    incident = with_kernel(tmp_path, *((n, f"gpu00{n}", LINK) for n in (2, 3, 4)))
    assert (incident.node, incident.suspects) == (None, ("gpu002", "gpu003", "gpu004"))
    assert incident.group.startswith("rack-")


@pytest.mark.parametrize(
    ("shutdown_s", "verdict"),
    [(None, ("hardware", "gpu003")), (3, ("scheduler", None)), (400, ("unknown", None))],
    ids=["no shutdown", "a shutdown ends the job", "a shutdown answers the hang"],
)
def test_a_reboot_is_a_fault_unless_it_was_ordered(tmp_path, shutdown_s, verdict):
    fault = ending(tmp_path, "timeout").fault
    lines = [
        (500, "kernel: Linux version 6.8.0"),
        (shutdown_s, "systemd-logind: System is rebooting."),
    ]
    dated = (f"{stamp(fault + at, '%FT%T')}Z gpu003 {text}\n" for at, text in lines if at)
    (tmp_path / "syslog").write_text("".join(sorted(dated)))
    incident = incident_in(tmp_path)
    assert (incident.category, incident.node) == verdict


REPORTED = {
    name: case
    for path in reported_failures.ROUNDS
    for name, case in tomllib.loads(path.read_text()).items()
}


@pytest.mark.parametrize(
    "name",
    [
        "resume-from-unfinished-save",
        "shard-fails-its-checksum",
        "spot-server-powered-off",
        "loss-scale-exhausted",
        "reboots-under-load",
        "multicast-cannot-bind",
        "link-local-interface",
        "native-trainer-aborts-on-nan",
        "wrong-data-path",
        "time-limit-as-an-interrupt",
        "object-store-drops-a-stream",
        "preempted-with-a-grace-period",
        "container-has-no-network",
        "gloo-picks-the-loopback",
        "jaxlib-is-older-than-jax",
        "ray-drains-a-preempted-server",
        "iommu-blocks-peer-access",
        "server-stops-answering-the-launcher",
        "connection-drops-between-epochs",
        "upload-of-a-checkpoint-breaks-off",
        "nccl-release-loses-its-nic",
        "watchdog-meets-an-ecc-error",
        "launcher-loses-a-server",
    ],
)
def test_failures_from_public_threads(tmp_path, name):
    case = REPORTED[name]
    incident = reported_failures.diagnose(case, tmp_path / name)
    assert (incident.category, incident.node) == (case["category"], case.get("server"))


@pytest.mark.parametrize(
    ("name", "cause", "suspects"),
    [
        ("bad-video-memory-fails-a-launch", "A GPU call failed", ("n02",)),
        ("rdma-stalls-behind-a-stuck-agent", "InfiniBand or RoCE", ("n02",)),
        ("offload-exhausts-host-memory", "Killed by SIGKILL", ()),
        ("bad-gpu-crashes-the-driver-library", "Crash inside the GPU driver", ("n04",)),
        ("rollout-engine-cannot-wake", "Out of memory on the accelerator", ()),
        ("half-precision-overflows", "NaN or Inf", ()),
        ("sick-server-cannot-open-its-gpus", "A GPU could not be opened", ()),
    ],
)
def test_where_logs_prove_no_culprit_only_the_true_one_is_suspected(
    tmp_path, name, cause, suspects
):
    incident = reported_failures.diagnose(REPORTED[name], tmp_path / name)
    assert (incident.node, incident.suspects) == (None, suspects)
    assert incident.cause.startswith(cause)


@pytest.mark.parametrize(
    ("process", "confidence"),
    [("python3", "high"), ("pt_main_thread", "high"), ("agent", "medium")],
)
def test_a_memory_kill_is_certain_only_of_a_trainers_process(tmp_path, process, confidence):
    line = f"Out of memory: Killed process 81 ({process}) total-vm:812kB"
    incident = with_kernel(tmp_path, (1, "gpu002", line))
    assert (incident.category, incident.confidence) == ("software", confidence)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("AT {+4}", "AT {+500}"),
        ("slurmstepd", "srun: error: n03: task 2: Exited with exit code 1\nslurmstepd"),
    ],
    ids=["it hung first", "a task died first"],
)
def test_a_grace_period_excuses_no_earlier_failure(tmp_path, old, new):
    case = REPORTED["preempted-with-a-grace-period"]
    changed = case | {"output": case["output"].replace(old, new, 1)}
    incident = reported_failures.diagnose(changed, tmp_path / "job")
    assert (incident.category, incident.planned) == ("unknown", False)


@pytest.mark.parametrize(
    "line",
    [
        "launch failed on n02: Couldn't forward RPC launch(1) to child n04: Connection refused",
        "srun: error: Task launch for StepId=610.0 failed on node n04: Socket timed out",
    ],
    ids=["PALS", "Slurm"],
)
def test_a_launch_that_cannot_reach_a_server_suspects_that_server(tmp_path, line):
    case = {"steps": 0, "then": "nothing", "end": 20, "output": f"{line}\n"}
    incident = reported_failures.diagnose(case, tmp_path / "job")
    assert (incident.category, incident.node, incident.suspects) == ("unknown", None, ("n04",))


def test_a_rank_that_may_count_within_a_group_blames_no_server(tmp_path):
    case = REPORTED["watchdog-meets-an-ecc-error"]
    changed = case | {"output": case["output"].replace("[Rank 17]", "[Rank 15]")}
    incident = reported_failures.diagnose(changed, tmp_path / "job")
    assert (incident.category, incident.node, incident.suspects) == ("hardware", None, ())


KILL = """\
srun: error: n02: task 1: Exited with exit code 1
slurmstepd: error: *** STEP 610.0 ON n01 CANCELLED AT {+5} ***
"""


@pytest.mark.parametrize("steps", [0, 30])
@pytest.mark.parametrize(
    ("error", "if_before", "if_after"),
    [
        ("EOFError: Ran out of input", "storage", "unknown"),
        ("KeyError: 'labels'", "software", "unknown"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "hardware", "hardware"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "software", "software"),
    ],
)
def test_errors_below_a_steps_kill_are_its_aftermath(tmp_path, steps, error, if_before, if_after):
    raised = f'Traceback (most recent call last):\n  File "/w/a.py", line 3, in f\n{error}\n'
    case = {"steps": steps, "then": "nothing", "end": 20}
    before = reported_failures.diagnose(case | {"output": raised + KILL}, tmp_path / "before")
    after = reported_failures.diagnose(case | {"output": KILL + raised}, tmp_path / "after")
    assert (before.category, after.category) == (if_before, if_after)
