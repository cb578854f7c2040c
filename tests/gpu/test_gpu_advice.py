"""Causes and cures that depend on what PyTorch did, and on how the script had set it up."""

import signal
from pathlib import Path

import pytest

from tracing import only_alarm

PROGRAM = Path(__file__).parent / "programs" / "torch_advice.py"
GIB = 1 << 30


@pytest.fixture
def run(node, torch_python):
    def trace(*arguments, memory="11G", status=1):
        node.trace(torch_python, PROGRAM, *arguments, options=f"--memory {memory}", status=status)
        return node.tracer.report()

    return trace


@pytest.mark.parametrize(
    ("ending", "status"),
    [("term", -signal.SIGTERM), pytest.param("bug", 1, marks=pytest.mark.full)],
)
def test_retry_in_backward_is_not_why_the_job_ended(run, tracer, ending, status):
    (note,) = run("retry_in_backward", ending, status=status)["findings"]
    assert (note["kind"], note["cause"], note["severity"]) == ("gpu-oom", "idle-cache", "note")
    lead = "The job ended with KeyError" if ending == "bug" else "The job failed: python"
    assert tracer.gputrace("report").stdout.startswith(lead)


def test_retry_in_backward_that_fails_too(run):
    finding = only_alarm(run("retry_in_backward", "full"), "gpu-oom", "live-memory")
    assert any("already emptied" in line for line in finding["evidence"])


def test_idle_cache_during_a_capture(run):
    finding = only_alarm(run("during_capture", "as it is"), "gpu-oom", "idle-cache")
    assert "empty_cache()" in finding["advice"][0] and finding["card"]["releasable"] == 8 * GIB
    assert not any("already emptied" in line for line in finding["evidence"])


@pytest.mark.full
def test_emptying_the_cache_cures_the_capture(run):
    assert run("during_capture", "cured", status=0)["findings"] == []


@pytest.mark.parametrize("how", ["environ", "call", "late"])
def test_expandable_segments_that_the_script_asked_for(run, how):
    finding = only_alarm(run("fragments", how, memory="2500M"), "gpu-oom", "fragmentation")
    (advice,) = finding["advice"]
    assert "ALLOC_CONF=" not in advice
    assert ("before torch is imported" in advice) == (how == "late")
