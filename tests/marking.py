"""Runs short Python programs that use the gputrace module."""

import sys
import textwrap

from tracing import ROOT

MODULE = {"PYTHONPATH": ROOT / "python", "PYTHONDONTWRITEBYTECODE": 1}

PRELUDE = """\
import os, resource, sys, threading, time
from gputrace import mark, scope
kept = []
def keep(count=1):
    kept.extend(os.open(os.devnull, os.O_RDONLY) for _ in range(count))
def exhaust():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    keep(64)
def fail():
    try:
        exhaust()
    except OSError:
        os._exit(1)
"""


def write_job(tracer, body):
    path = tracer.folder.parent / "job.py"
    path.write_text(PRELUDE + textwrap.dedent(body))
    return path


def run_job(tracer, body, status=1, python=sys.executable, env=None, **options):
    result = tracer.trace(python, write_job(tracer, body), env={**MODULE, **(env or {})}, **options)
    assert result.returncode == status, result.stderr
    return result


def annotations(records):
    """Marks by name, and scopes as "(name" and "name)", or "name!" if an exception ended one."""
    names, said = {}, []
    for record in records:
        if record["type"] == "mark":
            said.append(record["name"])
        elif record["type"] == "scope-begin":
            names[record["scope"]] = record["name"]
            said.append("(" + record["name"])
        elif record["type"] == "scope-end":
            name = names.get(record["scope"], "?")
            said.append(name + ("!" if record["raised"] else ")"))
    return said
