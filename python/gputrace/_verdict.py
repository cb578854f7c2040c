"""Which exceptions mean that something ran out, and what the trace says of one."""

from __future__ import annotations

import errno
import re
from datetime import datetime
from typing import Iterator

from gputrace import _command
from gputrace._findings import Finding, Report
from gputrace._report import report, time_argument

_GPU = frozenset({"gpu-oom"})
_HOST = frozenset({"limit", "host-oom", "shm-exhaustion"})
_FDS = frozenset({"fd-exhaustion"})
_SPACE = frozenset({"shm-exhaustion", "disk-exhaustion"})

_KINDS_BY_ERRNO = {
    errno.ENOMEM: _HOST,
    errno.EMFILE: _FDS,
    errno.ENFILE: _FDS,
    errno.ENOSPC: _SPACE,
    errno.EDQUOT: _SPACE,
}
# PyTorch and JAX raise most of these as a RuntimeError, and a DataLoader passes on only the text
# of its worker's error.
_KINDS_BY_WORDS = {
    r"out of memory|_ALLOC_FAILED|RESOURCE_EXHAUSTED": _GPU | _HOST,
    r"can(no|')t allocate memory|can't start new thread": _HOST,
    r"too many open files|received 0 items of ancdata": _FDS,
    r"no space left on device|bus error": _SPACE,
}


def _chain(error: BaseException) -> Iterator[BaseException]:
    """All that its traceback shows."""
    seen: set[int] = set()
    pending: list[object] = [error]
    while pending:
        link = pending.pop()
        if isinstance(link, BaseException) and id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [link.__cause__, None if link.__suppress_context__ else link.__context__]
            if any(base.__name__ == "BaseExceptionGroup" for base in type(link).__mro__):
                pending += getattr(link, "exceptions", ())


def kinds_behind(error: BaseException) -> set[str]:
    """The kinds of finding that could explain it. None could for an ordinary error."""
    kinds: set[str] = set()
    for link in _chain(error):
        if type(link).__name__ == "OutOfMemoryError":
            kinds |= _GPU | _HOST
        elif isinstance(link, MemoryError):
            kinds |= _HOST
        elif isinstance(link, OSError) and isinstance(link.errno, int):
            kinds |= _KINDS_BY_ERRNO.get(link.errno, frozenset())
        elif isinstance(link, (RuntimeError, OSError)):
            text = " ".join(part for part in link.args if isinstance(part, str))
            for words, behind in _KINDS_BY_WORDS.items():
                if re.search(words, text, re.IGNORECASE):
                    kinds |= behind
    return kinds


def _failed_in(finding: Finding, kinds: set[str], scope: str) -> bool:
    phase = finding.json.get("phase") or {}
    here = scope in (*phase.get("in", ()), *phase.get("during", ()))
    return (here and finding.kind in kinds) or any(
        _failed_in(effect, kinds, scope) for effect in finding.effects
    )


def _as_printed(finding: Finding, text: str) -> str:
    """Its part of the text report, which has the tables and source lines that JSON has apart."""
    summary = "".join(finding.summary.split())
    parts = (part for part in text.split("\n\n") if summary in "".join(part.split()))
    # To the trace, a kernel that runs on has got over the failure. The traceback says otherwise.
    printed = re.sub(r",\s+and\s+the\s+job\s+recovered", "", next(parts, str(finding)), count=1)
    return re.sub(r"^(NOTE|WARNING)  ", "ERROR  ", printed).rstrip()


def verdict(run: str, kinds: set[str], scope: str, began: datetime) -> str:
    """The findings of those kinds whose failure came within the scope."""

    def explaining(found: Report) -> list[Finding]:
        return [finding for finding in found.findings if _failed_in(finding, kinds, scope)]

    # Only the whole run shows a leak from earlier cells. But it tells of one failure of a kind,
    # which may be an earlier one.
    whole = report(run)
    findings, options = explaining(whole), []
    if not findings and any(finding.failure for finding in whole.findings):
        findings = explaining(report(run, since=began))
        options = [f"--from={time_argument(began)}"]
    if not findings:
        return f"gputrace saw nothing run out in {scope}. `%gputrace oom` shows what is held."
    text = _command.run("report", *options, run)
    return "\n\n".join(_as_printed(finding, text) for finding in findings)
