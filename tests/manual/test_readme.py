"""Each command in the README works as it is written."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from pages import blocks
from shown_output import Shell, matches

from tracing import EXAMPLES, ROOT

BLOCKS = list(blocks(ROOT / "README.md"))
LINES = [
    re.sub(r" +#.*", "", line)
    for block in BLOCKS
    if block.language == "sh"
    for line in block.text.splitlines()
]
# These take minutes. Each is run by that file, which has that text.
RUN_ELSEWHERE = {
    "scripts/test": (".ci/run", "scripts/test"),
    "scripts/package && pip install dist/*.whl": (
        "tests/install/test_packages.py",
        "scripts/package",
    ),
}
ATTACH = "gputrace attach PID"
LEAK = "Out of file descriptors"

# It lets any process attach, and ends once one has.
TARGET = """
import ctypes, time
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
print(flush=True)
while ".gtrace" not in open("/proc/self/maps").read():
    time.sleep(0.02)
"""


@pytest.fixture
def shell(build_dir, tmp_path):
    shell = Shell(build_dir, tmp_path)
    shutil.copy(EXAMPLES / "fd_leak.py", shell.folder / "train.py")
    return shell


def test_the_first_screen_has_a_gpu_leak_with_its_keeper_and_the_commands():
    report, commands = BLOCKS[:2]
    assert report.command and "out of memory: a leak" in report.text and "kept by `" in report.text
    assert commands.language == "sh" and commands.line + commands.text.count("\n") < 30


def test_the_demo_prints_the_report_in_the_manual(shell):
    report = next(block for block in blocks(ROOT / "docs/errors.md") if LEAK in block.text)
    assert LINES[0] == "scripts/demo"
    shell.environment["GPUTRACE_DIR"] = str(shell.folder)
    result = shell.run(f"cd {shlex.quote(str(ROOT))} && {LINES[0]}", prefix=())
    assert result.returncode == 0 and matches(report.text, result.stderr), result.stderr


@pytest.mark.parametrize(
    "line", [line for line in LINES[1:] if line not in (*RUN_ELSEWHERE, ATTACH)]
)
def test_a_command_reports_on_the_job(shell, line):
    result = shell.run(line, prefix=())
    pages = [path.read_text() for path in shell.folder.glob("*.html")]
    assert LEAK in "".join([result.stdout, result.stderr, *pages]), result.stderr


def test_attach(shell):
    assert ATTACH in LINES
    with subprocess.Popen([sys.executable, "-c", TARGET], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            result = shell.run(ATTACH.replace("PID", str(job.pid)), prefix=())
        finally:
            job.kill()
    assert result.returncode == 0 and "1 process traced" in result.stdout, result.stderr


@pytest.mark.parametrize("line", RUN_ELSEWHERE)
def test_a_long_command_is_run_elsewhere(line):
    path, text = RUN_ELSEWHERE[line]
    assert line in LINES and text in (ROOT / path).read_text()
