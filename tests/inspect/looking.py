"""Starts the jobs of this folder, and looks into them."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


@contextlib.contextmanager
def running(*command, **settings):
    """Yields the job, and the request that it announced."""
    path = f"{HERE}:{HERE / 'site-packages'}"
    env = {**os.environ, "PYTHONPATH": path, **settings}
    with subprocess.Popen(command, stdin=-1, stdout=-1, env=env, text=True) as job:
        try:
            yield job, json.loads(job.stdout.readline())
        finally:
            job.kill()


def looks(build_dir, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    probe = build_dir / "tests/inspect/look_probe"
    output = subprocess.check_output([probe], input=lines, text=True)
    return [json.loads(line) for line in output.splitlines()]


def look(build_dir, request):
    return looks(build_dir, [request])[0]


def sites_in(script):
    """The line of each group's `# SITE` mark."""
    return {
        group: number
        for number, line in enumerate(script.read_text().splitlines(), 1)
        if (mark := re.search(r"  # SITE ([\w ]+)", line))
        for group in mark[1].split()
    }


def assert_planted(script, request, answer, expected):
    """Each group must have one keeper, with all of its claims and bytes, and the marked site."""
    sites, wrong = sites_in(script), {}
    assert set(expected) == set(request["groups"])
    for group, fields in expected.items():
        claims, keepers = request["groups"][group]["claims"], answer["groups"][group]
        if fields is None or len(keepers) != 1:
            if fields is not None or keepers:
                wrong[group] = [(keeper["path"], keeper["weight"]) for keeper in keepers]
            continue
        found = {**keepers[0], "line": (keepers[0]["site"] or {}).get("line")}
        wanted = {
            "weight": sum(max(size, 1) for _, _, size in claims),
            "claims": list(range(len(claims))),
            "line": sites.get(group),
            "how": "direct",
            "bound": None,
            **fields,
        }
        if mismatches := {key: found[key] for key in wanted if found[key] != wanted[key]}:
            wrong[group] = mismatches
    assert not wrong, "\n".join(f"{group}: {found}" for group, found in wrong.items())
