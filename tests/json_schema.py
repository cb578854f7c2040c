"""Checks JSON output against docs/report.schema.json, and allows nothing that it does not list."""

import functools
import json
from pathlib import Path

import fastjsonschema

SCHEMA = json.loads((Path(__file__).parent.parent / "docs/report.schema.json").read_text())
OWN_SHAPE = ("watch", "diff", "keepers", "stacks", "doctor", "dump")


def closed(definition):
    """The published schema leaves room for later releases. This one must not use it."""
    fields = {
        name: {**field, "enum": field["examples"]} if "examples" in field else field
        for name, field in definition.get("properties", {}).items()
    }
    return {"additionalProperties": False, **definition, "properties": fields}


@functools.lru_cache(maxsize=None)
def validator(shape):
    definitions = {name: closed(value) for name, value in SCHEMA["definitions"].items()}
    root = {"$schema": SCHEMA["$schema"], "definitions": definitions, **definitions[shape]}
    return fastjsonschema.compile(root)


def parse(text, command="report"):
    """One object that the command wrote."""
    return validator(command if command in OWN_SHAPE else "report")(json.loads(text))


def check_output(words, stdout, folder):
    """`words` follow `gputrace` on a command line that ran in `folder`."""
    own = words[: words.index("--")] if "--" in words else words
    own = [part for word in own for part in word.split("=", 1)]
    options = dict(zip(own, own[1:]))
    if options.get("--format") != "json":
        return
    if "--output" in options:
        path = folder / options["--output"]
        text = path.read_text() if path.is_file() else ""
    else:
        text = "" if words[0] == "run" else stdout  # That is the job's.
    for piece in text.splitlines() if words[0] in ("watch", "dump") else [text]:
        if piece:
            parse(piece, words[0])
