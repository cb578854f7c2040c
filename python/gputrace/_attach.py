"""Starts and stops tracing of the process that is running this code.

`gputrace attach` injects its library with ptrace, which Yama and many containers forbid. So the
process loads the library itself. The command then finds it dormant, and arms it through shared
memory. Only the search for keepers reads the process from outside, and for that the process names
the command as the one program that Yama is to allow.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import select
import signal
import subprocess
import time
from pathlib import Path
from typing import Iterator

import gputrace
from gputrace import _command
from gputrace._command import Error

_PR_SET_PTRACER = 0x59616D61
# These only end a hang, as on a file server that has gone.
_SECONDS_TO_START = 60
_SECONDS_TO_STOP = 30
# The command turns to ptrace, where it may, if the process has not answered within 10 ms.
_MILLISECONDS_BETWEEN_ANSWERS = 1
_MILLISECONDS_BETWEEN_SIGNALS = 20

_loaded_late = False


def is_traced() -> bool:
    """The question is a hooked call, and so also arms a process that has been told to record."""
    try:
        return bool(os.confstr(gputrace._CONFSTR_NAME))
    except (OSError, ValueError):
        return False


def current_run() -> Path:
    """The folder that this process records into."""
    return current_file().parent


def current_file() -> Path:
    if not is_traced():
        raise Error(
            "this process is not being traced. Start it with `gputrace run`, use "
            "`%load_ext gputrace` in a notebook, or name a trace"
        )
    for access, path in _command.mapped_files():
        if access == "rw-s" and path.suffix == ".gtrace":
            return path
    raise Error("this process's trace has been deleted")


def _load_library(sample_heap: bool) -> None:
    global _loaded_late
    if _command.loaded_library() is not None:
        return
    path = _command.run("lib").rstrip("\n")
    # The library reads its settings as it loads.
    heap_off = not sample_heap and "GPUTRACE_HEAP" not in os.environ
    try:
        import ctypes

        if heap_off:
            os.environ["GPUTRACE_HEAP"] = "off"
        ctypes.CDLL(path)
    except (ImportError, OSError) as error:
        raise Error(f"cannot load {path}: {error}") from None
    finally:
        if heap_off:
            os.environ.pop("GPUTRACE_HEAP", None)
    _loaded_late = True


def _allow_to_read(pid: int) -> None:
    """A preloaded library does this itself. Without Yama it fails, and is not needed."""
    if _loaded_late:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))


class Attachment:
    """A `gputrace attach` to this process, which records from construction until `stop`.

    The command is no child of the process, whose `wait` would see it. It has a session of its own,
    since Jupyter interrupts a kernel's whole process group. If the process is killed, the command
    records how, and ends.
    """

    def __init__(self, folder: str | None = None, sample_heap: bool = True) -> None:
        _load_library(sample_heap)
        self._owner = os.getpid()
        self._said = b""
        attach = [_command.find(), "attach", str(self._owner), *(["-o", folder] if folder else [])]
        with _command.explaining("start `gputrace attach`"):
            self._stderr, theirs = os.pipe()
            self._opened = os.fstat(self._stderr)
            try:
                self._pid = self._detach(attach, theirs)
            except BaseException:
                os.close(self._stderr)
                raise
            finally:
                os.close(theirs)
        atexit.register(self.stop)
        try:
            self._await_arming()
        except BaseException:
            self.stop()
            raise
        _allow_to_read(self._pid)
        gputrace._next_look = 0.0  # Marks count from now on.

    @staticmethod
    def _detach(command: list[str], stderr: int) -> int:
        shell = subprocess.run(
            ["/bin/sh", "-c", '"$@" >/dev/null & echo $!', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
            check=False,
        )
        if not shell.stdout.strip().isdigit():
            raise Error("cannot start `gputrace attach`: no new process could be made")
        return int(shell.stdout)

    def _await_arming(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not is_traced():
            if self._ends_within(_MILLISECONDS_BETWEEN_ANSWERS):
                reason = _command.complaint(self._said) or "`gputrace attach` ended at once"
                raise Error(reason.replace(" with -o", " in GPUTRACE_DIR"))
            if time.monotonic() > deadline:
                raise Error(f"`gputrace attach` did not begin within {_SECONDS_TO_START} s")

    def _ends_within(self, milliseconds: int) -> bool:
        """Its pid is its own for as long as its stderr is open."""
        poll = select.poll()
        poll.register(self._stderr, select.POLLIN)
        while poll.poll(milliseconds):
            said = os.read(self._stderr, 4096)
            if not said:
                return True
            self._said += said
        return False

    @contextlib.contextmanager
    def letting_children_read(self) -> Iterator[None]:
        """Yama takes one name, and allows that process's descendants too."""
        _allow_to_read(os.getpid())
        try:
            yield
        finally:
            _allow_to_read(self._pid)

    def stop(self) -> None:
        """Leaves the trace whole, and the library dormant."""
        atexit.unregister(self.stop)
        if os.getpid() != self._owner or not _command.is_same(self._stderr, self._opened):
            return
        # The first signal ends the recording. A later one ends the report, which nobody reads.
        deadline = time.monotonic() + _SECONDS_TO_STOP
        ended = self._ends_within(0)
        while not ended and time.monotonic() < deadline:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGTERM)
            ended = self._ends_within(_MILLISECONDS_BETWEEN_SIGNALS)
        os.close(self._stderr)
        is_traced()  # It disarms at its next hooked call.
