"""Each program in examples/gpu, on real PyTorch and the simulated GPU."""

import re
import sys

import pytest

from folding import assert_folding_changes_nothing
from tracing import EXAMPLES, alarms, assert_culprit, only_alarm

GPU = EXAMPLES / "gpu"
MIB = 1 << 20
GIB = 1 << 30
# What torchrun would set for a single rank. The launcher itself takes seconds to start.
ONE_RANK = {
    "RANK": 0,
    "LOCAL_RANK": 0,
    "WORLD_SIZE": 1,
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": 29500,
}


@pytest.fixture
def example(node, torch_python, request):
    """Traces an example, as `ranks` ranks if given, and returns the report."""

    def run(name, *arguments, ranks=0, options="", status=1, **more):
        launcher = []
        if ranks:
            more["prefix"] = request.getfixturevalue("isolated")
        if ranks == 1:
            more["env"] = ONE_RANK
        elif ranks:
            options += f" --devices {ranks}"
            launcher = [
                "-m",
                "torch.distributed.run",
                "--master-addr=127.0.0.1",
                f"--nproc-per-node={ranks}",
            ]
        node.trace(
            torch_python, *launcher, GPU / name, *arguments, options=options, status=status, **more
        )
        return node.tracer.report()

    return run


def hidden_costs(refusal):
    return sum(process["hidden"] for process in refusal["devices"][0]["processes"])


def advice(finding):
    return " ".join(finding["advice"])


@pytest.mark.parametrize(("spare", "call"), [(16, "cuMemCreate"), (80, "StreamCreate")])
def test_collective_starved_by_idle_cache(example, node, spare, call):
    finding = only_alarm(example("idle_cache.py", spare, ranks=1), "gpu-oom", "idle-cache")
    assert call in finding["failure"]["call"]
    assert_culprit(finding["failure"]["site"], GPU / "idle_cache.py", "FAILS")
    assert_culprit(finding["holders"][0]["site"], GPU / "idle_cache.py")
    assert "empty_cache()" in advice(finding)
    rows = node.rows(finding["card"])
    assert rows["pytorch", "idle"] >= finding["card"]["releasable"] > 14 * GIB
    assert rows["not-traced", ""] == hidden_costs(node.refusals()[0])
    assert rows.get(("nccl", "allocated")) == (64 * MIB if call == "StreamCreate" else None)


def test_first_barrier_beside_another_process(example, node):
    report = example("first_barrier.py", ranks=1, beside=[sys.executable, GPU / "neighbour.py"])
    finding = only_alarm(report, "gpu-oom", "other-process")
    assert_culprit(finding["failure"]["site"], GPU / "first_barrier.py")
    assert node.rows(finding["card"]) == {
        ("other-processes", ""): 16 * GIB - 64 * MIB,
        ("free", ""): 64 * MIB,
    }


def test_first_barrier_with_ranks_piled_on_gpu_0(example, node):
    finding = only_alarm(example("stray_ranks.py", ranks=3), "gpu-oom", "stray-ranks")
    assert_culprit(finding["failure"]["site"], GPU / "stray_ranks.py", "FAILS")
    assert_culprit(finding["holders"][0]["site"], GPU / "stray_ranks.py")
    assert finding["ranks"] == [1, 2]
    rows = node.rows(finding["card"])
    assert rows["other-ranks", ""] > 15 * GIB and ("other-processes", "") not in rows


def test_first_barrier_on_an_empty_card(example, node):
    report = example("first_barrier.py", ranks=1, options="--fail cuDevicePrimaryCtxRetain:1+:2")
    finding = only_alarm(report, "gpu-oom", "unexplained")
    assert_culprit(finding["failure"]["site"], GPU / "first_barrier.py")
    assert node.rows(finding["card"]) == {("free", ""): 16 * GIB}
    assert finding["holders"] == [] and "node" in advice(finding)


