"""The extension for IPython and Jupyter: `%load_ext gputrace`."""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
import sys
import threading
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, NamedTuple

import gputrace
from gputrace import _attach, _command, _display, _verdict
from gputrace._command import Error

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionResult

# Others run until they are stopped, or write what a cell cannot show.
_COMMANDS = ("report", "leaks", "fds", "shm", "oom", "nccl", "calls", "keepers")
# So that an operand can be told from an option's value.
_TAKE_A_VALUE = ("--format", "--output", "--color", "--fail-on", "--suppressions", "--from", "--to")


class _Cell(NamedTuple):
    name: str
    began: datetime
    scope: gputrace.scope


class _Extension:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._cells: dict[int, list[_Cell]] = {}  # By thread. A cell can run another.
        self._unnumbered = itertools.count(1)
        self._attachment = None if _attach.is_traced() else _attach.Attachment()
        try:
            self._run = str(_attach.current_run())
        except Error:
            self._stop_tracing()
            raise
        _command.spare_fds.keep(True)
        # IPython imports and reads files to format a traceback, and else shows its own failure.
        self._plain_traceback = shell.showtraceback
        self._traceback = shell.showtraceback = _command.spare_fds.lent()(shell.showtraceback)
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)
        shell.register_magic_function(self.magic, "line", "gputrace")
        how = "from now on" if self._attachment else "already"
        print(f"gputrace is recording {how}, into {self._run}. `%gputrace` shows the report.")
        if self._attachment and _has_used_a_gpu():
            print(
                "It cannot tell whose the GPU memory from before now is. For a full report, "
                "restart the kernel and load gputrace first."
            )

    def unload(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._shell.magics_manager.magics["line"].pop("gputrace", None)
        for cells in self._cells.values():
            for cell in cells:
                cell.scope.__exit__(None, None, None)
        if self._shell.showtraceback is self._traceback:
            self._shell.showtraceback = self._plain_traceback
        _command.spare_fds.keep(False)
        self._stop_tracing()

    def _stop_tracing(self) -> None:
        """Tracing that was found going on is not ours to end."""
        if self._attachment:
            self._attachment.stop()

    def _before_cell(self, info: Any) -> None:
        cells = self._cells.setdefault(threading.get_ident(), [])
        if info.store_history:
            # Whether `execution_count` has gone up by now depends on IPython's version.
            name = f"cell {len(self._shell.history_manager.input_hist_raw)}"
        else:
            name = f"unnumbered cell {next(self._unnumbered)}"
        cell = _Cell(name, datetime.now(timezone.utc), gputrace.scope(name))
        cells.append(cell)
        cell.scope.__enter__()

    def _after_cell(self, result: ExecutionResult | None) -> None:
        cells = self._cells.get(threading.get_ident())
        if not cells:  # It loaded the extension, or was empty.
            return
        cell = cells.pop()
        cell.scope.__exit__(None, None, None)
        error = result.error_in_exec if result else None
        kinds = _verdict.kinds_behind(error) if error is not None else set()
        if not kinds:
            return
        try:
            if not _attach.is_traced():
                raise Error("tracing has ended; `%reload_ext gputrace` starts it again")
            text = _verdict.verdict(self._folder(), kinds, cell.name, cell.began)
        except KeyboardInterrupt:
            return
        except (Error, MemoryError) as trouble:
            text = f"gputrace has no verdict: {str(trouble) or 'no memory is left for one'}"
        _display.show_text(_display.with_cells_named(text, self._shell) + "\n")

    def _folder(self) -> str:
        """A run moves when a later one takes its name, and stays readable once it has ended."""
        with contextlib.suppress(Error):
            self._run = str(_attach.current_run())
        return self._run

    def magic(self, line: str) -> None:
        """Shows what gputrace has found in this kernel so far.

        %gputrace                  every finding, worst first
        %gputrace oom              or leaks, fds, shm, nccl, calls: one subject, with its holders
        %gputrace keepers          the variables that keep the most right now
        %gputrace --format html    the report as a page, with charts
        %gputrace TRACE            another run, such as that of a kernel which has died

        The options are those of the command: `%gputrace --help` lists them.
        """
        from IPython.core.error import UsageError

        try:
            self._show(shlex.split(line))
        except (Error, ValueError) as error:
            raise UsageError(f"gputrace: {error}") from None

    def _show(self, words: list[str]) -> None:
        command = words.pop(0) if words and words[0] in _COMMANDS else "report"
        options, operands = _split(words)
        if operands:
            text = _command.run(command, *words)
        elif command == "keepers":
            text = self._keepers(words)
        else:
            text = _command.run(command, *words, self._folder())
        form = options.get("--format", "text")
        if form == "html" and text:
            _display.show_page(text, self._shell)
        elif form == "text":
            _display.show_text(_display.with_cells_named(text, self._shell))
        else:
            _display.show_text(text)

    def _keepers(self, words: list[str]) -> str:
        if self._attachment:
            with self._attachment.letting_children_read():
                return _command.run("keepers", *words, str(os.getpid()))
        try:
            return _command.run("keepers", *words, str(os.getpid()))
        except Error:  # Under Yama, only the run's own monitor may look.
            return _command.run("keepers", *words, self._folder())


def _has_used_a_gpu() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized())


def _split(words: list[str]) -> tuple[dict[str, str], list[str]]:
    options, operands = {}, []
    rest = iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if word.startswith("-"):
            options[name] = next(rest, "") if name in _TAKE_A_VALUE and not equals else value
        else:
            operands.append(word)
    return options, operands


_loaded: dict[int, _Extension] = {}  # By the id of the shell.


def load_ipython_extension(shell: Any) -> None:
    from IPython.core.error import UsageError

    try:
        if id(shell) not in _loaded:
            _loaded[id(shell)] = _Extension(shell)
    except Error as error:
        raise UsageError(f"gputrace: {error}") from None


def unload_ipython_extension(shell: Any) -> None:
    if id(shell) in _loaded:
        _loaded.pop(id(shell)).unload()
