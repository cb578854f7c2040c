"""Traces that a release wrote, one of every cause, open whole and give the findings they gave.

Each is a pack, which carries its own names and source lines, of the run before and after folding.
Their paths are neutral ones.
"""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "version_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def essence(finding):
    holder = (finding["holders"] or [{}])[0]
    site = holder.get("site") or {}
    return {
        **{key: finding[key] for key in ("kind", "cause", "severity", "ranks")},
        "call": (finding["failure"] or {}).get("call"),
        "resource": holder.get("resource"),
        "site": f"{Path(site['file']).name}:{site['line']}" if site else None,
    }


def summary_of(report):
    return {
        "findings": [essence(finding) for finding in report["findings"]],
        "processes": len(report["processes"]),
        "acquired": sum(row["acquired"] for row in report["resources"]),
        "released": sum(row["released"] for row in report["resources"]),
    }


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_trace(tracer, name):
    assert summary_of(tracer.report("report", FOLDER / f"{name}.gtpack")) == EXPECTED[name]


@pytest.mark.parametrize("folded", ["", ".folded"])
@pytest.mark.parametrize(("name", "pattern"), [("hooks", "leak"), ("batch", "working-set")])
def test_a_full_card_gets_its_pattern_without_keepers(tracer, name, pattern, folded):
    pack = FOLDER / f"gpu-oom.live-memory.{name}{folded}.gtpack"
    (finding,) = tracer.report("report", pack)["findings"]
    assert (finding["pattern"], finding["holders"][0]["kept_by"]) == (pattern, None)


def test_every_pack_is_expected_both_folded_and_not():
    names = {path.stem for path in FOLDER.glob("*.gtpack")}
    assert names == set(EXPECTED)
    whole = {name for name in names if not name.endswith(".folded")}
    assert names - whole == {f"{name}.folded" for name in whole}


@pytest.mark.parametrize(
    "run", sorted(FOLDER.with_name("version_2").iterdir()), ids=lambda p: p.name
)
def test_a_checkpoint_of_version_2(tracer, run):
    """Each is the folded trace of that name, folded again. Never write them again."""
    assert summary_of(tracer.report("report", run)) == EXPECTED[f"{run.name}.folded"]


PACKS_OF_VERSION_2 = FOLDER.with_name("version_2_packs")  # Never write them again.


def test_a_pack_of_version_2_with_echoes_and_frames_by_line(tracer):
    summary = summary_of(tracer.report("report", PACKS_OF_VERSION_2 / "echoes.gtpack"))
    assert (summary["acquired"], summary["released"]) == (6720, 892)
    assert [(found["resource"], found["site"]) for found in summary["findings"]] == [
        ("gpu-memory", "card_users.py:170"),
        ("pinned-memory", "card_users.py:171"),
        ("cuda-stream", "card_users.py:172"),
        ("cuda-event", "card_users.py:173"),
    ]


def test_a_pack_of_version_2_with_a_summary(tracer):
    report = tracer.report("report", PACKS_OF_VERSION_2 / "summary.gtpack")
    assert summary_of(report) == EXPECTED["collective-mismatch.count"]
