"""Tells gputrace how far a job has got, so that reports can speak of steps, epochs and phases.

    gputrace.mark(f"epoch {epoch}")
    with gputrace.scope("eval"):
        ...

Both do nothing unless the process is being traced, and need only this file.

    for finding in gputrace.report().findings:      # What has been found so far.
        print(finding.summary)

In IPython and Jupyter, `%load_ext gputrace` starts tracing. In pytest, `--gputrace-leaks` fails the
tests that leak.

PYTEST_DONT_REWRITE: pytest would warn of a plugin's package that was imported before it began.
"""

from __future__ import annotations

import functools
import os
import sys
from time import monotonic
from types import TracebackType
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast

if TYPE_CHECKING:
    from gputrace._command import Error as Error
    from gputrace._findings import Failure as Failure
    from gputrace._findings import Finding as Finding
    from gputrace._findings import Forecast as Forecast
    from gputrace._findings import Frame as Frame
    from gputrace._findings import Holder as Holder
    from gputrace._findings import Keeper as Keeper
    from gputrace._findings import Report as Report
    from gputrace._findings import Site as Site
    from gputrace._notebook import load_ipython_extension as load_ipython_extension
    from gputrace._notebook import unload_ipython_extension as unload_ipython_extension
    from gputrace._report import report as report

__all__ = ["mark", "scope"]

# The module of each name that is imported at its first use. A job that only marks pays for none.
_ELSEWHERE = {
    "Error": "_command",
    "report": "_report",
    **dict.fromkeys(["load_ipython_extension", "unload_ipython_extension"], "_notebook"),
    **dict.fromkeys(
        ["Failure", "Finding", "Forecast", "Frame", "Holder", "Keeper", "Report", "Site"],
        "_findings",
    ),
}

if not TYPE_CHECKING:  # A type checker would take it to allow any name.

    def __getattr__(name: str) -> Any:
        if name not in _ELSEWHERE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module(f"{__name__}.{_ELSEWHERE[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_ELSEWHERE]


_Function = TypeVar("_Function", bound=Callable[..., Any])

# As in gputrace.h.
_CONFSTR_NAME = 0x67707574
_MARK, _BEGIN, _BEGIN_SUSPENDING, _END, _END_RAISED = range(1, 6)
_LONGEST_NAME = 100

# CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR.
_SUSPENDS = 0x20 | 0x80 | 0x200
# How long an untraced process goes without asking whether `gputrace attach` has come.
_SECONDS_BETWEEN_LOOKS = 0.01

_annotate: Callable[[int, bytes, int], int] | None = None
_next_look = 0.0


@functools.lru_cache(maxsize=None)
def _function_at(address: int) -> Callable[[int, bytes, int], int]:
    import ctypes

    # It keeps the GIL, which another thread could otherwise take for milliseconds.
    prototype = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_int, ctypes.c_char_p, ctypes.c_uint64)
    return prototype(address)


def _look() -> Callable[[int, bytes, int], int] | None:
    global _annotate, _next_look
    try:
        _annotate = _function_at(int(os.confstr(_CONFSTR_NAME) or ""))
    except (OSError, ValueError, AttributeError, ImportError, MemoryError, RuntimeError):
        _next_look = monotonic() + _SECONDS_BETWEEN_LOOKS
    return _annotate


# Importing ctypes takes fds, memory and depth of stack, which the job may lack by its first mark.
_look()


def _compiling() -> bool:
    """Whether torch.compile is reading this code, in which a foreign call would break the graph."""
    ask = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", None)
    return ask is not None and ask()


def _record(action: int, name: str) -> int:
    global _annotate
    annotate = _annotate or _look()
    if annotate is None:
        return 0
    result = annotate(action, name[:_LONGEST_NAME].encode("utf-8", "replace"), 0)
    if not result:
        _annotate = None
    return result


def _not_a_name(name: object) -> TypeError:
    return TypeError(f'gputrace needs a name such as "epoch 3", not {type(name).__name__}')


def mark(name: str) -> None:
    """Says that the process has got this far. Names that differ only in their numbers are a series,
    by which reports measure growth: "3 fds per epoch"."""
    if not isinstance(name, str):
        raise _not_a_name(name)
    if not _compiling() and monotonic() >= _next_look:
        _record(_MARK, name)


class scope:
    """Names a phase, as a `with` block or a decorator: a failure within it is "in eval".

    Scopes nest, and one object may be entered by several threads or tasks at once.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise _not_a_name(name)
        self._name = name
        self._open: dict[int, int] = {}  # Each scope, and the id of the frame that began it.

    def __enter__(self) -> None:
        if not _compiling() and monotonic() >= _next_look:
            caller = sys._getframe(1)
            action = _BEGIN_SUSPENDING if caller.f_code.co_flags & _SUSPENDS else _BEGIN
            begun = _record(action, self._name)
            if begun:
                self._open[begun] = id(caller)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if _compiling() or not self._open:
            return
        caller = id(sys._getframe(1))
        entered = self._open.copy()
        # An ExitStack leaves from another frame than it entered from.
        own = [begun for begun in entered if entered[begun] == caller] or list(entered)
        annotate = _annotate
        for begun in own[-1:]:
            self._open.pop(begun, 0)
            if annotate is not None:
                annotate(_END if kind is None or kind is GeneratorExit else _END_RAISED, b"", begun)

    def __call__(self, function: _Function) -> _Function:
        import inspect

        name = self._name

        def call(*args: Any, **kwargs: Any) -> Any:
            with scope(name):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            with scope(name):
                return (yield from function(*args, **kwargs))

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with scope(name):
                return await function(*args, **kwargs)

        if inspect.isasyncgenfunction(function):
            raise TypeError("gputrace.scope cannot decorate an async generator; use `with` in it")
        wrapper: Callable[..., Any] = call
        if inspect.isgeneratorfunction(function):
            wrapper = generate
        elif inspect.iscoroutinefunction(function):
            wrapper = wait
        return cast(_Function, functools.wraps(function)(wrapper))
