"""Tests of whole systems. They run as root, in the machines of scripts/systems."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tracing import ROOT, Tracer

sys.path.insert(0, str(ROOT / "tests/findings"))
pytest.register_assert_rewrite("jobs", "systems")
from jobs import Job  # noqa: E402


@pytest.fixture
def tracer(request, build_dir):
    """Its folder is open to every user, and outlasts the machine if the test fails."""
    folder = Path(tempfile.mkdtemp(prefix="job"))
    folder.chmod(0o1777)
    failed = request.session.testsfailed
    yield Tracer(build_dir / "bin/gputrace", build_dir / "libexec/libgputrace.so", folder / "runs")
    if request.session.testsfailed != failed:
        shutil.copytree(folder, Path("/left") / request.node.name, ignore=mounts_and_sockets)


def mounts_and_sockets(folder, names):
    paths = [Path(folder, name) for name in names]
    return [path.name for path in paths if path.is_mount() or path.is_socket()]


@pytest.fixture
def job(tracer):
    return Job(tracer)


def pytest_runtest_logreport(report):
    """A machine takes long to reach its summary."""
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
