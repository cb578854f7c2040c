"""Runs a real Jupyter kernel or a real pytest beside the Python package, built or installed."""

import json
import sys
import sysconfig
import textwrap
from dataclasses import dataclass
from xml.etree import ElementTree

import tomllib

from tracing import ROOT

HERE = ROOT / "tests/python"
# Where ipykernel and pytest are, for another environment of the same Python.
TOOLS = sysconfig.get_path("purelib")


def as_if_installed(tracer, *more_paths):
    """The settings that give the checkout's package its command and its entry points."""
    metadata = tracer.folder.parent / "metadata/gputrace-0.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: gputrace\nVersion: 0\n")
    (metadata / "RECORD").write_text("gputrace/__init__.py,,\ngputrace/pytest_plugin.py,,\n")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in points.items())
            for group, points in groups.items()
        )
    )
    paths = ROOT / "python", metadata.parent, HERE / "site-packages", *more_paths
    return {
        "PYTHONPATH": ":".join(map(str, paths)),
        "PATH": f"{tracer.command.parent}:{tracer.environment()['PATH']}",
    }


@dataclass
class Cell:
    shown: list  # Pairs of a kind, such as "stdout", "error" or "text/html", and a text.

    def text(self, kind="stdout"):
        return "".join(text for shown, text in self.shown if shown == kind)

    def below_traceback(self):
        (place,) = [n for n, (kind, _) in enumerate(self.shown) if kind == "error"]
        return Cell(self.shown[place + 1 :]).text()


def run_notebook(tracer, isolated, cells, kernel=(sys.executable,), **env):
    """`cells` maps a name to code. Returns a Cell for each name."""
    home = tracer.folder.parent / "home"
    environment = tracer.environment(IPYTHONDIR=home, JUPYTER_DATA_DIR=home, **env)
    result = tracer.call(
        [*isolated, sys.executable, HERE / "drive_kernel.py", *kernel],
        environment,
        input=json.dumps([textwrap.dedent(code).strip() for code in cells.values()]),
        timeout=900,
    )
    assert result.returncode == 0, result.stderr
    return dict(zip(cells, map(Cell, json.loads(result.stdout))))


@dataclass
class PytestRun:
    status: int
    output: str
    problems: dict  # For each test's name, the text of its errors and failures, or "".


def run_pytest(tracer, source, *options, python=(sys.executable,), ini="", **env):
    """`source` is the text of test_sample.py."""
    folder = tracer.folder.parent
    (folder / "test_sample.py").write_text(textwrap.dedent(source))
    (folder / "pytest.ini").write_text(f"[pytest]\n{ini}\n")
    (folder / "temporary").mkdir(exist_ok=True)
    results = folder / "results.xml"
    results.unlink(missing_ok=True)
    environment = tracer.environment(TMPDIR=folder / "temporary", **env)
    environment = {k: v for k, v in environment.items() if not k.startswith("PYTEST_")}
    command = [*python, "-m", "pytest", "--strict-markers", f"--junitxml={results}", *options]
    result = tracer.call([*command, "test_sample.py"], environment, timeout=900)
    problems = {}
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        texts = [part.text or "" for part in case if part.tag in ("error", "failure")]
        problems[case.get("name")] = problems.get(case.get("name"), "") + "".join(texts)
    return PytestRun(result.returncode, result.stdout + result.stderr, problems)


def suite(name):
    return (HERE / "suites" / name).read_text()
