"""The schema itself. tests/tracing.py checks against it all JSON that any test gets."""

import copy
import json
from pathlib import Path

import fastjsonschema
import pytest

from json_schema import SCHEMA, check_output, parse

FAILED_RUN = Path(__file__).parent / "version_1"
published = fastjsonschema.compile(SCHEMA)


@pytest.fixture
def report(tracer):
    return tracer.report("report", FAILED_RUN)


def test_every_field_is_described():
    for name, definition in SCHEMA["definitions"].items():
        fields = definition.get("properties", {})
        assert definition["description"] and all(field["description"] for field in fields.values())
        assert set(definition.get("required", [])) <= set(fields), name


@pytest.mark.parametrize(
    ("definition", "fields"),
    [
        ("report", "schema findings resources processes gaps"),
        ("finding", "kind cause severity summary advice processes ranks failure holders"),
        ("failure", "call error site stack"),
        ("holder", "resource process pid owner count bytes site stack"),
        ("site", "file line function"),
        ("frame", "file line function"),
        ("resource_row", "resource process acquired released peak peak_bytes"),
        ("process", "id pid host rank command"),
    ],
)
def test_the_first_public_fields_are_always_there(definition, fields):
    assert set(fields.split()) <= set(SCHEMA["definitions"][definition]["required"])


def test_each_command_fits_the_published_schema(tracer):
    for words in (["report"], ["oom"], ["nccl"], ["watch", "--once"], ["diff", FAILED_RUN]):
        published(tracer.report(*words, FAILED_RUN))
    published(json.loads(tracer.gputrace("doctor", "--format", "json").stdout))
    for line in tracer.gputrace("dump", "--format", "json", FAILED_RUN).stdout.splitlines():
        published(json.loads(line))


@pytest.mark.parametrize("change", [{"novelty": 1}, {"via": "telepathy"}])
def test_a_later_release_may_add_what_this_one_may_not(report, change):
    report["findings"][0]["holders"][0]["site"].update(change)
    published(report)
    with pytest.raises(fastjsonschema.JsonSchemaValueException, match=r"holders\[0\]\.site"):
        check_output(["fds", "--format", "json"], json.dumps(report), None)


def test_a_missing_field_or_another_type_fits_neither(report):
    missing, retyped = copy.deepcopy(report), copy.deepcopy(report)
    del missing["processes"][0]["pid"]
    retyped["findings"][0]["holders"][0]["count"] = "61"
    for wrong in (missing, retyped):
        with pytest.raises(fastjsonschema.JsonSchemaValueException):
            published(wrong)
        with pytest.raises(fastjsonschema.JsonSchemaValueException):
            parse(json.dumps(wrong))
