"""A report as Python objects. report.schema.json describes each field, under the same name.

Times are seconds since the run began, and sizes are bytes.
"""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field, fields
from typing import Any, Callable, Literal, Mapping, TypeVar

Json = Mapping[str, Any]
_Parsed = TypeVar("_Parsed")

_WIDTH = 100


@dataclass(frozen=True)
class Site:
    """A line of the user's own code, or what stands in for one."""

    file: str
    line: int
    function: str
    source: str
    cell: int | None  # Its number, in a notebook.


@dataclass(frozen=True)
class Frame:
    kind: str  # "python", "native" or "thread-start".
    file: str
    line: int
    function: str
    module: str | None  # The ELF file of a native frame.


@dataclass(frozen=True)
class Keeper:
    """The Python variable that keeps something alive."""

    path: str
    type: str
    length: int | None
    bound: int | None
    how: str  # "direct", "graph", "view", "traceback", "garbage" or "native".
    amount: int
    site: Site | None  # The line that adds to it.


@dataclass(frozen=True)
class Holder:
    """All that one process holds of one sort, from one line."""

    resource: str
    pid: int
    owner: str
    what: str
    count: int
    bytes: int
    role: str | None
    site: Site
    kept_by: Keeper | None
    stack: tuple[Frame, ...] = field(repr=False)  # From the innermost out.


@dataclass(frozen=True)
class Failure:
    """The call that was refused."""

    call: str
    error: str
    time: float
    bytes: int
    name: str
    site: Site
    stack: tuple[Frame, ...] = field(repr=False)


@dataclass(frozen=True)
class Forecast:
    """How fast something grows, and when it will meet its limit."""

    resource: str
    unit: Literal["bytes", "count"]
    per_second: float
    level: int
    limit: int | None
    limit_name: str
    seconds_left: float | None


@dataclass(frozen=True)
class Finding:
    """One root cause. As a `str` it is the verdict, the evidence and the cure."""

    kind: str
    cause: str
    severity: Literal["error", "warning", "note"]
    summary: str
    evidence: tuple[str, ...]
    advice: tuple[str, ...]
    pattern: str | None  # "leak" or "working-set".
    ranks: tuple[int, ...]
    failure: Failure | None
    holders: tuple[Holder, ...]  # Most to blame first.
    forecast: Forecast | None
    effects: tuple[Finding, ...]
    json: Json = field(repr=False, compare=False)  # With the fields that have no attribute.

    @property
    def keeper(self) -> Keeper | None:
        """That of the holder which is most to blame."""
        return self.holders[0].kept_by if self.holders else None

    def __str__(self) -> str:
        lines = [(f"{self.severity.upper()}  ", self.summary)]
        lines += [("  ", sentence) for sentence in self.evidence]
        lines += [("       " if n else "  Fix: ", text) for n, text in enumerate(self.advice)]
        return "\n".join(
            textwrap.fill(
                text,
                _WIDTH,
                initial_indent=lead,
                subsequent_indent=" " * len(lead),
                break_long_words=False,
                break_on_hyphens=False,
            )
            for lead, text in lines
        )


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]  # Worst first.
    gaps: tuple[str, ...]  # What the trace lacks.
    traces: tuple[str, ...]
    duration: float
    json: Json = field(repr=False, compare=False)

    @property
    def problems(self) -> tuple[Finding, ...]:
        """The errors and warnings, of which a healthy job has none."""
        return tuple(finding for finding in self.findings if finding.severity != "note")

    def __str__(self) -> str:
        parts = [str(finding) for finding in self.findings] or ["No findings."]
        return "\n\n".join([*parts, *(f"Gap: {gap}" for gap in self.gaps)])


# The type of each field, or of its elements, that is an object in the JSON.
_NESTED: dict[str, Callable[..., Any]] = {
    "site": Site,
    "stack": Frame,
    "kept_by": Keeper,
    "holders": Holder,
    "failure": Failure,
    "forecast": Forecast,
    "findings": Finding,
    "effects": Finding,
}


def parse(kind: Callable[..., _Parsed], json: Json) -> _Parsed:
    """Fields that a later release adds are passed over."""

    def convert(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(convert(name, element) for element in value)
        return parse(_NESTED[name], value) if isinstance(value, dict) else value

    def value_of(name: str, annotation: object) -> Any:
        absent = () if str(annotation).startswith("tuple") else None
        return json if name == "json" else convert(name, json.get(name, absent))

    members = fields(kind)  # type: ignore[arg-type]
    return kind(*(value_of(member.name, member.type) for member in members))
