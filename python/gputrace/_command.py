"""Finds and runs the `gputrace` command, which does all the reading and judging of traces."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Iterator

from gputrace._installation import command_above


class Error(RuntimeError):
    """gputrace could not do what was asked. The message says why."""

    __module__ = "gputrace"


class _SpareFds:
    """Fds that are held only to be given up, so that a process which has run out can ask why."""

    # Those of subprocess: for stdout, for stderr, and for a failure of the exec.
    _PIPES = 3

    def __init__(self) -> None:
        self._wanted = False
        self._held: dict[int, os.stat_result] = {}
        self._lock = threading.Lock()

    def keep(self, wanted: bool) -> None:
        self._wanted = wanted
        self._release()
        self._take()

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        self._release()
        try:
            yield
        finally:
            self._take()

    # Neither waits for the other: the lock may have been held by a thread that a fork left behind.
    def _take(self) -> None:
        if not self._wanted or not self._lock.acquire(blocking=False):
            return
        try:
            while len(self._held) < 2 * self._PIPES:
                self._held.update({fd: os.fstat(fd) for fd in os.pipe()})
        except OSError:
            pass  # The next loan tries again.
        finally:
            self._lock.release()

    def _release(self) -> None:
        with contextlib.suppress(KeyError):
            while True:
                close_if_same(*self._held.popitem())


spare_fds = _SpareFds()


def is_same(fd: int, opened: os.stat_result) -> bool:
    """The program may have closed an fd of ours, and have its number for something else by now."""
    try:
        return os.path.samestat(os.fstat(fd), opened)
    except OSError:
        return False


def close_if_same(fd: int, opened: os.stat_result) -> None:
    if is_same(fd, opened):
        os.close(fd)


@contextlib.contextmanager
def explaining(doing: str) -> Iterator[None]:
    """Lends the spare fds, and turns what the system refuses into an Error."""
    try:
        with spare_fds.lent():
            yield
    except OSError as error:
        cure = "; close a few files first" if error.errno == errno.EMFILE else ""
        raise Error(f"cannot {doing}: {error}{cure}") from None


def mapped_files() -> list[tuple[str, Path]]:
    """The access, such as "rw-s", and the path of each file that this process has mapped."""
    with explaining("read this process's mappings"):
        lines = Path("/proc/self/maps").read_bytes().splitlines()
    rows = (os.fsdecode(line).split(maxsplit=5) for line in lines if b"/" in line)
    return [(row[1], Path(row[5])) for row in rows]


def loaded_library() -> Path | None:
    paths = (path for _, path in mapped_files() if path.name.startswith("libgputrace.so"))
    return next(paths, None)


def find() -> str:
    """The command that came with this module, else with the loaded library, else that on PATH."""
    found: Path | str | None = command_above(Path(__file__))
    if found is None:
        library = loaded_library()
        found = (library and command_above(library)) or shutil.which("gputrace")
    if found is None:
        raise Error("the gputrace command is neither installed with this module nor on PATH")
    return os.path.abspath(found)


def complaint(stderr: bytes) -> str:
    return os.fsdecode(stderr).strip().replace("gputrace: ", "", 1)


def run(*arguments: str) -> str:
    """Returns the output. Status 1 is only `--fail-on`, and so is no error."""
    command = find()
    with explaining(f"run {command}"):
        done = subprocess.run([command, *arguments], capture_output=True, check=False)
    if done.returncode not in (0, 1):
        raise Error(complaint(done.stderr) or f"{command} ended with status {done.returncode}")
    return done.stdout.decode("utf-8", "replace")
