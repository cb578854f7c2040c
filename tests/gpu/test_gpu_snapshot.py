"""PyTorch's own tools read an exported snapshot, and its totals are the ledger's."""

import collections
import pickle
import re
from pathlib import Path

import pytest

from tracing import ROOT

PROGRAMS = Path(__file__).parent / "programs"
RELEASED = ROOT / "tests/released/version_1"
READ = """
import pickle, sys
from torch.cuda import _memory_viz as viz
snapshot = pickle.load(open(sys.argv[1], "rb"))
viz.trace(snapshot), viz.trace_plot(snapshot), viz.segment_plot(snapshot)
print(viz.segsum(snapshot), viz.memory(snapshot, str), sep="\\nSTACKS\\n")
"""


def export(tracer, *arguments):
    path = tracer.folder.parent / "snapshot.pickle"
    result = tracer.gputrace("export", "--format", "torch-snapshot", "--output", path, *arguments)
    assert result.returncode == 0, result.stderr
    return pickle.loads(path.read_bytes()), result.stderr


def blocks_of(snapshot):
    return [block for segment in snapshot["segments"] for block in segment["blocks"]]


def assert_totals(snapshot, card):
    rows = collections.Counter({(row["owner"], row["part"]): row["bytes"] for row in card["rows"]})
    states = collections.Counter()
    for block in blocks_of(snapshot):
        states[block["state"]] += block["size"]
    assert (states["active_allocated"], states["inactive"]) == (
        rows["pytorch", "live"] or rows["user", "allocated"],
        rows["pytorch", "idle"],
    )


@pytest.mark.parametrize(
    "setting", ["", pytest.param("expandable_segments:True", marks=pytest.mark.full)]
)
def test_a_healthy_job(node, torch_python, setting):
    env = {"PYTORCH_CUDA_ALLOC_CONF": setting, "GPUTRACE_MONITOR": "off"}
    node.trace(torch_python, PROGRAMS / "torch_training.py", "gpt", "--width", 512, env=env)
    snapshot, said = export(node.tracer)
    (card,) = node.tracer.report("oom")["cards"]
    assert "up to its peak" in said
    assert_totals(snapshot, card)

    # The events lead up to the same state, in which each tensor has its role.
    live = {}
    for event in snapshot["device_traces"][0]:
        if event["action"] == "alloc":
            live[event["addr"]] = event
        elif event["action"] == "free_completed":
            assert live.pop(event["addr"])["size"] == event["size"]
    roles = collections.Counter()
    for event in live.values():
        roles[event["category"]] += event["size"]
    assert dict(roles) == pytest.approx(
        {role: n for role, n in card["roles"].items() if n}, rel=0.02
    )
    assert snapshot["device_traces"][0][-1]["category"] == "unknown"

    read = node.tracer.call([torch_python, "-c", READ, "snapshot.pickle"])
    assert read.returncode == 0, read.stderr
    summary, stacks = read.stdout.split("STACKS")
    total = sum(card["roles"].values())
    assert f"total_allocated: {total / (1 << 20):.1f}MiB" in summary
    assert sum(map(int, re.findall(r"active_allocated;.* (\d+)$", stacks, re.M))) == total
    assert re.search(r"torch_training\.py:\d+:Gpt\.__init__", stacks)


@pytest.mark.parametrize("pack", sorted(RELEASED.glob("gpu-oom.[lf]*")), ids=lambda pack: pack.name)
def test_a_released_trace(tracer, pack):
    snapshot, said = export(tracer, pack)
    assert_totals(snapshot, tracer.report("oom", pack)["cards"][0])
    assert snapshot["device_traces"][0][-2]["action"] == "oom" and "the failure" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([RELEASED / "fd-exhaustion.leak.gtpack"], "no process had memory"),
        (["--rank", 7, RELEASED / "gpu-oom.live-memory.gtpack"], "no process of rank 7"),
        (["--rank", "x"], "whole number"),
        (["--at", "end"], "for --format folded"),
    ],
)
def test_what_has_no_snapshot(tracer, arguments, message):
    result = tracer.gputrace("export", "--format", "torch-snapshot", *arguments)
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr
