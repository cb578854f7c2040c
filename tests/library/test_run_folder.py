"""Which run a process joins, and who may read it."""

import os
import stat

import pytest


def test_children_join_the_run_from_another_folder(jobs, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    relative = "./" + os.path.relpath(jobs.tracer.library, tmp_path)
    script = "cd elsewhere && /bin/true && exec /bin/true"
    jobs.succeeds("sh", "-c", script, GPUTRACE_DIR="runs", LD_PRELOAD=relative)
    assert len(list(jobs.tracer.folder.iterdir())) == 1
    assert list((tmp_path / "elsewhere").iterdir()) == []
    commands = [process["command"] for process in jobs.tracer.report()["processes"]]
    assert commands.count(["/bin/true"]) == 2


def test_environment_gains_only_the_runs_name(jobs):
    plain = set(jobs.untraced("env", "-0").stdout.split("\0"))
    traced = set(jobs.succeeds("env", "-0").split("\0"))
    changed = {entry.split("=")[0] for entry in plain ^ traced}
    assert changed == {"GPUTRACE_RUN", "GPUTRACE_NAMED", "GPUTRACE_MONITOR", "LD_PRELOAD"}


@pytest.mark.parametrize("reaper", ["pid 1", "subreaper"])
def test_a_reaper_starts_no_monitor(jobs, isolated, reaper):
    as_pid_1 = [*isolated, "unshare", "--pid", "--fork", "--mount-proc"]
    prefix = as_pid_1 if reaper == "pid 1" else [jobs.programs / "subreaper"]
    jobs.succeeds("process_state", prefix=prefix, GPUTRACE_MONITOR="on")
    (gap,) = jobs.tracer.report()["gaps"]
    assert "pid 1 and subreapers start none" in gap


def test_folders_and_files_are_private(jobs, tmp_path):
    permissive = ["sh", "-c", 'umask 0 && exec "$@"', "sh"]
    jobs.succeeds("true", prefix=permissive, GPUTRACE_DIR=tmp_path / "made/on/demand")
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_link_in_the_runs_place_is_refused(jobs, tmp_path):
    (tmp_path / "target").mkdir()
    jobs.tracer.folder.mkdir()
    (jobs.tracer.folder / "name").symlink_to(tmp_path / "target")
    result = jobs.traced("true", GPUTRACE_RUN="name")
    assert result.returncode == 0
    assert "not tracing" in result.stderr
    assert list((tmp_path / "target").iterdir()) == []
