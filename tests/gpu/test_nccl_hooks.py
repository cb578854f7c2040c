"""NCCL's calls and failures: on the simulator through ctypes, and in the real library."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from native import SOURCES, build

from tracing import ROOT, alarms, assert_culprit, only_alarm

PROGRAMS = Path(__file__).parent / "programs"
FORMS = PROGRAMS / "nccl_forms.py"
MIB = 1 << 20


@pytest.fixture
def form(node, isolated):
    def run(scenario, options="", **more):
        options += " --devices 4"
        node.trace(sys.executable, FORMS, scenario, options=options, prefix=isolated, **more)
        return node.tracer.report("nccl")

    return run


def of_type(tracer, kind):
    return [record for record in tracer.records() if record["type"] == kind]


def test_every_operation_is_recorded_with_its_arguments(form, tracer):
    report = form("operations")
    fields = ("call", "count", "reduction", "peer")
    calls = [tuple(map(record.get, fields)) for record in of_type(tracer, "nccl-operation")]
    assert calls[:-2:2] == calls[1:-2:2]
    assert [*calls[::2], calls[-1]] == [
        ("ncclAllReduce", 1, 2, 0),
        ("ncclReduce", 2, 3, 1),
        ("ncclReduceScatter", 3, 0, 0),
        ("ncclBroadcast", 4, 0, 1),
        ("ncclBcast", 5, 0, 1),
        ("ncclAllGather", 6, 0, 0),
        ("ncclAlltoAll", 7, 0, 0),
        ("ncclGather", 8, 0, 1),
        ("ncclScatter", 9, 0, 1),
        ("ncclSend", 10, 0, 1),
        ("ncclRecv", 10, 0, 0),
    ]
    assert not report["findings"]
    (communicator,) = report["communicators"]
    assert communicator["agreement"] == "Its ranks' calls match."
    fields = ("rank", "device", "state", "collectives", "messages", "bytes", "gpu_bytes", "inside")
    assert [tuple(map(rank.get, fields)) for rank in communicator["ranks"]] == [
        (rank, rank, "destroyed", 9, 1, 4 * 55, 64 * MIB, None) for rank in range(2)
    ]
    assert sum(rank["shm_bytes"] for rank in communicator["ranks"]) == 8 * MIB
    assert sum(rank["sockets"] for rank in communicator["ranks"]) == 2
    held = {
        row["resource"]: (row["acquired"], row["live"])
        for row in report["resources"]
        if row["resource"].startswith("nccl")
    }
    assert held == {"nccl-comm": (2, 0), "nccl-memory": (1, 0), "nccl-registration": (2, 0)}
    counts = {row["function"]: row["calls"] for row in tracer.report("calls")["calls"]}
    assert (counts["ncclCommInitAll"], counts["ncclGroupEnd"], counts["ncclMemAlloc"]) == (1, 10, 1)


@pytest.mark.parametrize("scenario", ["family", "family_non_blocking"])
def test_splits_and_shrinks_are_joined_by_lineage(form, scenario):
    report = form(scenario)
    assert (report["findings"], report["gaps"]) == ([], [])
    shapes = [
        (each["parent"], each["size"], [(rank["device"], rank["bytes"]) for rank in each["ranks"]])
        for each in report["communicators"]
    ]
    assert shapes == [
        (None, 4, [(0, 16), (1, 16), (2, 16), (3, 16)]),
        (1, 1, [(0, 4)]),
        (1, 2, [(3, 8), (1, 8)]),
        (1, 3, [(0, 12), (2, 12), (3, 12)]),
    ]
    (comms,) = [row for row in report["resources"] if row["resource"] == "nccl-comm"]
    assert (comms["acquired"], comms["live"]) == (10, 0)


@pytest.mark.parametrize(
    ("scenario", "shapes"),
    [
        ("split_without_blocking", [(None, [0, 0, 0]), (1, [64, 64])]),
        ("shrink_without_blocking", [(None, [0, 0, 0]), (1, [64, 64])]),
        ("variables_that_are_gone", [(None, [0]), (1, [4])]),
        ("variable_reused_for_the_parent", [(None, [8]), (1, [4])]),
    ],
)
def test_a_child_is_found_though_its_call_returned_without_it(form, scenario, shapes):
    report = form(scenario)
    assert (report["findings"], report["gaps"]) == ([], [])
    assert shapes == [
        (each["parent"], [rank["bytes"] for rank in each["ranks"]])
        for each in report["communicators"]
    ]


def test_only_empty_collectives_are_dropped(form):
    report = form("empty_calls")
    assert report["findings"] == []
    assert report["communicators"][0]["agreement"] == "Its ranks' calls match."


def test_late_handles_are_told_apart(form):
    communicators = form("one_variable_for_two_splits")["communicators"]
    shapes = [(each["parent"], each["ranks"][0]["bytes"]) for each in communicators]
    assert shapes == [(None, 0), (1, 4), (1, 8)]


def test_only_calls_on_a_capturing_stream_are_marked(form):
    (communicator,) = form("graph")["communicators"]
    captured = {row["function"]: row["captured"] for row in communicator["operations"]}
    assert captured == {"ncclAllReduce": 1, "ncclAllGather": 0}


def test_a_call_that_never_returns_is_visible(tracer, build_dir, isolated):
    simulator = ROOT / "tests/simulator"
    command = [*isolated, simulator / "run", "--build", build_dir, tracer.command, "run", "--"]
    environment = tracer.environment(PYTHONPATH=simulator / "programs")
    with subprocess.Popen(
        [*command, sys.executable, FORMS, "stuck_in_init"], env=environment, stdout=subprocess.PIPE
    ) as job:
        try:
            assert job.stdout.readline() == b"joining\n"
            deadline = time.monotonic() + 60
            while not of_type(tracer, "nccl-init") and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            job.terminate()
    report = tracer.report("nccl")
    (rank,) = report["communicators"][0]["ranks"]
    assert (rank["state"], rank["inside"]) == ("joining", "ncclCommInitRank")
    assert not alarms(report)


def test_a_watchdog_s_polls_leave_one_record_of_an_error(form, tracer):
    report = form("watchdog", "--fail ncclCommGetAsyncError:500+:6", status=1)
    assert len(of_type(tracer, "nccl-error")) == 1
    assert only_alarm(report, "api-error", "nccl")["failure"]["error"] == "ncclRemoteError"


def test_a_failure_is_traced_to_cuda(form):
    finding = only_alarm(
        form("init", "--fail cuStreamCreate:1+:999", status=1), "api-error", "nccl"
    )
    assert finding["failure"]["error"] == "ncclUnhandledCudaError"
    assert "Beneath it, cuStreamCreate failed with CUDA_ERROR_UNKNOWN." in finding["evidence"]
    assert_culprit(finding["failure"]["site"], FORMS, "FAILS")


@pytest.mark.parametrize(
    ("scenario", "options", "shm", "kind", "error"),
    [
        ("init", "--nccl-memory 32G", "size=1g", "gpu-oom", "ncclUnhandledCudaError"),
        ("init", "", "size=6m", "shm-exhaustion", "ncclSystemError"),
        ("init_without_fds", "", "size=1g", "fd-exhaustion", "ncclSystemError"),
    ],
)
def test_a_shortage_beneath_is_the_one_finding(form, tracer, scenario, options, shm, kind, error):
    report = form(scenario, options, status=1, env={"SHM": shm})
    (finding,) = alarms(tracer.report())
    assert finding["kind"] == kind
    assert f"NCCL reports this only as {error}, from ncclCommInitAll." in finding["evidence"]
    assert alarms(report) == [finding]


def test_an_init_that_works_on_a_second_try_is_a_note(form):
    report = form("retry", "--fail ncclCommInitAll:1:2")
    assert [(f["cause"], f["severity"]) for f in report["findings"]] == [("nccl", "note")]


def test_communicators_that_are_destroyed_are_no_leak(form):
    report = form("churn")
    assert (len(report["communicators"]), report["findings"]) == (20, [])


@pytest.mark.parametrize(
    ("scenario", "findings", "agreement", "state"),
    [
        ("steady", 0, "Its ranks' calls match.", "destroyed"),
        ("sizes", 1, "Its ranks differ at collective 13.", "aborted"),
    ],
)
def test_processes_are_joined_by_their_id(
    node, isolated, tmp_path, scenario, findings, agreement, state
):
    program = PROGRAMS / "nccl_ranks.py"
    launch = 'for r in 0 1 2; do RANK=$r LOCAL_RANK=$r WORLD_SIZE=3 "$@" & done; wait'
    job = ["sh", "-c", launch, "sh", sys.executable, program, scenario, tmp_path]
    node.trace(*job, options="--devices 3", prefix=isolated)
    report = node.tracer.report("nccl")
    assert len(report["findings"]) == findings
    (communicator,) = report["communicators"]
    assert communicator["agreement"] == agreement
    assert [rank["state"] for rank in communicator["ranks"]] == [state] * 3
    for finding in report["findings"]:
        assert (finding["cause"], finding["ranks"]) == ("count", [2])
        assert finding["parting"] == {
            "communicator": 1,
            "agreed": 12,
            "position": 13,
            "ranks": [[2], [0, 1]],
        }
        assert_culprit(finding["holders"][0]["site"], program)
        assert_culprit(finding["holders"][1]["site"], program, "USUAL")
    secret = (tmp_path / "world").read_bytes()[:8]
    assert not any(secret in path.read_bytes() for path in node.tracer.folder.glob("*/*.gtrace"))


def test_a_static_nccl_is_reported_as_not_visible(tracer, isolated):
    hidden = "import os; os.close(os.open('/dev/shm/nccl-Ab12cd', os.O_CREAT | os.O_RDWR))"
    for program, visible in [(hidden, False), (hidden.replace("nccl", "other"), True)]:
        tracer.trace(sys.executable, "-c", program, prefix=isolated)
        gaps = tracer.report("nccl")["gaps"]
        assert any("linked statically" in gap for gap in gaps) != visible


def test_a_probe_finds_no_nccl_where_there_is_none(tracer):
    program = "import ctypes; print(hasattr(ctypes.CDLL(None), 'ncclAllReduce'))"
    assert tracer.trace(sys.executable, "-c", program).stdout == "False\n"


@pytest.mark.parametrize("route", ["linked", "ctypes"])
def test_real_nccl_fails_once_without_a_gpu(tracer, torch_python, isolated, tmp_path, route):
    (library,) = Path(torch_python).parent.parent.glob("lib/*/*/nvidia/nccl/lib/libnccl.so.2")
    if route == "linked":
        source = SOURCES / "nccl_user.c"
        job = [build(tmp_path / "user", source, "-g", library, f"-Wl,-rpath,{library.parent}")]
    else:
        source = PROGRAMS / "real_nccl.py"
        job = [sys.executable, source, library]
    settings = {"NCCL_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    untraced = tracer.call([*isolated, *job], tracer.environment(**settings))
    traced = tracer.trace(*job, prefix=isolated, env=settings)
    assert (traced.returncode, traced.stdout) == (untraced.returncode, untraced.stdout)
    assert traced.stdout.split() == ["0", "1", "4"]

    # ncclBcast calls ncclBroadcast, by its exported name.
    counts = {
        row["function"]: (row["calls"], row["failures"])
        for row in tracer.report("calls")["calls"]
        if row["function"].startswith("nccl")
    }
    assert counts == {"ncclGetUniqueId": (1, 0), "ncclCommInitRank": (1, 1), "ncclBcast": (1, 1)}
    finding = only_alarm(tracer.report(), "api-error", "nccl")
    failure = finding["failure"]
    assert (failure["call"], failure["error"]) == ("ncclCommInitRank", "ncclUnhandledCudaError")
    assert_culprit(failure["site"], source, "FAILS")
    assert any("No CUDA driver" in line or "cuInit" in line for line in finding["evidence"])
