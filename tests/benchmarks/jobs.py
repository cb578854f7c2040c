"""What tracing costs whole PyTorch jobs, in CPU time, memory and trace.

A traced job and an untraced one run at the same time on the same core, so that both meet the same
machine. The traced one's CPU time includes its monitor's, and so with live analysis that of a last
verdict with symbols.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from harness import HERE, adopt_monitors, bench, cpu_time, estimate, finish, tell, written

TRAINING_SECONDS = 30


def under_gputrace(setup, job, run, **settings):
    return [sys.executable, *job], setup.environment(True, run, OMP_NUM_THREADS="1", **settings)


def under_memray(setup, job, run):
    (setup.folder / run).mkdir()
    memray = ["-m", "memray", "run", "--quiet", "--native", "--follow-fork"]
    command = [sys.executable, *memray, "-o", setup.folder / run / "job", *job]
    return command, setup.environment(False, OMP_NUM_THREADS="1")


def side_by_side(setup, job, number, tracer):
    """The traced job's CPU time and its monitor's over the untraced one, that, and each output."""
    cores = sorted(os.sched_getaffinity(os.getppid()))
    os.sched_setaffinity(0, {cores[number % len(cores)]})
    adopt_monitors()
    ways = {
        False: ([sys.executable, *job], setup.environment(False, OMP_NUM_THREADS="1")),
        True: tracer(setup, job, f"run-{number}"),
    }
    outputs = {traced: tempfile.TemporaryFile() for traced in ways}
    jobs = {
        traced: subprocess.Popen(ways[traced][0], env=ways[traced][1], stdout=outputs[traced])
        for traced in ([False, True] if number % 2 else [True, False])
    }
    seconds = {traced: cpu_time(finish(job)) for traced, job in jobs.items()}
    monitor = 0 if tracer is under_memray else cpu_time(os.wait3(0)[2])
    printed = [os.pread(output.fileno(), 1 << 24, 0) for output in outputs.values()]
    return seconds[True] / seconds[False], monitor / seconds[False], seconds[False], printed


def rounds_of(setup, job, rounds, first=0, tracer=under_gputrace):
    cores = len(os.sched_getaffinity(0))
    results = []
    with ProcessPoolExecutor(cores) as pool:
        for start in range(first, first + rounds, cores):
            numbers = range(start, min(start + cores, first + rounds))
            futures = [pool.submit(side_by_side, setup, job, number, tracer) for number in numbers]
            results += [future.result() for future in futures]
    return results


def epochs_for(setup, seconds):
    def run(epochs):
        environment = setup.environment(False, OMP_NUM_THREADS="1")
        command = [sys.executable, HERE / "train.py", str(epochs)]
        return cpu_time(
            finish(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL))
        )

    start_up = run(0)
    return max(round((seconds - start_up) / ((run(2) - start_up) / 2)), 1)


def resident(smaps):
    """MiB of the tracer's own mappings, and of all other files, which processes share."""
    own = files = 0
    last = ""
    pattern = r"^\S+-\S+ \S+ \S+ \S+ \d+ *(.*)$(?s:.*?)^Rss: +(\d+)"
    for name, size in re.findall(pattern, smaps.decode(), re.M):
        # The library's zeroed tables follow it, with no name.
        if re.search(r"libgputrace\.so|\.gtrace|\.control", name or last):
            own += int(size)
        elif name.startswith("/") and not name.startswith("/dev/"):
            files += int(size)
        last = name
    return own / 1024, files / 1024


def tell_of_time(title, results):
    tell(title, estimate([job + monitor for job, monitor, *_ in results]) + "x")
    tell("  of which the monitor", estimate([monitor for _, monitor, *_ in results]))


def tell_of_memory(outputs):
    pairs = [(resident(untraced), resident(traced)) for untraced, traced in outputs]
    tell("  MiB resident of the tracer's own", estimate([own for _, (own, _) in pairs], 1))
    more = [traced - untraced for (_, untraced), (_, traced) in pairs]
    tell("  MiB more of other libraries' files", estimate(more, 1))


def tell_of_memray(setup, job, rounds, first):
    """Returns the bytes that it leaves of the job with its workers, compressed."""
    results = rounds_of(setup, job, rounds, first, under_memray)
    tell("  under `memray --native`", estimate([ratio for ratio, *_ in results]) + "x")
    return sum(path.stat().st_size for path in (setup.folder / f"run-{first}").iterdir())


def tell_of_trace(setup, runs, peer):
    sizes, packed, seconds = [], [], []
    for run in runs:
        pack = run.with_suffix(".gtpack")
        subprocess.run([setup.command, "pack", run, "-o", pack], check=True, capture_output=True)
        sizes.append(written(run) / 1e6)
        packed.append(pack.stat().st_size / 1e6)
        start = time.perf_counter()
        report = [setup.command, "report", "--format", "json", run]
        subprocess.run(report, check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - start)
    tell("  MB of trace", estimate(sizes, 2))
    tell("  MB of pack", estimate(packed, 2))
    tell("  `memray --native` over the trace", estimate([peer / 1e6 / mb for mb in sizes], 0) + "x")
    tell("  seconds for its report, with symbols", estimate(seconds, 2))


def main():
    with bench(__doc__, rounds=6) as setup:
        if setup.wants("import"):
            job, rounds = ["-c", "import torch"], 2 * setup.rounds
            tell_of_time("import torch", rounds_of(setup, job, rounds, 1000))
            tell_of_memray(setup, job, setup.rounds, 3000)
            quieter = functools.partial(under_gputrace, GPUTRACE_METRICS="")
            tell_of_time("Without live analysis", rounds_of(setup, job, rounds, 2000, quieter))
        if setup.wants("training"):
            job = [HERE / "train.py", str(epochs_for(setup, TRAINING_SECONDS))]
            results = rounds_of(setup, job, setup.rounds)
            tell_of_time(f"CPU training, {results[0][2]:.0f} s", results)
            peer = tell_of_memray(setup, job, setup.rounds, 4000)
            tell_of_memory([outputs for *_, outputs in results])
            runs = [setup.folder / f"run-{n}" for n in range(setup.rounds)]
            tell_of_trace(setup, runs, peer)


if __name__ == "__main__":
    main()
