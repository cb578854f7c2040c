"""Tells the user's code from the standard library's and from installed packages'."""

from __future__ import annotations

import functools
import os
import re
import sys
from types import ModuleType
from typing import Any, Iterable

_PACKAGE = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
_STANDARD = os.path.dirname(os.__file__) + "/"
_GPUTRACE = os.path.dirname(os.path.dirname(__file__)) + "/"


def package_of(file: str) -> str | None:
    if file.startswith(_GPUTRACE):
        return "gputrace"
    match = _PACKAGE.match(file)
    return match[1] if match else None


def is_standard(file: str) -> bool:
    inside = file.startswith((_STANDARD, os.path.realpath(_STANDARD) + "/", "<frozen "))
    return inside and package_of(file) is None


def globals_of(module: object) -> dict[str, Any]:
    """Asking a lazy module for an attribute would load it."""
    if not issubclass(type(module), ModuleType):
        return {}
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def module_name_of(kind: type) -> str:
    name = vars(type)["__module__"].__get__(kind) if "__module__" in vars(kind) else "builtins"
    return name if isinstance(name, str) else "builtins"


class OwnCode:
    def __init__(self, packages: Iterable[str]) -> None:
        self._packages = frozenset(packages)
        self.has_file = functools.lru_cache(maxsize=None)(self._has_file)

    def _has_file(self, file: str) -> bool:
        package = package_of(file)
        if package is not None:
            return package in self._packages
        return file.endswith(".py") and not is_standard(file)

    def has_module(self, module: object) -> bool:
        file = globals_of(module).get("__file__")
        return isinstance(file, str) and self.has_file(file)

    def has_class(self, kind: type) -> bool:
        return self.has_module(sys.modules.get(module_name_of(kind)))

    def is_third_partys(self, kind: type) -> bool:
        file = globals_of(sys.modules.get(module_name_of(kind))).get("__file__")
        return isinstance(file, str) and not self.has_file(file) and not is_standard(file)
