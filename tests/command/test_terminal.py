"""Colour, width and progress, on a pseudo-terminal; and a pipe that closes."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
import unicodedata
from pathlib import Path

import pytest
from live_jobs import EXHAUST, started

FAILED_RUN = Path(__file__).parent / "version_1"
COLOUR = re.compile(r"\x1b\[[\d;]*m")
SLOW_DISK = """
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>
ssize_t pread(int fd, void* into, size_t size, off_t at) {
  usleep(150000);
  return syscall(SYS_pread64, fd, into, size, at);
}
"""


def on_terminal(tracer, *words, columns=120, streams=("stdout", "stderr"), own=True, **settings):
    """What the terminal was sent. Unless it is the command's `own`, that is in the background."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    settings = {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "", **settings}
    with started(
        tracer,
        tracer.command,
        *words,
        env=tracer.environment(**settings),
        preexec_fn=lambda: own and fcntl.ioctl(theirs, termios.TIOCSCTTY, 0),
        **dict.fromkeys(streams, theirs),
    ) as command:
        os.close(theirs)
        sent = b""
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:
                sent += screen.read(1 << 16)
        assert command.wait() == 0, sent
    return sent.decode().replace("\r\n", "\n")


@pytest.mark.parametrize(
    ("options", "settings", "coloured"),
    [
        ([], {}, True),
        ([], {"NO_COLOR": "1"}, False),
        ([], {"TERM": "dumb"}, False),
        (["--color", "never"], {}, False),
        (["--color", "always"], {"NO_COLOR": "1"}, True),
        (["--format", "json"], {}, False),
    ],
)
def test_colour_on_a_terminal(tracer, options, settings, coloured):
    text = on_terminal(tracer, "fds", FAILED_RUN, *options, streams=["stdout"], **settings)
    assert ("\x1b" in text) == coloured
    plain = tracer.gputrace("fds", FAILED_RUN, *options, "--color", "never").stdout
    assert COLOUR.sub("", text) == plain


def test_colour_elsewhere_only_on_request(tracer, tmp_path):
    on_terminal(tracer, "report", FAILED_RUN, "--output", "file")
    assert "\x1b" not in (tmp_path / "file").read_text() + tracer.gputrace("--help").stdout
    assert COLOUR.search(tracer.gputrace("report", FAILED_RUN, "--color", "always").stdout)


def test_run_goes_by_stderr(tracer):
    assert COLOUR.search(on_terminal(tracer, "run", "true", streams=["stderr"]))


def width(line):
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in line)


def figures_and_sites(text):
    return set(re.findall(r"\S+\.py:\d+|\d[\d.,]* [KMG]iB", " ".join(text.split())))


@pytest.mark.parametrize("columns", [40, 60, 80])
def test_a_narrow_terminal_loses_nothing_and_no_line_runs_over(tracer, tmp_path, columns):
    source = EXHAUST.replace("O_RDONLY)", f"O_RDONLY); '{'训练数据' * 12}'")
    (tmp_path / "训练.py").write_text("import time; time.sleep(0.3)" + source)
    tracer.trace(sys.executable, "-S", "训练.py", env={"GPUTRACE_RUN": "r"})
    for words in (["report", "--stacks"], ["fds", "--all"], ["oom"], ["calls"], ["run", "-h"]):
        command = [*words, "runs/r"]
        text = on_terminal(tracer, *command, columns=columns, streams=["stdout"], NO_COLOR="1")
        text = text.partition("Examples:")[0]
        # A long name and a command stay whole, to be copied.
        over = [line for line in text.splitlines() if width(line) > columns]
        assert [line for line in over if not re.fullmatch(r" *(\S+|`.*`\S*)", line)] == []
        assert figures_and_sites(text) >= figures_and_sites(tracer.gputrace(*command).stdout)


def test_columns_overrides_a_terminal_and_not_a_pipe(tracer):
    words = ["report", FAILED_RUN, "--color", "never"]
    narrow = on_terminal(tracer, *words, streams=["stdout"], columns=50)
    assert on_terminal(tracer, *words, streams=["stdout"], COLUMNS="50") == narrow
    piped = tracer.gputrace(*words, env=tracer.environment(COLUMNS="50")).stdout
    assert piped == tracer.gputrace(*words).stdout != narrow


@pytest.fixture(scope="module")
def slow_disk(tmp_path_factory):
    library = tmp_path_factory.mktemp("slow") / "libslow.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=SLOW_DISK, text=True, check=True)
    return library


def test_long_work_shows_a_bar_and_erases_it(tracer, slow_disk):
    text = on_terminal(tracer, "report", FAILED_RUN, columns=40, NO_COLOR="1", LD_PRELOAD=slow_disk)
    bars, _, report = text.rpartition("\r\x1b[K")
    frames = re.findall(r"\r(Reading \[#*\.*\] +(\d+)%  \d+ s)\x1b\[K", bars)
    shares = [int(share) for _, share in frames]
    assert shares == sorted(shares) and shares[0] < shares[-1]
    assert max(len(frame) for frame, _ in frames) < 40 and "\n" not in bars
    assert report.startswith("ERROR")


@pytest.mark.parametrize(
    "how", [{"TERM": "dumb"}, {"own": False}, {"streams": ["stdout"]}], ids=str
)
def test_no_bar_where_it_could_not_be_redrawn(tracer, slow_disk, how):
    text = on_terminal(tracer, "calls", FAILED_RUN, LD_PRELOAD=slow_disk, **how)
    assert "open" in text and "\r" not in text


@pytest.mark.parametrize("command", ["report", "dump", "watch"])
@pytest.mark.parametrize(("action", "status"), [(signal.SIG_DFL, -13), (signal.SIG_IGN, 128 + 13)])
def test_a_closed_pipe_ends_it_quietly(tracer, command, action, status):
    reader, writer = os.pipe()
    os.close(reader)
    options = {"stdout": writer, "preexec_fn": lambda: signal.signal(signal.SIGPIPE, action)}
    with started(tracer, tracer.command, command, FAILED_RUN, **options) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait()) == ("", status)
