"""The tensors, fds and threads that exist at one moment. A census keeps no tensor alive."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import sys
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# pytest's capture, and tests of their own, point stdin, stdout and stderr at other files.
_FIRST_FD = 3


class Fd(NamedTuple):
    """With its file, since numbers are used again."""

    number: int
    device: int
    inode: int

    @property
    def name(self) -> str:
        try:
            return os.readlink(f"/proc/self/fd/{self.number}")
        except OSError:
            return ""


class Storage(NamedTuple):
    device: str
    address: int
    bytes: int


@dataclass(frozen=True)
class Kinds:
    tensors: bool = True
    fds: bool = True
    threads: bool = True


@dataclass
class Census:
    tensors: set[int] = field(default_factory=set)  # By id: a weak reference breaks swap_tensors.
    fds: set[Fd] = field(default_factory=set)
    threads: set[threading.Thread] = field(default_factory=set)

    @classmethod
    def take(cls, kinds: Kinds) -> Census:
        return cls(
            set(map(id, tensors())) if kinds.tensors else set(),
            fds() if kinds.fds else set(),
            set(threading.enumerate()) if kinds.threads else set(),
        )

    def add_gain(self, before: Census, after: Census) -> None:
        self.tensors |= after.tensors - before.tensors
        self.fds |= after.fds - before.fds
        self.threads |= after.threads - before.threads


def fds() -> set[Fd]:
    found = set()
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # The listing's own has been closed.
            status = os.fstat(number)
            if number >= _FIRST_FD:
                found.add(Fd(number, status.st_dev, status.st_ino))
    return found


def tensors() -> list[Any]:
    """PyTorch's. It goes by exact types, since `isinstance` would run the code of proxies."""
    base = getattr(sys.modules.get("torch"), "Tensor", None)
    if not isinstance(base, type):
        return []
    classes = [base]
    for known in classes:
        classes += type.__subclasses__(known)
    wanted = set(map(id, classes))
    everything = gc.get_objects()
    is_tensor = map(wanted.__contains__, map(id, map(type, everything)))
    found = list(itertools.compress(everything, is_tensor))
    everything.clear()
    return found


def storage_of(tensor: Any) -> Storage | None:
    """None for one that has no single buffer, as a sparse tensor has not."""
    try:
        storage = sys.modules["torch"].Tensor.untyped_storage(tensor)
        if storage.device.type == "meta":
            return Storage("meta", 0, 0)
        return Storage(str(storage.device), storage.data_ptr(), storage.nbytes())
    except Exception:  # A subclass can raise anything.
        return None
