"""Code includes only what lies before it on the one way from a hook to a report."""

import graphlib
import re

import pytest

from tracing import ROOT

# What each folder may include beside itself: a whole folder, or one header.
FORMAT = ["trace_format/"]
# These know a path or a table of bytes, and read no file.
OWNERSHIP = ["tools/symbolize/ownership.h"]
LINE_TABLE = ["cpython/line_table.h"]
LEDGER = [*FORMAT, "tools/ledger/"]
SYSTEM = [*LEDGER, "tools/system/"]
WORDS = [*LEDGER, "tools/words/"]
READ = [*SYSTEM, "tools/read/"]
REPLAY = [*READ, "tools/replay/"]
DIAGNOSE = [*WORDS, *OWNERSHIP, "tools/diagnose/"]
WORDING = [*WORDS, "tools/render/render.h"]
# Each of these may include those before it.
LIBRARY = [
    f"interpose/{name}"
    for name in (
        *("arch", "system", "state", "loader", "signals", "run", "log", "stack"),
        *("process", "facts", "heap", "hooks", "startup"),
    )
]
MAY_INCLUDE = {
    "trace_format": [],
    "cpython": [],
    **{
        folder: [*FORMAT, "cpython/", "include/", *(f"{lower}/" for lower in LIBRARY[:place])]
        for place, folder in enumerate(LIBRARY)
    },
    "tools/ledger": FORMAT,
    "tools/system": LEDGER,
    "tools/words": LEDGER,
    "tools/read": SYSTEM,
    "tools/symbolize": SYSTEM,
    "tools/inspect": [*SYSTEM, *OWNERSHIP, *LINE_TABLE, "cpython/"],
    "tools/threads": [*SYSTEM, *OWNERSHIP, "tools/symbolize/elf_file.h", "tools/inspect/"],
    "tools/replay": [*READ, *OWNERSHIP, *LINE_TABLE],
    "tools/diagnose": [*WORDS, *OWNERSHIP],
    "tools/views": DIAGNOSE,
    "tools/render": [*DIAGNOSE, "tools/views/"],
    "tools/dump": [*READ, *WORDING],
    "tools/pack": [*REPLAY, "tools/symbolize/"],
    "tools/fold": [*REPLAY, *WORDING],
    "tools/spool": READ,
    "tools/monitor": [
        *REPLAY,
        *DIAGNOSE,
        "tools/symbolize/",
        "tools/inspect/",
        "tools/threads/",
        "tools/fold/",
        "tools/spool/spool.h",
    ],
    "tools/live": [
        *REPLAY,
        *DIAGNOSE,
        "tools/symbolize/",
        "tools/views/",
        "tools/render/",
        "tools/monitor/",
    ],
    "tools/attach": [*READ, "tools/monitor/"],
    "tools/doctor": [*REPLAY, *WORDING, "tools/symbolize/"],
    "tools/cli": [*FORMAT, "tools/"],
}
OURS = re.compile(
    r'^#include "((?:cpython|interpose|tools|trace_format|tests|include)/[^"]+)"', re.M
)


def test_every_folder_has_its_place():
    folders = {
        f"{top}/{path.name}"
        for top in ("interpose", "tools")
        for path in (ROOT / top).iterdir()
        if path.is_dir()
    }
    assert folders | {"trace_format", "cpython"} == set(MAY_INCLUDE)


def test_no_folders_may_include_each_other():
    def below(folder):
        return {f for f in MAY_INCLUDE for h in MAY_INCLUDE[folder] if h.startswith(f"{f}/")}

    order = graphlib.TopologicalSorter({folder: below(folder) for folder in MAY_INCLUDE})
    assert set(order.static_order()) == set(MAY_INCLUDE)


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes_go_one_way(folder):
    allowed = (f"{folder}/", *MAY_INCLUDE[folder])
    includes = [
        (str(path.relative_to(ROOT)), header)
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".cc")
        for header in OURS.findall(path.read_text())
    ]
    assert includes or folder == "interpose/arch"
    assert [pair for pair in includes if not pair[1].startswith(allowed)] == []


def sources(*folders):
    paths = [
        p for f in folders for p in (ROOT / "tools" / f).rglob("*") if p.suffix in (".h", ".cc")
    ]
    assert paths
    return {str(path.relative_to(ROOT)): path.read_text() for path in paths}


def names_of_kinds():
    """Those of findings, causes and resources, and the constants that spell the last."""
    causes = (ROOT / "tools/diagnose/cause.h").read_text()
    rows = (ROOT / "tools/ledger/resource.cc").read_text()
    constants = set(re.findall(r"format::(k\w+)", rows))
    spelt = "".join(path.read_text() for path in (ROOT / "trace_format").rglob("*.h"))
    names = {name for c, name in re.findall(r'(k\w+) = "([^"]+)"', spelt) if c in constants}
    return names | set(re.findall(r'"([a-z][a-z-]*)"', causes + rows)), constants


def comparisons_as_text(code):
    names, constants = names_of_kinds()
    name = '"(?:' + "|".join(names) + ')"'
    tests = r"(?:[=!]= *|(?:starts_with|ends_with|find|contains)\()"
    return re.findall(
        rf"{tests}{name}|{name} *[=!]=|format::(?:{'|'.join(constants)})\b"
        r"|(?:resource|cause|kind)(?:->name)?\.(?:starts_with|ends_with)"
        r"|(?:resource|cause|kind)->name *[=!]=|[=!]= *[\w.>\[\]-]*(?:resource|cause|kind)->name",
        code,
    )


@pytest.mark.parametrize(
    "code",
    [
        'holder.what == "fd"',
        '"leak" != text',
        "item.resource == format::kShm",
        'failure.resource.starts_with("cudnn")',
        "finding.cause->name == wanted",
    ],
)
def test_a_comparison_as_text_is_noticed(code):
    assert comparisons_as_text(code)


def test_no_kind_cause_or_resource_is_compared_as_text():
    found = {
        path: comparisons_as_text(code)
        for path, code in sources("diagnose", "views", "render").items()
    }
    assert {path: lines for path, lines in found.items() if lines} == {}


def test_no_judge_or_link_touches_words():
    words = re.compile(r"[.>](?:summary|evidence|advice)\b")
    wording = re.compile(r"text\.(cc|h)$|/(forecast|mark_phases)\.cc$|/growth/")
    judges = {path: code for path, code in sources("diagnose").items() if not wording.search(path)}
    assert "tools/diagnose/links.cc" in judges
    assert [path for path, code in judges.items() if words.search(code)] == []
