"""Finds the shortest chain of references from some variables to given objects.

It follows what the garbage collector would, and not the objects' own `__getattr__` or `__iter__`.
"""

from __future__ import annotations

import _socket
import contextlib
import gc
import io
import mmap
import os
import re
import select
import sys
from collections import deque
from types import FrameType, ModuleType
from typing import Any, Collection, Dict, Hashable, Iterable, Iterator, List, NamedTuple, Tuple

from gputrace._leaks.census import Fd
from gputrace._leaks.own_code import OwnCode, globals_of, module_name_of

Variables = List[Tuple[str, object]]

_ATOMS = frozenset(map(id, (int, float, complex, bool, str, bytes, type(None))))
_FD_OBJECTS: tuple[Any, ...] = (io.FileIO, _socket.socket, select.epoll)
# A plain int is taken for an fd only under such a name.
_FD_NAME = re.compile(r"(?:^|_)(?:\w?fds?|fileno|handle|sentinel|pipes?)(?:$|_)", re.IGNORECASE)


class Chain(NamedTuple):
    variable: str
    objects: list[Any]  # The variable's value first, and what was sought last.


Found = Dict[Hashable, Chain]


class Sought:
    """Objects, which are found under their ids, and fds, which are found under themselves."""

    def __init__(self, objects: Iterable[object], fds: Iterable[Fd]) -> None:
        self._ids = set(map(id, objects))
        self._fds = {fd.number: fd for fd in fds}

    def __len__(self) -> int:
        return len(self._ids) + len(self._fds)

    def in_object(self, held: Any) -> Iterator[Hashable]:
        if id(held) in self._ids:
            yield id(held)
        if self._fds:
            yield from (self._fds[n] for n in self._numbers_in(held) if n in self._fds)

    def in_variable(self, name: str, value: object) -> Iterator[Hashable]:
        yield from (self._fds[n] for n in _numbers_named(name, value) if n in self._fds)

    def _numbers_in(self, held: Any) -> Iterator[int]:
        kind = type(held)
        for base in _FD_OBJECTS:
            if issubclass(kind, base):
                with contextlib.suppress(ValueError):  # It is closed.
                    yield base.fileno(held)
                return
        if issubclass(kind, mmap.mmap):
            # It does not tell which fd is its own copy, but it does tell the size of that file.
            with contextlib.suppress(OSError, ValueError):  # It has none, or is closed.
                size = mmap.mmap.size(held)
                yield from (n for n in self._fds if size and os.fstat(n).st_size == size)
        sqlite = sys.modules.get("_sqlite3")
        if sqlite is not None and issubclass(kind, sqlite.Connection):
            with contextlib.suppress(sqlite.Error):  # It is closed, or another thread's.
                rows = sqlite.Connection.execute(held, "PRAGMA database_list").fetchall()
                files = {row[2] + end for row in rows if row[2] for end in ("", "-wal", "-shm")}
                yield from (number for number, fd in self._fds.items() if fd.name in files)
        for name, value in attributes_of(held).items():
            yield from _numbers_named(name, value)


def _numbers_named(name: object, value: Any) -> list[int]:
    if type(value) is int:
        values = [value]
    elif type(value) in (list, tuple, set):
        values = list(value)
    else:
        return []
    named = isinstance(name, str) and _FD_NAME.search(name)
    return [number for number in values if type(number) is int] if named else []


def attributes_of(held: Any) -> dict[str, Any]:
    if not vars(type)["__dictoffset__"].__get__(type(held)) or issubclass(type(held), type):
        return {}
    try:
        attributes = object.__getattribute__(held, "__dict__")
    except Exception:  # A proxy's `__dict__` is a property.
        return {}
    return attributes.copy() if type(attributes) is dict else {}


def variables_of(name: str, module: object) -> Variables:
    """With the attributes of the classes that it defines."""
    variables: Variables = []
    of_classes: Variables = []
    for key, value in list(globals_of(module).items()):
        if not isinstance(key, str) or key.startswith(("__", "@")):
            continue
        variables.append((f"{name}.{key}", value))
        if issubclass(type(value), type) and module_name_of(value) == name:
            members = list(vars(value).items())
            of_classes += [(f"{name}.{key}.{member}", held) for member, held in members]
    return variables + of_classes


class Heap:
    """The process's variables, as the user's and the libraries'.

    A module that was first imported during the test counts as a library: what it made then is no
    leak of the test's.
    """

    def __init__(self, own: OwnCode, older_modules: Collection[str]) -> None:
        self.users_variables: Variables = []
        self._libraries: dict[str, object] = {}
        self._namespaces = {id(sys.modules)}
        for name, module in sys.modules.copy().items():
            self._namespaces.add(id(globals_of(module)))
            if name in older_modules and own.has_module(module):
                self.users_variables += variables_of(name, module)
            else:
                self._libraries[name] = module
        self._of_libraries: Variables | None = None

    def _libraries_variables(self) -> Variables:
        if self._of_libraries is None:
            modules = sorted(self._libraries.items(), key=lambda item: len(item[0]))
            self._of_libraries = [pair for item in modules for pair in variables_of(*item)]
        return self._of_libraries

    def search(self, variables: Variables, sought: Sought) -> Found:
        """Not through a library's own variable, which the user may merely have imported."""
        # Listing those takes longer than most searches, and most find nothing.
        if not self._search(variables, sought, set()):
            return {}
        return self._search(variables, sought, {id(v) for _, v in self._libraries_variables()})

    def search_fixtures(self, variables: Variables, sought: Sought) -> Found:
        return self._search(variables, sought, set())

    def search_libraries(self, sought: Sought) -> Found:
        return self._search(self._libraries_variables(), sought, set()) if sought else {}

    def _search(self, variables: Variables, sought: Sought, barred: set[int]) -> Found:
        found: Found = {}
        # Each object, and its parent or its variable. Holding it keeps its id its own.
        seen: dict[int, tuple[object, object, str | None]] = {}
        pending: deque[object] = deque()
        is_wall = _Walls()

        def reach(held: object, parent: object, variable: str | None) -> None:
            key = id(held)
            if key in seen or key in barred or key in self._namespaces or is_wall(type(held)):
                return
            seen[key] = held, parent, variable
            pending.append(held)

        def chain_to(held: object) -> Chain:
            objects = []
            while True:
                objects.append(held)
                _, held, variable = seen[id(held)]
                if variable is not None:
                    return Chain(variable, objects[::-1])

        for name, value in variables:
            for key in sought.in_variable(name.rpartition(".")[2], value):
                found.setdefault(key, Chain(name, [value]))
            reach(value, None, name)
        while pending and len(found) < len(sought):
            held = pending.popleft()
            for key in sought.in_object(held):
                if key not in found:
                    found[key] = chain_to(held)
            for child in gc.get_referents(held):
                # A frame's caller leads up to pytest's.
                if id(type(child)) not in _ATOMS and not (type(child) is type(held) is FrameType):
                    reach(child, held, None)
        return found


class _Walls:
    """Modules and classes are reached as variables. pytest's objects lead to all of its state."""

    def __init__(self) -> None:
        self._known: dict[int, bool] = {}

    def __call__(self, kind: type) -> bool:
        wall = self._known.get(id(kind))
        if wall is None:
            package = module_name_of(kind).partition(".")[0]
            wall = issubclass(kind, (ModuleType, type)) or package in ("_pytest", "pluggy")
            self._known[id(kind)] = wall
        return wall
