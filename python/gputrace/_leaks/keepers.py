"""Turns a chain of references into the name that its author would give the keeper."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from collections import deque
from concurrent.futures import Executor
from types import FunctionType, MemberDescriptorType, TracebackType
from typing import Any, NamedTuple

from gputrace._leaks.own_code import OwnCode
from gputrace._leaks.reach import Chain, attributes_of

_COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset, deque, dict)
_CACHE: type = type(functools.lru_cache(maxsize=None)(len))
_FILE: type = io.IOBase.__mro__[1]
# As the command has it, which leaves out most tokens and hashes.
_KEY_TO_SHOW = re.compile(r"(?!(?:.*\d){5})[A-Za-z_]\w{0,31}", re.ASCII)


class Keeper(NamedTuple):
    path: str
    what: str  # Such as "a list of 3", or empty if the path leads to the thing itself.
    through_traceback: bool


class _Step(NamedTuple):
    words: str  # What it adds to the path.
    value: Any
    by_name: bool  # Not as one element of many.


def _attribute_name(parent: Any, child: object) -> str | None:
    for name, value in attributes_of(parent).items():
        if value is child:
            return name
    for base in type(parent).__mro__:
        for name, member in vars(base).items():
            with contextlib.suppress(AttributeError):  # An empty slot.
                if type(member) is MemberDescriptorType and member.__get__(parent) is child:
                    return name
    return None


def _is_namespace_of(parent: Any, child: object) -> bool:
    return (
        type(child) is dict
        and bool(attributes_of(parent))
        and object.__getattribute__(parent, "__dict__") is child
    )


def _step(parent: Any, child: object) -> _Step:
    kind = type(parent)
    name = _attribute_name(parent, child)
    if name is not None:
        return _Step(f".{name}", child, True)
    if issubclass(kind, dict):
        for key, value in list(dict.items(parent)):
            if value is child and type(key) is str and _KEY_TO_SHOW.fullmatch(key):
                return _Step(f'["{key}"]', child, True)
    if issubclass(kind, (list, tuple)):
        index = next((n for n, value in enumerate(parent) if value is child), "...")
        return _Step(f"[{index}]", child, False)
    return _Step("[...]", child, not issubclass(kind, (*_COLLECTIONS, _CACHE)))


def _steps(chain: Chain) -> list[_Step]:
    steps = [_Step(chain.variable, chain.objects[0], True)]
    rest = chain.objects[1:]
    while rest:
        parent, child = steps[-1].value, rest.pop(0)
        if type(parent) is FunctionType and child is parent.__closure__ and len(rest) >= 2:
            cell, child = rest.pop(0), rest.pop(0)
            names = zip(parent.__code__.co_freevars, parent.__closure__ or ())
            steps.append(_Step(f".<{next(n for n, c in names if c is cell)}>", child, True))
        elif _is_namespace_of(parent, child) and rest:
            steps.append(_step(parent, rest.pop(0)))
        else:
            steps.append(_step(parent, child))
    return steps


def keeper_of(chain: Chain, own: OwnCode) -> Keeper:
    """The path ends at a collection, unless an object of the user's in that has one of its own."""
    steps = _steps(chain)
    end = None
    for place, step in enumerate(steps[:-1]):
        kind = type(step.value)
        # The user's own modules lie within PyTorch's containers.
        closed = own.is_third_partys(kind) and not any(
            own.has_class(type(later.value)) for later in steps[place:]
        )
        if closed or issubclass(kind, (_FILE, BaseException)):
            end = place if end is None else end
            break
        if (
            end is not None
            and own.has_class(kind)
            and not all(s.by_name for s in steps[place + 1 :])
        ):
            end = None
        if end is None and not steps[place + 1].by_name:
            end = place
    path = "".join(step.words for step in steps[: len(steps) if end is None else end + 1])
    value = steps[-1 if end is None else end].value
    traceback = any(type(held) is TracebackType for held in chain.objects)
    return Keeper(path, _describe(value, whole=end is None), traceback)


def _describe(value: Any, whole: bool) -> str:
    kind = type(value)
    if kind is _CACHE:
        return f"a cache of {value.cache_info().currsize:,}"
    name = f"{'an' if kind.__name__[0] in 'AEIOaeio' else 'a'} {kind.__name__}"
    for base in _COLLECTIONS:
        if issubclass(kind, base):
            return f"{name} of {base.__len__(value):,}"
    return "" if whole else name


def is_inside_a_library_object(chain: Chain, own: OwnCode) -> bool:
    """Such as the connection of a global session, or the worker of a global pool.

    One variable holds one such object, whose insides are the library's business. A collection of
    the user's, above it or within it, can grow with every test.
    """
    steps = _steps(chain)
    inside = False
    for step, following in zip(steps, steps[1:]):
        kind = type(step.value)
        if own.has_class(kind):
            inside = False
        elif own.is_third_partys(kind) or Executor in kind.__mro__:
            inside = True
        if not inside and not following.by_name:
            return False
    return inside
