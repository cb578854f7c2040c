"""The message of a test that has leaked."""

from __future__ import annotations

import linecache
import os
from typing import Sequence

from gputrace._leaks.judge import Leak

_MOST_GROUPS = 10
_MOST_NAMES = 3


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _size(size: float) -> str:
    for unit in "bytes", "KiB", "MiB":
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} GiB"


def _details(group: Sequence[Leak]) -> str:
    names = list(dict.fromkeys(leak.name for leak in group if leak.name))
    listed = ", ".join(names[:_MOST_NAMES] + ["..."] * (len(names) > _MOST_NAMES))
    storages = {leak.storage for leak in group if leak.storage}
    if storages:
        listed = f"{_size(sum(storage.bytes for storage in storages))} on {listed}"
    return f" ({listed})" if listed else ""


def _cure(group: Sequence[Leak]) -> str:
    kind, keeper = group[0].kind, group[0].keeper
    them = "it" if len(group) == 1 else "them"
    if keeper and keeper.through_traceback:
        return "Keep the exception's message: its traceback keeps the variables of every frame."
    if kind == "thread":
        return f"Stop and join {them} before the test ends."
    if kind == "fd":
        return f"Close {them} before the test ends."
    if any(leak.has_graph for leak in group):
        return "Keep `.item()` or `.detach()`, or nothing: a result keeps its whole autograd graph."
    return f"Let go of {them} before the test ends, or keep {them} in a fixture."


def _paragraph(group: Sequence[Leak]) -> list[str]:
    kind, _, keeper, origin, *_ = group[0]
    line = f"  {_count(len(group), kind)}{_details(group)}"
    if keeper is None:
        line += ", with no variable known to keep " + ("it" if len(group) == 1 else "them")
    else:
        line += f", kept by `{keeper.path}`" + (f", {keeper.what}" if keeper.what else "")
        line += ", through a traceback" if keeper.through_traceback else ""
    lines = [line + "."]
    if origin:
        verb = "Started" if kind == "thread" else "Opened"
        source = linecache.getline(origin.file, origin.line).strip()
        lines.append(f"    {verb} at {os.path.basename(origin.file)}:{origin.line}   {source}")
    return [*lines, f"    Fix: {_cure(group)}"]


def message(leaks: Sequence[Leak]) -> str:
    groups: dict[object, list[Leak]] = {}
    totals: dict[str, int] = {}
    for leak in leaks:
        groups.setdefault((leak.kind, leak.keeper, leak.origin), []).append(leak)
        totals[leak.kind] = totals.get(leak.kind, 0) + 1
    *others, last = (_count(number, kind) for kind, number in totals.items())
    lines = [f"gputrace: the test leaked {', '.join(others) + ' and ' if others else ''}{last}."]
    largest = sorted(groups.values(), key=len, reverse=True)
    lines += [line for group in largest[:_MOST_GROUPS] for line in _paragraph(group)]
    if len(largest) > _MOST_GROUPS:
        lines.append(f"  And {sum(map(len, largest[_MOST_GROUPS:])):,} more.")
    return "\n".join(lines)
