"""`python -m gputrace`: becomes the command that was installed with this module."""

import os
import signal
import sys
from pathlib import Path
from typing import Dict

from gputrace._installation import command_above


def _command() -> Path:
    command = command_above(Path(__file__))
    if command is None:
        module = os.path.dirname(os.path.abspath(__file__))
        raise FileNotFoundError(
            f"no folder above {module} has bin/gputrace; install gputrace again"
        )
    return command


def _environment_at_start() -> Dict[bytes, bytes]:
    """In the C locale Python sets LC_CTYPE for itself, which the job must not inherit."""
    environment = dict(os.environb)
    environment.pop(b"LC_CTYPE", None)
    for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
        name, _, value = entry.partition(b"=")
        if name == b"LC_CTYPE":
            environment[name] = value
    return environment


def main() -> None:
    # Python ignores these, and so would the job.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        command = _command()
        os.execve(command, [str(command), *sys.argv[1:]], _environment_at_start())
    except OSError as error:
        print(f"gputrace: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
