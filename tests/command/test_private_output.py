"""What a command writes is as private as the trace that it comes from."""

import os
import stat
import subprocess
from pathlib import Path

import pytest

TRACE = Path(__file__).parent / "version_1"
PERMISSIVE = ["sh", "-c", 'umask 0 && exec "$@"', "sh"]
WRITERS = {
    "run": ["run", "--output", "out", "--", "true"],
    "report": ["report", "--output", "out", TRACE],
    "dump": ["dump", "--output", "out", TRACE],
    "export": ["export", "--output", "out", TRACE],
    "diff": ["diff", "--output", "out", TRACE, TRACE],
}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("exists", [False, True], ids=["new", "overwritten"])
@pytest.mark.parametrize("command", WRITERS)
def test_output_is_private(tracer, tmp_path, command, exists):
    out = tmp_path / "out"
    if exists:
        out.write_text("earlier " * 100_000)
        out.chmod(0o666)
    result = tracer.call([*PERMISSIVE, tracer.command, *WRITERS[command]])
    assert result.returncode == 0, result.stderr
    assert mode(out) == 0o600
    assert out.stat().st_size > 0
    assert b"earlier earlier" not in out.read_bytes()


@pytest.mark.parametrize("exists", [False, True], ids=["dangling", "existing"])
def test_a_link_stays_and_its_target_is_private(tracer, tmp_path, exists):
    target = tmp_path / "target"
    if exists:
        target.touch(0o644)
    (tmp_path / "out").symlink_to("target")
    assert tracer.call([*PERMISSIVE, tracer.command, *WRITERS["report"]]).returncode == 0
    assert (tmp_path / "out").is_symlink()
    assert (mode(target), target.read_text()) == (0o600, tracer.gputrace("report", TRACE).stdout)


def test_a_fifo_gets_all_of_it_and_keeps_its_mode(tracer, tmp_path):
    out = tmp_path / "out"
    os.mkfifo(out)
    out.chmod(0o644)
    with subprocess.Popen([tracer.command, *WRITERS["dump"]], cwd=tmp_path) as writer:
        text = out.read_text()
    assert (writer.returncode, mode(out)) == (0, 0o644)
    assert text == tracer.gputrace("dump", TRACE).stdout


def test_the_callers_own_stdout_keeps_its_mode(tracer, tmp_path):
    log = tmp_path / "log"
    with log.open("w") as stdout:
        log.chmod(0o644)
        command = [tracer.command, "report", "--output", "/dev/stdout", TRACE]
        subprocess.run(command, stdout=stdout, check=True)
    assert (mode(log), log.read_text()) == (0o644, tracer.gputrace("report", TRACE).stdout)
