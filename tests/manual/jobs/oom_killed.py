"""Traces a job that grows to the limit of a made-up cgroup, and is killed as the kernel would."""

import mmap
import os
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "findings/site-packages"))
from cgroupkit import MIB, Kernel

if "COMMAND" not in os.environ:
    prefix = Kernel(".", 2).create(limit=200 * MIB)
    job = [*prefix, "gputrace", "run", "--", sys.executable, __file__]
    os.execvpe(job[0], job, {**os.environ, "COMMAND": "gputrace"})

kernel = Kernel().enter()
kept = []
for _ in range(60):
    kept.append(mmap.mmap(-1, 3 * MIB, mmap.MAP_PRIVATE))
    kept[-1][::4096] = bytes(768)
    kernel.charge((18 + 3 * len(kept)) * MIB)
    time.sleep(0.06)
kernel.oom_kill()
