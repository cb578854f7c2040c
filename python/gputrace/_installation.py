"""Where the parts of an installation are."""

from __future__ import annotations

import os
from pathlib import Path


def command_above(part: Path) -> Path | None:
    """The nearest bin/gputrace above a file, however deep the installer has put that."""
    commands = (folder / "bin/gputrace" for folder in Path(os.path.abspath(part)).parents)
    return next((command for command in commands if os.path.isfile(command)), None)
