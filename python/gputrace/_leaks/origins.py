"""Which code opened an fd or started a thread, and whether it did so on the user's behalf."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import sys
import tempfile
import threading
import weakref
from types import FrameType
from typing import Any, Collection, Dict, Sequence, Tuple

from gputrace import _attach, _command
from gputrace._findings import Frame, Holder, parse
from gputrace._leaks.own_code import OwnCode, is_standard

Stack = Tuple[Frame, ...]  # From the innermost out.
Stacks = Dict[int, Sequence[Stack]]

# What the standard library makes once, for the whole process, when it is first needed.
_FIRST_USE_FILES = tuple(
    f"/multiprocessing/{name}.py"
    for name in ("resource_tracker", "resource_sharer", "forkserver", "heap")
)
_FIRST_USE_FUNCTIONS = ("get_event_loop", "run_in_executor", "add_child_handler")
_INTERPRETER = re.compile(r"(lib)?python|libc[.-]|libffi|libpthread")


def own_frame(stack: Stack, own: OwnCode) -> Frame | None:
    return next((f for f in stack if f.kind == "python" and own.has_file(f.file)), None)


def is_first_use(stack: Stack) -> bool:
    """Within an import, or one of the standard library's singletons."""
    return any(
        frame.file.startswith("<frozen importlib")
        or frame.file.endswith(_FIRST_USE_FILES)
        or ("/asyncio/" in frame.file and frame.function.endswith(_FIRST_USE_FUNCTIONS))
        for frame in stack
    )


def is_users_call(stack: Stack, own: OwnCode) -> bool:
    """Whether nothing but Python and its standard library lies between the user's line and it."""
    for frame in stack:
        if frame.kind == "python" and own.has_file(frame.file):
            return True
        file = frame.module or frame.file
        interpreter = frame.module is not None and _INTERPRETER.match(os.path.basename(file))
        if not (interpreter or frame.kind == "thread-start" or is_standard(file)):
            return False
    return False


class ThreadStarts:
    """Notes who starts each `threading.Thread`, until `stop`."""

    def __init__(self) -> None:
        # Weak, since a thread that has ended may be all that keeps some fds open.
        self._started: list[tuple[weakref.ref[threading.Thread], Stack]] = []
        self._original = original = threading.Thread.start
        self._tests_thread = threading.get_ident()
        self._noting = True

        @functools.wraps(original)
        def start(thread: threading.Thread) -> None:
            if self._noting and self._is_tests(threading.get_ident()):
                self._started.append((weakref.ref(thread), _python_stack(sys._getframe(1))))
            original(thread)

        self._wrapper = start
        threading.Thread.start = start  # type: ignore[method-assign, assignment]

    def _is_tests(self, ident: int) -> bool:
        """The test's own thread, or one that it has started in turn."""
        return ident == self._tests_thread or any(t.ident == ident for t in self.running())

    def running(self) -> dict[threading.Thread, Stack]:
        threads = ((reference(), stack) for reference, stack in self._started)
        return {t: stack for t, stack in threads if t is not None and t.is_alive()}

    def stacks(self) -> list[Stack]:
        """With those of the threads that have ended."""
        return [stack for _, stack in self._started]

    def stop(self) -> None:
        """A library that has wrapped it since keeps its wrapper, and ours then does nothing."""
        self._noting = False
        self._started.clear()
        if threading.Thread.start is self._wrapper:
            threading.Thread.start = self._original  # type: ignore[method-assign]


def _python_stack(frame: FrameType | None) -> Stack:
    frames = []
    while frame is not None:
        code = frame.f_code
        frames.append(Frame("python", code.co_filename, frame.f_lineno, code.co_name, None))
        frame = frame.f_back
    return tuple(frames)


class FdTrace:
    """The trace of this process, which alone knows where every fd was opened.

    It is the run that the process is already in, or else one in a temporary folder.
    """

    def __init__(self) -> None:
        self._attachment: _attach.Attachment | None = None
        self._folder: str | None = None

    def start(self) -> None:
        if _attach.is_traced():
            return
        self.stop()
        self._folder = tempfile.mkdtemp(prefix="gputrace-")
        try:
            self._attachment = _attach.Attachment(self._folder, sample_heap=False)
        finally:
            if self._attachment is None:
                self.stop()

    def stop(self) -> None:
        if self._attachment:
            self._attachment.stop()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._attachment = self._folder = None

    @staticmethod
    def stacks_of(numbers: Collection[int]) -> Stacks:
        """The stacks that have opened that sort of file from each fd's line."""
        # The process's own file is quicker to read, but folding moves its past to a checkpoint.
        file = _attach.current_file()
        trace = str(file.parent if any(file.parent.glob("*-folded.*")) else file)

        def rows(subject: str, table: str) -> list[dict[str, Any]]:
            report = json.loads(_command.run(subject, "--all", "--format=json", trace))
            own = [p for p in report["processes"] if p["pid"] == os.getpid()]
            process = max(own, key=lambda p: p["start"])["id"] if own else None
            listed = report.get(table, ())
            return [row for row in listed if (row["process"], row["resource"]) == (process, "fd")]

        def line_of(row: dict[str, Any]) -> tuple[object, ...]:
            return row["site"]["file"], row["site"]["line"], row["what"]

        items = [item for item in rows("fds", "items") if item["key"] in numbers]
        holders = rows("leaks", "never_released") if items else []
        return {
            item["key"]: [parse(Holder, h).stack for h in holders if line_of(h) == line_of(item)]
            for item in items
        }
