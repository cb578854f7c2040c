"""What a dormant library adds to a hooked call. Each round is a process of its own."""

import subprocess
from collections import defaultdict

from harness import ROOT, bench, estimate, tell

with bench(__doc__, rounds=5) as setup:
    setup.make("bench_dormant", "mock_cudnn9", "simulator")
    files = [
        "tests/benchmarks/bench_dormant",
        "tests/library/libmock_cudnn9.so",
        "simulator/libcudart.so.13",
        "simulator/libnccl.so.2",
    ]
    environment = setup.environment(True, GPUTRACE_START="dormant")
    command = [ROOT / "tests/simulator/run", "--build", setup.build]
    command += [setup.build / file for file in files]
    rounds = defaultdict(list)
    for _ in range(setup.rounds):
        for line in subprocess.check_output(command, env=environment, text=True).splitlines():
            name, plain, added = line.split()
            rounds[name].append((float(plain), float(added)))
    for name, figures in rounds.items():
        plain, added = zip(*figures)
        tell(f"{name}, {estimate(plain, 0)} ns", f"{estimate(added, 1)} ns more")
