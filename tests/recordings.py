"""Traces that stand in for jobs whose verdict a busy machine could change.

A test that is marked `recorded` reads a pack from tests/recorded in place of running its job. The
pack's name has a digest of the job, so a job that has been edited must be recorded anew.
"""

import hashlib
import re
import shutil
import subprocess
from dataclasses import dataclass

from tracing import ROOT, Tracer

FOLDER = ROOT / "tests/recorded"


def digest_of(words, folder):
    """Of a job's words and its sources, wherever the checkout and the test's `folder` are."""
    paths = [folder / word for word in words if word.endswith(".py")]
    sources = [path.read_text() for path in [*paths, *sorted(folder.glob("*.c"))] if path.is_file()]
    relative = [word for word in words if not re.match(r"(\w+=)?/", word)]
    text = "\0".join([*relative, *sources]).replace(str(folder), "").replace(str(ROOT), "")
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@dataclass
class RecordedTracer(Tracer):
    """Gives a job's status and its trace, but not its output."""

    name: str
    recording: bool

    def trace(self, *job, prefix=(), env=None, **options):
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        return self.in_place_of(
            lambda: Tracer.trace(self, *job, prefix=prefix, env=env, **options),
            [str(word) for word in (*settings, *prefix, *job)],
        )

    def in_place_of(self, run, words):
        """Makes the trace of `run`, which `words` describe, the newest."""
        stem = f"{self.name}.{digest_of(words, self.folder.parent)}"
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.recording:
            self.keep(stem, run().returncode)
        packs = list(FOLDER.glob(f"{stem}.*.gtpack"))
        assert len(packs) == 1, f"this job has no recording {stem}: run scripts/record -k TEST"
        self.folder.mkdir()
        shutil.copy(packs[0], self.folder)
        return subprocess.CompletedProcess(words, int(packs[0].suffixes[-2][1:]), None, None)

    def keep(self, stem, status):
        for old in FOLDER.glob(f"{self.name}.*"):
            old.unlink()
        pack = FOLDER / f"{stem}.{status}.gtpack"
        pack.parent.mkdir(parents=True, exist_ok=True)
        result = self.gputrace("pack", "--output", pack)
        assert result.returncode == 0, result.stderr
        pack.chmod(0o644)
        shutil.rmtree(self.folder)


def name_of(test):
    """findings/test_leaks.py::test_look_alike[pool] has leaks/look_alike-pool."""
    case = re.sub(r"\W+", "-", test.name).strip("-")
    return f"{test.path.stem.removeprefix('test_')}/{case.removeprefix('test_')}"
