"""Lets PyTorch's autograd threads finish before the interpreter shuts down.

One that a busy machine has held back since the last backward pass may want the GIL too late, and
the process then aborts, traced or not.
"""

import atexit
import os
import sys
import time


def autograd_threads():
    states = []
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/status") as file:
                lines = file.read().splitlines()
        except OSError:
            continue
        if "pt_autograd" in lines[0]:
            states += [line for line in lines if line.startswith("State") or "_switches" in line]
    return states


@atexit.register
def wait():
    before = []
    while "torch" in sys.modules and (now := autograd_threads()):
        if now == before and all("sleeping" in line for line in now if line.startswith("State")):
            return
        before = now
        time.sleep(0.01)