def test_summed_losses(example, node):
    finding = only_alarm(example("total_loss.py"), "gpu-oom", "live-memory")
    top = finding["holders"][0]
    assert_culprit(top["site"], GPU / "total_loss.py")
    assert finding["pattern"] == "leak"
    assert top["resource"] == "tensor" and top["bytes"] > 14 * GIB
    assert node.rows(finding["card"])["not-traced", ""] == hidden_costs(node.refusals()[-1])
    assert "empty_cache()" not in advice(finding)
    assert_folding_changes_nothing(node.tracer)


@pytest.mark.recorded
@pytest.mark.parametrize(
    ("name", "pattern", "role", "cure"),
    [
        ("forward_hooks.py", "leak", "kept", "CPU|cpu"),
        ("big_batch.py", "working-set", "activations", "smaller batch"),
        ("adam_state.py", "working-set", "optimizer", "8-bit"),
    ],
)
def test_a_leak_or_a_working_set(example, name, pattern, role, cure):
    finding = only_alarm(example(name), "gpu-oom", "live-memory")
    assert (finding["pattern"], finding["holders"][0]["role"]) == (pattern, role)
    assert_culprit(finding["holders"][0]["site"], GPU / name)
    assert re.search(cure, advice(finding))


def test_fragmentation(example, node):
    finding = only_alarm(example("fragmentation.py"), "gpu-oom", "fragmentation")
    assert_culprit(finding["failure"]["site"], GPU / "fragmentation.py", "FAILS")
    top, card = finding["holders"][0], finding["card"]
    assert_culprit(top["site"], GPU / "fragmentation.py")
    assert (top["count"], top["bytes"]) == (15, 15 * 1006 * MIB)  # What they hold in place.
    assert (card["largest_free_block"], card["releasable"]) == (1006 * MIB, 0)
    assert node.rows(card)["pytorch", "idle"] == 15 * 1006 * MIB
    assert "expandable_segments" in advice(finding) and "empty_cache()" not in advice(finding)


def test_oversized_request(example):
    finding = only_alarm(example("oversized.py"), "gpu-oom", "oversized-request")
    assert_culprit(finding["failure"]["site"], GPU / "oversized.py")


def test_memory_fraction(example, node):
    finding = only_alarm(example("memory_fraction.py"), "gpu-oom", "memory-fraction")
    assert_culprit(finding["failure"]["site"], GPU / "memory_fraction.py")
    assert node.rows(finding["card"])["free", ""] > 12 * GIB
    assert "set_per_process_memory_fraction" in advice(finding)


def test_second_library(example):
    finding = only_alarm(example("second_library.py"), "gpu-oom", "other-library")
    assert_culprit(finding["failure"]["site"], GPU / "second_library.py", "FAILS")
    top = finding["holders"][0]
    assert_culprit(top["site"], GPU / "second_library.py")
    assert top["bytes"] == (16 * GIB - 256 * MIB) * 3 // 4 and top["owner"] != "pytorch"


def test_pinned_allocation(example):
    finding = only_alarm(example("pinned.py", options="--pinned-limit 8G"), "gpu-oom", "host-side")
    assert_culprit(finding["failure"]["site"], GPU / "pinned.py")


def test_checkpoint_loaded_onto_gpu_0(example):
    report = example("checkpoint.py", ranks=2, status=0)
    finding = only_alarm(report, "stray-context", "wrong-device", "warning")
    assert_culprit(finding["holders"][0]["site"], GPU / "checkpoint.py")
    assert finding["ranks"] == [1] and "map_location" in advice(finding)


def test_healthy_training(example, node):
    report = example("healthy_training.py", ranks=2, status=0)
    assert (report["findings"], report["gaps"]) == ([], [])
    cards = node.tracer.report("oom")["cards"]
    assert [card["moment"] for card in cards] == ["peak", "peak"]
    for card in cards:
        rows = node.rows(card)
        assert rows["nccl", "allocated"] == 64 * MIB and rows["cublas", "allocated"] == 16 * MIB
        assert not rows.keys() & {("other-ranks", ""), ("other-processes", "")}


def test_successful_retry(example):
    report = example("retry.py", status=0)
    assert alarms(report) == []
    (note,) = report["findings"]
    assert note["kind"] == "gpu-oom"
    assert_culprit(note["failure"]["site"], GPU / "retry.py")
