"""Marks begin to count when an attach does, and stop with it."""

import subprocess
import sys

import pytest

from marking import MODULE, annotations, write_job
from tracing import ROOT


@pytest.mark.parametrize("dormant", [False, True])
def test_from_c(bench, tmp_path, dormant):
    source, program = ROOT / "tests/marks/annotates.c", tmp_path / "annotates"
    subprocess.run(["cc", "-no-pie", "-I", ROOT / "include", source, "-o", program], check=True)
    job = bench.target(program, dormant=dormant)
    for _ in range(2):
        assert job.ask() == "untraced, errno kept"
        attach = bench.attach(job.pid)
        assert job.ask() == "traced, errno kept"
        attach.stop()
        assert annotations(bench.records(attach.run)) == ["epoch 3", "(eval", "plain", "eval)"]
    job.finish()


@pytest.mark.parametrize("dormant", [False, True])
def test_from_python(bench, dormant):
    body = """
        with scope("begun before"):
            print("ready")
            for line in sys.stdin:
                time.sleep(0.02)  # Longer than the module goes without looking.
                with scope("eval"):
                    mark(line.strip())
                print("done")
    """
    path = write_job(bench.tracer, body)
    job = bench.target(sys.executable, "-u", path, dormant=dormant, env=MODULE)
    for turn in range(2):
        job.ask("unseen")
        attach = bench.attach(job.pid)
        job.ask(f"turn {turn}")
        attach.stop()
        assert annotations(bench.records(attach.run)) == ["(eval", f"turn {turn}", "eval)"]
    job.finish()
