"""Shows the command's output in a cell, also when the kernel has no fd left.

ZeroMQ needs fds of its own for a kernel's first message of 64 KiB or more. Without them it sends
half of that message, which garbles the next.
"""

from __future__ import annotations

import html
import linecache
import os
import re
import resource
import sys
from typing import Any

from gputrace import _command
from gputrace._command import Error

# JSON may take 12 bytes for a character.
_CHARACTERS_IN_A_MESSAGE = 4096
_FDS_FOR_A_LARGE_MESSAGE = 32
# A cell is compiled under the name of a file that does not exist.
_CELL_LINE = re.compile(r"\b(\d+\.py):(\d+)( +in \S+ \(the file is not here\))?")


def with_cells_named(text: str, shell: Any) -> str:
    """A trace has a cell's number and lines only if the monitor has looked for keepers."""
    numbers: dict[str, int] = getattr(shell.compile, "_filename_map", {})
    files = {os.path.basename(file): file for file in numbers}

    def name(match: re.Match[str]) -> str:
        if match[1] not in files:
            return match[0]
        file, line = files[match[1]], int(match[2])
        source = f"   {linecache.getline(file, line).strip()}" if match[3] else ""
        return f"cell {numbers[file]}, line {line}{source}"

    return _CELL_LINE.sub(name, text)


def show_text(text: str) -> None:
    for start in range(0, len(text), _CHARACTERS_IN_A_MESSAGE):
        sys.stdout.write(text[start : start + _CHARACTERS_IN_A_MESSAGE])
        sys.stdout.flush()


def show_page(page: str, shell: Any) -> None:
    """In a frame of its own origin, so that the page and the notebook cannot reach each other."""
    with _command.explaining("count this process's fds"):
        in_use = len(os.listdir("/proc/self/fd"))
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] - in_use < _FDS_FOR_A_LARGE_MESSAGE:
        raise Error("the kernel has too few fds left to show a page; save it with --output FILE")
    frame = (
        '<iframe title="gputrace report" sandbox="allow-scripts" '
        f'style="width:100%;height:40em;border:0" srcdoc="{html.escape(page)}"></iframe>'
    )
    plain = "Only a notebook can show the page. `%gputrace --output report.html` saves it."
    shell.display_pub.publish({"text/html": frame, "text/plain": plain})
