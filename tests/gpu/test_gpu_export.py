"""Marks and exports of real PyTorch on the simulated GPU."""

import json

import pytest

from consumers import in_flame_graph, in_perfetto
from marking import MODULE, write_job
from tracing import only_alarm

MIB = 1 << 20


def test_a_card_that_fills_step_by_step(node, torch_python):
    body = """
        import time, torch
        def forward(): kept.append(torch.empty(64 << 20, dtype=torch.uint8, device="cuda"))
        for step in range(10_000):
            mark(f"step {step}")
            with scope("forward"): forward()
            print(step, flush=True)
            time.sleep(0.01)  # The steps must span many cells of the run's time.
    """
    output = node.trace(torch_python, write_job(node.tracer, body), status=1, env=MODULE)
    steps = len(output.split())
    finding = only_alarm(node.tracer.report(), "gpu-oom", "live-memory")
    assert finding["phase"]["text"] == f"in forward, after step {steps}"
    assert "It grew by about 64 MiB per step." in finding["evidence"]

    for moment in ("failure", "peak"):
        weights, said = in_flame_graph(node.tracer, "--at", moment)
        assert "gpu-memory by bytes" in said
        assert [w for name, w in weights.items() if name.startswith("forward")] == [
            steps * 64 * MIB
        ]
    counters = in_perfetto(node.tracer)["counters"]
    (card,) = [row for row in counters if row.name.startswith("gpu-memory: GPU 0 on ")]
    assert card.peak == pytest.approx(steps * 64 * MIB, rel=0.01)
    assert finding["card"]["capacity"] in [row.peak for row in counters if row.parent == card.name]


def test_a_rank_that_stays_away(node, torch_python, isolated):
    body = """
        import datetime, torch, torch.distributed as dist
        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        dist.init_process_group("nccl")
        dist.barrier()
        dist.group.WORLD.set_timeout(datetime.timedelta(seconds=4))
        for step in range(6):
            mark(f"step {step}")
            if (rank, step) == (1, 5):
                with scope("checkpoint"): time.sleep(1000)
            dist.all_reduce(torch.ones(8, device="cuda"))
            torch.cuda.synchronize()
    """
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
    env = {"TORCH_NCCL_DUMP_ON_TIMEOUT": 0, "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 1, **MODULE}
    job = write_job(node.tracer, body)
    node.trace(
        torch_python, *launcher, job, options="--devices 2", status=1, prefix=isolated, env=env
    )
    (finding,) = [f for f in node.tracer.report()["findings"] if f["kind"] == "collective-mismatch"]
    assert finding["ranks"] == [1]
    assert finding["phase"]["text"] == "during checkpoint, after step 5"

    last = {}
    for row in in_perfetto(node.tracer)["slices"]:
        if row.track == "NCCL communicator 1":
            last[row.process.split(",")[0]] = row.name, json.loads(row.details)["collective"]
    call = "ncclAllReduce of 8 float32"
    assert last == {"job.py (rank 0": (call, "7"), "job.py (rank 1": (call, "6")}
