"""Runs programs under the built product, and reads what it says of them."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import json_schema

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"


@dataclass
class Tracer:
    """Traces into one folder of runs, of which reports take the newest."""

    command: Path
    library: Path
    folder: Path

    def environment(self, preload=False, **extra):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("GPUTRACE_")}
        preloaded = {"LD_PRELOAD": self.library} if preload else {}
        own = {"GPUTRACE_DIR": self.folder, "GPUTRACE_HEAP_SEED": 0}
        settings = {**inherited, **own, **preloaded, **extra}
        return {name: str(value) for name, value in settings.items()}

    def call(self, arguments, env=None, timeout=300, **options):
        """Runs any command in the test's own folder, and checks any JSON that gputrace writes."""
        words = [str(argument) for argument in arguments]
        result = subprocess.run(
            words,
            env=env or self.environment(),
            cwd=self.folder.parent,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
            **options,
        )
        if str(self.command) in words:
            own = words[words.index(str(self.command)) + 1 :]
            json_schema.check_output(own, result.stdout, self.folder.parent)
        return result

    def trace(self, *job, mode="run", prefix=(), env=None, **options):
        """Runs `job` under `gputrace run`, or with mode="preload" under a bare LD_PRELOAD.

        `prefix` runs outside the tracer, as the `isolated` fixture does.
        """
        if mode == "run":
            tracer = [self.command, "run", "--"]
        else:
            tracer = ["sh", "-c", 'export LD_PRELOAD="$0 $LD_PRELOAD"; exec "$@"', self.library]
        return self.call([*prefix, *tracer, *job], self.environment(**(env or {})), **options)

    def gputrace(self, *arguments, **options):
        return self.call([self.command, *arguments], **options)

    def report(self, subject="report", *arguments):
        result = self.gputrace(subject, "--format", "json", *arguments)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def records(self):
        result = self.gputrace("dump", "--format", "json")
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]


def alarms(report):
    """The errors and warnings, of which a healthy job has none."""
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def only_alarm(report, kind, cause, severity="error"):
    found = [(f["kind"], f["cause"], f["severity"]) for f in alarms(report)]
    assert found == [(kind, cause, severity)], [f["summary"] for f in report["findings"]]
    return alarms(report)[0]


def assert_culprit(site, source, marker="CULPRIT"):
    """Checks that `site` is the one line of `source` that carries the marker."""
    lines = Path(source).read_text().splitlines()
    (marked,) = [number for number, line in enumerate(lines, 1) if marker in line]
    assert (Path(site["file"]).name, site["line"]) == (Path(source).name, marked)
