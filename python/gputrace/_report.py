"""`gputrace.report()`."""

from __future__ import annotations

import json
import os
from datetime import datetime
from typing import Iterable

from gputrace import _attach, _command
from gputrace._findings import Report, parse


def report(
    *traces: str | os.PathLike[str],
    since: float | str | datetime | None = None,
    until: float | str | datetime | None = None,
    suppressions: Iterable[str | os.PathLike[str]] = (),
) -> Report:
    """What `gputrace report` finds in the traces, or by default in this process's run so far.

    A trace is a run, a pack, or a folder of them. `since` and `until` are `--from` and `--to`:
    seconds since the run began, a datetime, or text such as "-10m". `suppressions` are files.
    Raises gputrace.Error if no report can be made.
    """
    if isinstance(suppressions, (str, os.PathLike)):
        suppressions = [suppressions]
    options = [f"--suppressions={_path(file)}" for file in suppressions]
    for option, moment in ("--from", since), ("--to", until):
        if moment is not None:
            options.append(f"{option}={time_argument(moment)}")
    paths = [_path(trace) for trace in traces] or [str(_attach.current_run())]
    return parse(Report, json.loads(_command.run("report", "--format=json", *options, *paths)))


def time_argument(moment: float | str | datetime) -> str:
    if isinstance(moment, datetime):
        return moment.astimezone().isoformat()
    if isinstance(moment, (int, float)):
        return f"{moment:f}s"
    if isinstance(moment, str):
        return moment
    raise TypeError(f'a time is seconds, a datetime or text such as "-10m", not {moment!r}')


def _path(path: str | os.PathLike[str]) -> str:
    """One that the command cannot take for an option."""
    text = os.fsdecode(path)
    return f"./{text}" if text.startswith("-") else text
