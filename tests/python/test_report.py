"""`gputrace.report()`."""

import dataclasses
import importlib
import json
import sys
import typing
from datetime import UTC, datetime

import pytest

from python_tools import as_if_installed
from tracing import ROOT

BURST = ROOT / "tests/command/version_1"


@pytest.fixture
def gputrace(tracer, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    monkeypatch.setenv("PATH", str(tracer.command.parent))
    yield importlib.import_module("gputrace")
    for name in [name for name in sys.modules if name.partition(".")[0] == "gputrace"]:
        del sys.modules[name]


def assert_typed(value, annotation):
    """Checks every attribute against its annotation."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        assert value in arguments
    elif origin is tuple:
        assert type(value) is tuple
        for element in value:
            assert_typed(element, arguments[0])
    elif type(None) in arguments:
        if value is not None:
            assert_typed(value, arguments[0])
    else:
        assert isinstance(value, origin or annotation), (value, annotation)
    if dataclasses.is_dataclass(annotation):
        for name, hint in typing.get_type_hints(annotation).items():
            assert_typed(getattr(value, name), hint)


def test_a_given_trace(gputrace, tracer):
    report = gputrace.report(BURST)
    assert_typed(report, gputrace.Report)
    (finding,) = report.problems
    assert (finding.kind, finding.cause, finding.failure.error) == (
        "fd-exhaustion",
        "burst",
        "EMFILE",
    )
    assert (finding.holders[0].count, finding.holders[0].site.line) == (61, 7)
    assert report.json == tracer.report("report", BURST)
    assert str(finding).startswith("ERROR  Out of file descriptors") and "  Fix: " in str(report)


def test_a_forecast_and_a_keeper(gputrace):
    (pack,) = (ROOT / "tests/recorded/docs").glob("keepers-kept_views.*")
    (finding,) = gputrace.report(pack).problems
    assert_typed(finding, gputrace.Finding)
    assert finding.forecast.per_second == finding.json["forecast"]["per_second"] > 0
    assert finding.keeper.path in str(finding)


def test_each_attribute_is_a_field_of_the_schema(gputrace):
    definitions = json.loads((ROOT / "docs/report.schema.json").read_text())["definitions"]
    for name in "Failure", "Finding", "Forecast", "Frame", "Holder", "Keeper", "Report", "Site":
        described = definitions[{"Keeper": "kept_by"}.get(name, name.lower())]["properties"]
        fields = {field.name for field in dataclasses.fields(getattr(gputrace, name))}
        assert fields - {"json"} <= described.keys()


def test_a_stretch_of_time(gputrace):
    failed = gputrace.report(BURST, since=datetime(2000, 1, 1, tzinfo=UTC))
    assert gputrace.report(BURST, until=failed.findings[0].failure.time / 2).findings == ()


def test_bad_input_is_named(gputrace, tmp_path):
    for arguments, options, words in (
        ([], {}, "not being traced"),
        ([tmp_path / "nowhere"], {}, "nowhere"),
        (["--help"], {}, "--help"),
        ([BURST], {"since": "yesterday"}, "yesterday is not a time"),
        ([BURST], {"suppressions": "missing.txt"}, "missing.txt"),
    ):
        with pytest.raises(gputrace.Error, match=words):
            gputrace.report(*arguments, **options)
    with pytest.raises(TypeError, match="a time is seconds"):
        gputrace.report(BURST, since=[1])
    with pytest.raises(AttributeError, match="reprot"):
        gputrace.reprot()


def test_the_processs_own_run(tracer, any_python, tmp_path):
    (tmp_path / "job.py").write_text("""
import os, resource, gputrace
print(len(gputrace.report().findings))
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
files = []
try:
    while True:
        files.append(open(os.devnull))
except OSError:
    try:
        gputrace.report()
    except gputrace.Error as error:
        print(error)
files.clear()
os.chdir("/")
finding = gputrace.report().findings[0]
print(finding.kind, finding.keeper.path, finding.holders[0].site.line)
""")
    result = tracer.trace(any_python, "job.py", env=as_if_installed(tracer))
    healthy, at_limit, found = result.stdout.splitlines()
    assert healthy == "0" and at_limit.endswith("close a few files first"), result.stderr
    assert found == "fd-exhaustion files 8"
