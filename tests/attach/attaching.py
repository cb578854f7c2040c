"""Starts targets and attaches to them. Tests wait for events; deadlines only end a hang."""

import contextlib
import ctypes
import json
import os
import re
import select
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from json_schema import parse
from tracing import Tracer

JOBS = Path(__file__).parent / "jobs"
DEADLINE = 120
SET_PTRACER = 0x59616D61
LIBC = ctypes.CDLL(None)


def allow_ptrace():
    """For where Yama allows it only on descendants."""
    LIBC.prctl(SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)


def python(job, *arguments):
    return [sys.executable, "-S", "-u", JOBS / job, *arguments]


def line_of(stream):
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([stream], [], [], DEADLINE)[0], "it hangs"
        letter = os.read(stream.fileno(), 1)
        assert letter, f"it ended after {line}"
        line += letter
    return line.decode().rstrip("\n")


def status_of(pid, field):
    return re.search(rf"^{field}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def maps_of(pid):
    return Path(f"/proc/{pid}/maps").read_text()


class Steered(subprocess.Popen):
    def tell(self, line=""):
        os.write(self.stdin.fileno(), f"{line}\n".encode())

    def ask(self, line=""):
        self.tell(line)
        return line_of(self.stdout)

    def finish(self):
        """Ends its input, and checks that it then ends well and says nothing on stderr."""
        output, errors = self.communicate(timeout=DEADLINE)
        assert (self.returncode, errors.decode()) == (0, "")
        return output.decode()


class Attach(Steered):
    run = None

    def await_attached(self):
        line = line_of(self.stderr)
        found = re.search(r"attached to pid .* recording into (\S+)", line)
        assert found, line
        self.run = Path(found[1])
        return self

    def report(self):
        """Waits for it to end by itself."""
        output, errors = self.communicate(timeout=DEADLINE)
        assert self.returncode == 0, errors
        return parse(output)

    def stop(self):
        self.send_signal(signal.SIGINT)
        return self.report()


@dataclass
class Bench:
    tracer: Tracer
    programs: Path
    stack: contextlib.ExitStack

    def start(self, command, env=None, kind=Steered, **options):
        process = kind(
            [str(word) for word in command],
            env=self.tracer.environment(**(env or {})),
            cwd=self.tracer.folder.parent,
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            **options,
        )
        self.stack.callback(self.end, process)
        return process

    @staticmethod
    def end(process):
        with process:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)

    def target(self, *command, dormant=False, env=None, **options):
        """Starts a job, and waits for it to say that it is ready."""
        preload = {"LD_PRELOAD": self.tracer.library, "GPUTRACE_START": "dormant"}
        settings = {**(preload if dormant else {}), **(env or {})}
        job = self.start(command, settings, preexec_fn=allow_ptrace, **options)
        assert line_of(job.stdout) == "ready"
        return job

    def begin_attach(self, pid, *arguments, prefix=(), **options):
        command = [*prefix, self.tracer.command, "attach", pid, "--format", "json", *arguments]
        return self.start(command, kind=Attach, **options)

    def attach(self, pid, *arguments, **options):
        return self.begin_attach(pid, *arguments, **options).await_attached()

    def refusal(self, attach):
        """What a refused attach said."""
        output, errors = attach.communicate(timeout=DEADLINE)
        assert (attach.returncode, output) == (2, b""), errors
        return errors.decode()

    def records(self, run):
        result = self.tracer.gputrace("dump", "--format", "json", run)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def opened(self, run):
        return [record["name"] for record in self.records(run) if record["type"] == "acquire"]

    def without_ptrace(self):
        """A prefix under which the call fails, as in many containers."""
        return [self.programs / "sandboxed", "fail", 101]
