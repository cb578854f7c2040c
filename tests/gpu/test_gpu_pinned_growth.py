"""Pinned memory is the host's, and its growth is `host-growth`."""

import sys

import pytest

from tracing import assert_culprit, only_alarm

PROGRAM = """
import ctypes, time
from bindings import MIB, runtime

start = time.monotonic()
for step in range(40):
    runtime.raw.cudaHostAlloc(ctypes.byref(ctypes.c_void_p()), 16 * MIB, 0)  # CULPRIT
    time.sleep(max(0, start + step / 10 - time.monotonic()))
"""


@pytest.mark.recorded
def test_pinned_blocks_that_pile_up(node, tmp_path):
    source = tmp_path / "pins.py"
    source.write_text(PROGRAM)
    node.trace(sys.executable, source)
    finding = only_alarm(node.tracer.report(), "host-growth", "pinned", "warning")
    assert_culprit(finding["holders"][0]["site"], source)
    assert finding["holders"][0]["resource"] == "pinned-memory"
    assert finding["forecast"]["limit"] > finding["forecast"]["level"] > 0
