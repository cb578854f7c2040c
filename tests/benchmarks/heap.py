"""What the heap's hooks add to a malloc and its free. Each round is a process of its own."""

import subprocess

from harness import bench, estimate, tell

TCMALLOC = "libtcmalloc_minimal.so.4"
# tcmalloc's own names for its functions are not redirected, and so give the plain time.
BYPASS = [TCMALLOC, "tc_malloc", "tc_free"]

# A name, LD_PRELOAD, GPUTRACE_HEAP, and the program's arguments.
CASES = [
    ("glibc, unsampled", "{tracer}", "1G", ["0"]),
    ("glibc", "{tracer}", "", ["0"]),
    ("glibc, 1 GiB in use", "{tracer}", "", ["262144"]),
    ("tcmalloc after gputrace", "{tracer} " + TCMALLOC, "", ["0", *BYPASS]),
    ("tcmalloc before gputrace", TCMALLOC + " {tracer}", "", ["0", *BYPASS]),
    ("glibc, sampling off", "{tracer}", "off", ["0"]),
    ("glibc, every 4K", "{tracer}", "4K", ["0"]),
]

with bench(__doc__, rounds=5) as setup:
    setup.make("bench_heap")
    for name, preload, interval, arguments in CASES:
        environment = setup.environment(True, GPUTRACE_MONITOR="off", GPUTRACE_HEAP=interval)
        environment["LD_PRELOAD"] = preload.format(tracer=environment["LD_PRELOAD"])
        command = [setup.build / "tests/benchmarks/bench_heap", *arguments]
        outputs = [subprocess.check_output(command, env=environment) for _ in range(setup.rounds)]
        plain, added = zip(*(map(float, output.split()) for output in outputs))
        tell(f"{name}, {estimate(plain, 1)} ns", f"{estimate(added, 1)} ns more")
