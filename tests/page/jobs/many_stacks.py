"""Holds fds from 800 stacks with long names in each of 40 workers, and then runs out itself."""

import os
import resource


def hold(worker):
    for number in range(800):
        scope = {"os": os}
        name = f"worker_{worker}_site_{number}_{'x' * 100}"
        exec(compile(f"def {name}(): os.dup(0)\n{name}()", f"/job/{name}.py", "exec"), scope)


for worker in range(40):
    if os.fork() == 0:
        hold(worker)
        os._exit(0)
    os.wait()

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
while True:
    os.dup(0)  # CULPRIT
