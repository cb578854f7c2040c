#!/usr/bin/env python3
"""Tests gputrace on this machine's GPUs: doctor, each example's verdict, and the ledger's figures.

The examples fill the card, so nobody else should be using it. Exit status: 0 if nothing failed,
1 if something did, 77 if there is no GPU.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple, Optional

BUNDLE = Path(__file__).resolve().parent
sys.path.insert(0, str(BUNDLE))  # python -I leaves it out.

from agreements import AGREEMENTS, Fault, Unchecked  # noqa: E402

GPUTRACE = BUNDLE / "bin" / "gputrace"
EXAMPLES = BUNDLE / "examples"
NO_GPU = 77
SECONDS_PER_JOB = 150
SECONDS_IN_ALL = 480
SECONDS_TO_END = 10


class Case(NamedTuple):
    finding: Optional[str]  # "kind/cause" of the one error or warning, if there should be one.
    culprit: str = "failure"  # Whether the marked line is the failure's or the top holder's.
    ranks: int = 0  # With none it runs without torchrun.
    neighbour: bool = False
    verdict: Optional[str] = None  # "pattern/role", and "/keeper" if there is one.


CASES = {
    "oversized": Case("gpu-oom/oversized-request"),
    "total_loss": Case("gpu-oom/live-memory", "holder", verdict="leak/kept/total"),
    "forward_hooks": Case("gpu-oom/live-memory", "holder", verdict="leak/kept/seen"),
    "big_batch": Case("gpu-oom/live-memory", "holder", verdict="working-set/activations"),
    "adam_state": Case("gpu-oom/live-memory", "holder", verdict="working-set/optimizer"),
    "fragmentation": Case("gpu-oom/fragmentation", "holder"),
    "memory_fraction": Case("gpu-oom/memory-fraction"),
    "second_library": Case("gpu-oom/other-library", "holder"),
    "pinned": Case("gpu-oom/host-side"),
    "retry": Case(None),
    "idle_cache": Case("gpu-oom/idle-cache", "holder", ranks=1),
    "first_barrier": Case("gpu-oom/other-process", ranks=1, neighbour=True),
    "stray_ranks": Case("gpu-oom/stray-ranks", "holder", ranks=2),
    "checkpoint": Case("stray-context/wrong-device", "holder", ranks=2),
    "healthy_training": Case(None, ranks=2),
}


def show(status, name, detail):
    print(f"{status:<13}{name:<18}{detail}", flush=True)


def run_doctor(python, output):
    """Returns each check's status by its name."""
    command = [GPUTRACE, "doctor", "--python", python, "--format", "json"]
    text = subprocess.run(command, cwd=output, stdout=subprocess.PIPE, check=False).stdout
    if not text:
        sys.exit("gputrace does not run on this machine")
    (output / "doctor.json").write_bytes(text)
    checks = json.loads(text)["checks"]
    for check in checks:
        show(check["status"], check["name"], check["detail"])
    return {check["name"]: check["status"] for check in checks}


def count_gpus(python):
    command = [python, "-c", "import torch; print(torch.cuda.device_count())"]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    return int(result.stdout.split()[-1]) if result.returncode == 0 else 0


def launcher(ranks):
    if not ranks:
        return []
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [f"--nproc_per_node={ranks}", "--master_addr=127.0.0.1", f"--master_port={port}"]
    return ["-m", "torch.distributed.run", *options]


