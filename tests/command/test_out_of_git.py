"""The default folder keeps itself out of git, and no folder of the user's is hidden."""

import pytest
from live_jobs import python, started


def untracked(tracer):
    assert tracer.call(["git", "init", "-q", "."]).returncode == 0
    return tracer.call(["git", "ls-files", "--others", "--exclude-standard"]).stdout.split()


@pytest.mark.parametrize("mode", ["run", "preload"])
@pytest.mark.parametrize("before", ["nothing", "a folder", "a setting"])
def test_the_default_folder_is_ignored(tracer, tmp_path, mode, before):
    if before == "a folder":
        (tmp_path / "gputrace.out").mkdir()
    setting = "gputrace.out" if before == "a setting" else ""
    tracer.trace("true", mode=mode, env={"GPUTRACE_DIR": setting})
    assert list(tmp_path.glob("gputrace.out/*/*.gtrace"))
    assert untracked(tracer) == []


def test_after_an_attach_too(tracer, tmp_path):
    code = "import os\nprint()\nwhile not os.path.exists('.git'): os.close(os.dup(0))"
    env = tracer.environment(preload=True, GPUTRACE_START="dormant")
    with started(tracer, *python(code), env=env) as job:
        job.stdout.readline()
        attach = [tracer.command, "attach", job.pid]
        with started(tracer, *attach, env=tracer.environment(GPUTRACE_DIR="")) as attached:
            assert "attached to" in attached.stderr.readline()
            assert list(tmp_path.glob("gputrace.out/*/*.gtrace"))
            assert untracked(tracer) == []


@pytest.mark.parametrize("mode", ["run", "preload"])
@pytest.mark.parametrize("name", ["results", "gputrace.out"])
def test_a_folder_that_the_user_chose_and_filled_is_not(tracer, tmp_path, mode, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "notes.md").touch()
    tracer.trace("env", "true", mode=mode, env={"GPUTRACE_DIR": name})
    assert f"{name}/notes.md" in untracked(tracer)


def test_the_users_own_rules_are_left_alone(tracer, tmp_path):
    (tmp_path / "gputrace.out").mkdir()
    (tmp_path / "gputrace.out/.gitignore").write_text("*.control\n")
    tracer.trace("true", env={"GPUTRACE_DIR": ""})
    assert (tmp_path / "gputrace.out/.gitignore").read_text() == "*.control\n"
