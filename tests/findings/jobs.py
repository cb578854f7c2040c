"""Short programs, written out where the test that needs them can be read beside them."""

import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tracing import ROOT, Tracer, assert_culprit

PRELUDE = f"""\
import contextlib, ctypes, mmap, os, resource, signal, socket, subprocess, sys, threading, time
sys.path.append({str(Path(__file__).parent / "site-packages")!r})
from jobkit import *
"""


@dataclass
class Job:
    """Traces one program, and checks sites against the markers in its source."""

    tracer: Tracer
    prefix: tuple = ()
    source: Path = None

    def on_gpu(self, build_dir, *options):
        """From now on it runs on a simulated one, with these options of the simulator."""
        simulator = (ROOT / "tests/simulator/run", "--build", build_dir, "--state", "node")
        self.prefix = (*self.prefix, *simulator, *options)

    def write(self, text, name="job.py", prelude=PRELUDE):
        self.source = self.tracer.folder.parent / name
        self.source.write_text(prelude + textwrap.dedent(text))
        return self.source

    def run(self, *command, status=0, before=None, shm="size=64m", env=None, **options):
        """Returns the report. `before` is a shell command that runs first, untraced."""
        setup = ["sh", "-c", f'{before} && exec "$@"', "sh"] if before else []
        result = self.tracer.trace(
            *command, prefix=[*self.prefix, *setup], env={"SHM": shm, **(env or {})}, **options
        )
        assert result.returncode == status, result.stderr
        return self.tracer.report()

    def python(self, text, python=sys.executable, **options):
        return self.run(python, self.write(text), **options)

    def c(self, text, flags=(), **options):
        source = self.write(text, "job.c", "#define _GNU_SOURCE\n")
        return self.run(compile_c(source, source.with_suffix(""), *flags), **options)

    def assert_site(self, of, marker="CULPRIT"):
        assert_culprit(of["site"], self.source, marker)


def compile_c(source, output, *flags):
    subprocess.run(["cc", "-g", "-O1", "-w", source, "-o", output, *flags], check=True)
    return output


def verdicts(report):
    return [(f["kind"], f["cause"], f["severity"]) for f in report["findings"]]


def prose(finding):
    return " ".join([finding["summary"], *finding["evidence"], *finding["advice"]])
