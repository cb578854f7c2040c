"""Which of the things that are new after a test are leaks. The first rule that fits decides.

A fixture of wider scope made it, or its value leads to it         stays
An import made it, or a singleton of the standard library          stays
A variable of the user's leads to it
    into one object of a library, such as a session or a pool      stays
    otherwise                                                      LEAK, with that keeper
The test opened or started it, with no library in between          LEAK
Anything else is a library's cache or pool, or pytest's own        stays
"""

from __future__ import annotations

import gc
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Collection, Hashable, NamedTuple, Sequence

from gputrace._findings import Frame
from gputrace._leaks import census, origins
from gputrace._leaks.census import Census, Fd, Kinds, Storage
from gputrace._leaks.keepers import Keeper, is_inside_a_library_object, keeper_of
from gputrace._leaks.origins import Stack
from gputrace._leaks.own_code import OwnCode
from gputrace._leaks.reach import Found, Heap, Sought, Variables


class Leak(NamedTuple):
    kind: str  # "tensor", "fd" or "thread".
    name: str  # A tensor's device, an fd's file, or a thread's name.
    keeper: Keeper | None
    origin: Frame | None = None
    storage: Storage | None = None
    has_graph: bool = False


@dataclass
class Case:
    """What is known of one test."""

    kinds: Kinds
    ignore: Sequence[str]
    own: OwnCode
    seconds_for_threads: float
    before: Census
    older_modules: Collection[str]
    starts: origins.ThreadStarts


class Judge:
    def __init__(self, case: Case, wider_fixtures: Variables, own_fixtures: Variables) -> None:
        self._case = case
        self._wider_fixtures = wider_fixtures
        self._own_fixtures = own_fixtures
        self._known_heap: Heap | None = None

    def leaks(self) -> list[Leak]:
        kinds = self._case.kinds
        # Threads come first: those that end meanwhile let go of their fds and tensors.
        leaks = self._threads() if kinds.threads else []
        leaks += self._fds() if kinds.fds else []
        leaks += self._tensors() if kinds.tensors else []
        return leaks

    @property
    def _heap(self) -> Heap:
        if self._known_heap is None:
            self._known_heap = Heap(self._case.own, self._case.older_modules)
        return self._known_heap

    def _keepers(self, sought: Sought) -> tuple[dict[Hashable, Keeper], set[Hashable]]:
        """What the user's variables keep, and what is meant to stay."""
        own = self._case.own
        staying = set(self._heap.search_fixtures(self._wider_fixtures, sought))
        keepers = {}
        for key, chain in self._heap.search(self._heap.users_variables, sought).items():
            if key in staying or is_inside_a_library_object(chain, own):
                staying.add(key)
            else:
                keepers[key] = keeper_of(chain, own)
        return keepers, staying

    def _is_ignored(self, name: str, keeper: Keeper | None) -> bool:
        names = [name] if name else []
        if keeper:
            # Any end of the path will do, since a module's name depends on pytest's rootdir.
            parts = keeper.path.split(".")
            names += [".".join(parts[first:]) for first in range(len(parts))]
        patterns = self._case.ignore
        return any(n == pattern or fnmatchcase(n, pattern) for n in names for pattern in patterns)

    def _threads(self) -> list[Leak]:
        case = self._case
        stacks = {
            thread: stack
            for thread, stack in case.starts.running().items()
            if thread not in case.before.threads and not origins.is_first_use(stack)
        }
        if not stacks:
            return []
        keepers, staying = self._keepers(Sought(stacks, ()))
        suspects = [
            thread
            for thread, stack in stacks.items()
            if id(thread) not in staying
            and (id(thread) in keepers or origins.is_users_call(stack, case.own))
            and not self._is_ignored(thread.name, keepers.get(id(thread)))
        ]
        if suspects:
            gc.collect()  # A pool in a cycle tells its workers to end once it is freed.
        deadline = time.monotonic() + case.seconds_for_threads
        for thread in suspects:
            thread.join(max(deadline - time.monotonic(), 0))
        return [
            Leak("thread", t.name, keepers.get(id(t)), origins.own_frame(stacks[t], case.own))
            for t in suspects
            if t.is_alive()
        ]

    def _fds(self) -> list[Leak]:
        case = self._case
        if census.fds() <= case.before.fds:
            return []
        gc.collect()
        new = census.fds() - case.before.fds
        keepers, staying = self._keepers(Sought((), new))
        # pytest is about to drop these values, which closes their files.
        passing = self._heap.search_fixtures(self._own_fixtures, Sought((), new))
        suspects = [
            fd
            for fd in sorted(new)
            if fd not in staying
            and (fd in keepers or fd not in passing)
            and not self._is_ignored(fd.name, keepers.get(fd))
        ]
        stacks = origins.FdTrace.stacks_of({fd.number for fd in suspects}) if suspects else {}
        leaked: dict[Fd, Frame | None] = {}
        for fd in suspects:
            known = stacks.get(fd.number, ())
            lasting = [stack for stack in known if not origins.is_first_use(stack)]
            if fd not in keepers:
                lasting = [stack for stack in lasting if self._is_tests_call(stack)]
            if lasting or (fd in keepers and not known):
                leaked[fd] = origins.own_frame(lasting[0], case.own) if lasting else None
        self._add_keepers(keepers, self._heap.search_libraries(Sought((), leaked.keys() - keepers)))
        still_open = census.fds()
        return [
            Leak("fd", fd.name, keepers.get(fd), origin)
            for fd, origin in leaked.items()
            if fd in still_open and not self._is_ignored(fd.name, keepers.get(fd))
        ]

    def _add_keepers(self, keepers: dict[Hashable, Keeper], found: Found) -> None:
        for key, chain in found.items():
            # Among all of the libraries' ints, one that is equal to an fd proves nothing.
            if hasattr(type(chain.objects[-1]), "fileno"):
                keepers[key] = keeper_of(chain, self._case.own)

    def _is_tests_call(self, stack: Stack) -> bool:
        """Not that of an older thread, such as a fixture's server as it accepts a connection."""
        own = self._case.own
        kinds = [frame.kind for frame in stack]
        if "thread-start" in kinds:
            started = origins.own_frame(stack[kinds.index("thread-start") :], own)
            by_test = (origins.own_frame(s, own) for s in self._case.starts.stacks())
            if not (started and any(f and _line(f) == _line(started) for f in by_test)):
                return False
        return origins.is_users_call(stack, own)

    def _tensors(self) -> list[Leak]:
        before = self._case.before.tensors
        live = census.tensors()
        new = [tensor for tensor in live if id(tensor) not in before]
        keepers = self._keepers(Sought(new, ()))[0] if new else {}
        kept = [t for t in new if id(t) in keepers and not self._is_ignored("", keepers[id(t)])]
        older = {census.storage_of(t) for t in live if id(t) in before} if kept else set()
        leaks = []
        for tensor in kept:
            storage = census.storage_of(tensor)
            if storage is None or (storage.bytes and storage not in older):
                device = storage.device if storage else ""
                leaks.append(
                    Leak("tensor", device, keepers[id(tensor)], None, storage, _graph(tensor))
                )
        return leaks


def _line(frame: Frame) -> tuple[str, int]:
    return frame.file, frame.line


def _graph(tensor: Any) -> bool:
    try:
        return tensor.grad_fn is not None
    except RuntimeError:  # A view whose base has been changed in place.
        return True
