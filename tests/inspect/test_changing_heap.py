"""Looks at a job that keeps changing its heap name no wrong keeper, and do not disturb it."""

import os
import signal
import subprocess
import sys

import pytest
from looking import HERE, looks, running

SCRIPT = HERE / "mutate_heap.py"
# `rebuilt + []` is a list with no name for a moment, and an item in transit is a local.
RIGHT = {
    "steady": {"steady"},
    "table": {"table"},
    "rebuilt": {"rebuilt", "<unnamed list>"},
    "moving": {"left", "right"},
    "ring": {"ring"},
    "chain": {"chain", "self.data", "self.previous", "data", "previous", "<unnamed __main__.Link>"},
}


def check(python, build_dir, count):
    alone = subprocess.run([python, SCRIPT], input="", capture_output=True, text=True, check=True)
    with running(python, SCRIPT) as (job, request):
        answers = looks(build_dir, [request] * count)
        # A path that changes during a look is not named, and `chain` changes in every step.
        for _ in range(3):
            job.send_signal(signal.SIGSTOP)
            os.waitpid(job.pid, os.WUNTRACED)
            answers += looks(build_dir, [request])
            job.send_signal(signal.SIGCONT)
        assert job.communicate("")[0] == alone.stdout.splitlines(keepends=True)[-1]
    named = {
        (group, keeper["path"] or keeper["how"])
        for answer in answers
        for group, keepers in answer["groups"].items()
        for keeper in keepers
    }
    assert {(group, path) for group, path in named if path not in RIGHT[group]} == set()
    assert {group for group, _ in named} == set(RIGHT)


def test_a_few_dozen_looks(any_python, build_dir):
    check(any_python, build_dir, 40)


@pytest.mark.full
def test_a_thousand_looks(build_dir):
    check(sys.executable, build_dir, 1000)


def test_a_list_that_is_being_sorted_is_not_native(build_dir):
    with running(sys.executable, HERE / "sort_heap.py") as (_, request):
        (answer,) = looks(build_dir, [request])
    assert "native" not in [keeper["how"] for keeper in answer["groups"]["held"]]
    assert any("changed faster" in gap for gap in answer["gaps"])