class Runner:
    """Runs the jobs of one check in a new folder, which keeps their output, traces and reports."""

    gputrace = GPUTRACE

    def __init__(self, python, folder, deadline):
        self.python, self.folder, self.deadline = python, folder, deadline
        self.environment = {
            "NCCL_SOCKET_IFNAME": "lo",
            **os.environ,
            "GPUTRACE_DIR": str(folder / "trace"),
        }
        folder.mkdir()

    def run(self, *job, traced=True, beside=()):
        """Returns its exit status."""
        seconds = min(SECONDS_PER_JOB, int(self.deadline - time.monotonic()) - SECONDS_TO_END)
        if seconds <= 0:
            raise Unchecked("no time is left; name it to run it alone")
        # `timeout` signals its whole process group, which keeps a hung rank from holding the card.
        limit = ["timeout", f"--kill-after={SECONDS_TO_END}", str(seconds)]
        tracer = [GPUTRACE, "run", "--output", "report.txt", "--"] if traced else []
        with open(self.folder / "output.txt", "w") as log:
            status = subprocess.call(
                [*limit, *beside, *tracer, self.python, *job],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        if status == 124 and seconds < SECONDS_PER_JOB:
            raise Unchecked("the time ran out; name it to run it alone")
        if status == 124:
            raise Fault(f"still running after {seconds} s")
        return status

    def output(self):
        return (self.folder / "output.txt").read_text(errors="replace")

    def ask(self, command):
        words = [GPUTRACE, command, "--format", "json"]
        result = subprocess.run(
            words, env=self.environment, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            raise Fault(result.stderr.strip())
        return result.stdout

    def report(self, subject="report"):
        return json.loads(self.ask(subject))

    def records(self):
        return [json.loads(line) for line in self.ask("dump").splitlines()]


def check_verdict(finding, expected):
    holder = finding["holders"][0]
    parts = [finding["pattern"], holder["role"], (holder["kept_by"] or {}).get("path")]
    found = "/".join(map(str, parts[: expected.count("/") + 1]))
    if found != expected:
        raise Fault(f"expected {expected}, found {found}")


def check_example(runner, name, gpus):
    case, source = CASES[name], EXAMPLES / f"{name}.py"
    if case.ranks > gpus:
        raise Unchecked(f"it needs {case.ranks} GPUs")
    beside = [runner.python, EXAMPLES / "neighbour.py"] if case.neighbour else []
    status = runner.run(*launcher(case.ranks), source, beside=beside)
    alarms = [each for each in runner.report()["findings"] if each["severity"] != "note"]
    found = [f"{finding['kind']}/{finding['cause']}" for finding in alarms]
    if found != ([case.finding] if case.finding else []):
        raise Fault(
            f"expected {case.finding or 'no warning'}, found {', '.join(found) or 'nothing'}"
        )
    if not alarms:
        if status:
            raise Fault(f"the job exited with status {status}")
        return "no warning"
    blamed = alarms[0]["holders"][:1] if case.culprit == "holder" else [alarms[0]["failure"]]
    sites = [f"{Path(each['site']['file']).name}:{each['site']['line']}" for each in blamed if each]
    lines = enumerate(source.read_text().splitlines(), 1)
    marked = [f"{source.name}:{number}" for number, line in lines if "CULPRIT" in line]
    if sites != marked:
        raise Fault(f"blamed {''.join(sites) or 'no line'}, not {marked[0]}")
    if case.verdict:
        check_verdict(alarms[0], case.verdict)
    return f"{case.finding} {case.verdict or ''}"


def check(runner, name, gpus):
    """Returns whether it failed."""
    try:
        show(
            "ok",
            name,
            check_example(runner, name, gpus) if name in CASES else AGREEMENTS[name](runner),
        )
    except Unchecked as reason:
        show("not-checked", name, reason)
    except Fault as fault:
        show("failed", name, fault)
        return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*CASES, *AGREEMENTS]
    parser.add_argument("checks", nargs="*", help="default: all of " + ", ".join(names))
    parser.add_argument("--python", default=sys.executable, help="one with a CUDA build of PyTorch")
    parser.add_argument("--output", type=Path, help="a new folder for the traces and reports")
    options = parser.parse_args()
    deadline = time.monotonic() + SECONDS_IN_ALL
    for name in set(options.checks) - set(names):
        parser.error(f"no check {name}")
    if options.output and options.output.exists():
        parser.error(f"{options.output} exists already")
    output = options.output or Path(tempfile.mkdtemp(prefix="gputrace-check-"))
    output.mkdir(parents=True, exist_ok=True)
    # Each job runs in a folder of its own.
    python = os.path.abspath(options.python) if "/" in options.python else options.python

    checks = run_doctor(python, output)
    failed = "failed" in checks.values()
    if checks.get("gpu") != "ok":
        return 1 if failed else NO_GPU
    gpus = count_gpus(python)
    if gpus == 0:
        show("failed", "pytorch", f"{python} has no PyTorch that sees a GPU; see --python")
        return 1
    for name in dict.fromkeys(options.checks or names):
        failed |= check(Runner(python, output.resolve() / name, deadline), name, gpus)
    print(f"The traces and reports are in {output}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
