"""Forecasts of what leaks on a card."""

import sys
from pathlib import Path

import pytest

from tracing import alarms, only_alarm

PROGRAMS = Path(__file__).parent / "programs"
KEEPS_TENSORS = """
import sys, time, torch
weights = torch.empty(200 << 20, dtype=torch.uint8, device="cuda")
kept = []
try:
    while len(kept) < int(sys.argv[1]):
        kept.append(torch.empty(2 << 20, dtype=torch.uint8, device="cuda"))
        time.sleep(0.005 if len(kept) < 150 else 0)
except torch.OutOfMemoryError:
    print(len(kept))
"""


def test_tensors_fill_the_card_when_it_was_foreseen(node, torch_python, tmp_path):
    (job := tmp_path / "job.py").write_text(KEEPS_TENSORS)
    node.trace(torch_python, job, "150", options="--memory 2G")
    forecast = only_alarm(node.tracer.report(), "leak", "growing", "warning")["forecast"]
    assert (forecast["resource"], forecast["limit_name"]) == ("tensor", "the card's memory")
    fitted = int(node.trace(torch_python, job, "9999", options="--memory 2G"))
    steps_left = forecast["seconds_left"] * forecast["per_second"] / (2 << 20)
    assert steps_left == pytest.approx(fitted - 150, rel=0.05)


@pytest.mark.recorded
def test_each_resource_has_its_own_limit(node):
    node.trace(sys.executable, PROGRAMS / "card_users.py", "leaks")
    forecasts = [finding["forecast"] for finding in alarms(node.tracer.report())]
    limits = {forecast["resource"]: forecast["limit_name"] for forecast in forecasts}
    assert limits.pop("pinned-memory").endswith("memory limit")
    assert limits == {"gpu-memory": "the card's memory", "cuda-event": "", "cuda-stream": ""}
