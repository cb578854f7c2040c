"""Each program in examples/nccl, on real PyTorch under real torchrun, and the simulated GPU."""

import os
import signal
import subprocess
import time

import pytest

from tracing import EXAMPLES, ROOT, alarms, assert_culprit, only_alarm

NCCL = EXAMPLES / "nccl"
# Without these, a watchdog that times out waits a minute for its peers' dumps.
QUICK_WATCHDOG = {"TORCH_NCCL_DUMP_ON_TIMEOUT": 0, "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 1}


def torchrun(python, ranks):
    return [
        python,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]


@pytest.fixture
def example(node, torch_python, isolated):
    def run(name, *arguments, ranks=2, status=1):
        job = [*torchrun(torch_python, ranks), NCCL / name, *arguments]
        options = f"--devices {ranks}"
        node.trace(*job, options=options, status=status, prefix=isolated, env=QUICK_WATCHDOG)
        return node.tracer.report()

    return run


def mismatch(report, cause, rank):
    finding = only_alarm(report, "collective-mismatch", cause)
    assert finding["ranks"] == [rank]
    return [side["site"] for side in finding["holders"]]


def test_uneven_batches(example):
    _, awaited = mismatch(example("uneven_batches.py"), "missing-rank", 1)
    assert_culprit(awaited, NCCL / "uneven_batches.py")


@pytest.mark.full  # docs/nccl.md shows a recording of it.
def test_a_collective_on_rank_zero_only(example):
    odd, usual = mismatch(example("rank_zero_only.py"), "operation", 0)
    assert_culprit(odd, NCCL / "rank_zero_only.py")
    assert_culprit(usual, NCCL / "rank_zero_only.py", "USUAL")


@pytest.mark.full  # test_nccl_hooks.py has such ranks without PyTorch.
def test_different_sizes(example):
    odd, usual = mismatch(example("different_sizes.py"), "count", 1)
    assert odd == usual
    assert_culprit(odd, NCCL / "different_sizes.py")


def test_a_rank_that_is_killed(example):
    last, *_ = mismatch(example("rank_dies.py"), "rank-died", 1)
    assert_culprit(last, NCCL / "rank_dies.py")


@pytest.mark.full
def test_why_a_rank_died_leads(example):
    finding = only_alarm(example("rank_dies.py", "oom"), "gpu-oom", "oversized-request")
    assert finding["ranks"] == [1]
    assert_culprit(finding["failure"]["site"], NCCL / "rank_dies.py", "FAILS")
    assert finding["evidence"][-1].startswith("That left rank 0 waiting in ncclAllReduce")


def test_a_rank_that_never_joins(example):
    _, awaited = mismatch(example("never_joins.py"), "init", 1)
    assert_culprit(awaited, NCCL / "never_joins.py")


@pytest.mark.recorded
def test_groups_in_a_loop(example):
    finding = only_alarm(example("groups_in_a_loop.py", status=0), "leak", "growing", "warning")
    assert finding["ranks"] == [0, 1]
    assert (finding["holders"][0]["resource"], finding["holders"][0]["count"]) == ("nccl-comm", 16)
    assert_culprit(finding["holders"][0]["site"], NCCL / "groups_in_a_loop.py")


def test_healthy_ranks(example, tracer):
    assert not example("healthy_ranks.py", ranks=3, status=0)["findings"]
    report = tracer.report("nccl")
    assert not [gap for gap in report["gaps"] if "ommunicator" in gap or "NCCL" in gap]
    world, *others = report["communicators"]
    assert world["agreement"] == "Its ranks' calls match."
    split = [[rank["rank"] for rank in each["ranks"]] for each in others if each["parent"] == 1]
    assert sorted(split) == [[0, 2], [1]]
    every = [rank for each in report["communicators"] for rank in each["ranks"]]
    assert sum(rank["messages"] for rank in every) == 40


@pytest.mark.parametrize(
    "stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.full)]
)
def test_healthy_ranks_that_are_cancelled(
    tracer, build_dir, torch_python, isolated, tmp_path, stop
):
    under_way = tmp_path / "under-way"
    simulator = [ROOT / "tests/simulator/run", "--build", build_dir, "--devices", "2"]
    job = [*torchrun(torch_python, 2), NCCL / "healthy_ranks.py", under_way]
    command = [*isolated, *simulator, tracer.command, "run", "--", *job]
    with subprocess.Popen(command, env=tracer.environment(), start_new_session=True) as process:
        try:
            while not under_way.exists() and process.poll() is None:
                time.sleep(0.05)
            os.killpg(process.pid, stop)
            process.wait(120)
        finally:
            process.kill()
    assert not alarms(tracer.report())
    assert tracer.report("nccl")["communicators"][0]["ranks"][1]["collectives"] > 10
