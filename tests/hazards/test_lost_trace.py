"""The trace's files are truncated, or refuse a store, under a running job."""

import pytest
from hazard_checks import assert_opened_at

from tracing import alarms

SOURCE = "programs/loses_its_trace.c"
EMPTY_ALL = 'truncate -s 0 "$GPUTRACE_DIR"/*/*'
WAYS = [
    *("plain", "own-handler", "ignored", "past-libc", "threads"),
    *(f"by-{way}" for way in ("mask", "syscall", "handler", "suspend", "jump", "context")),
    *(f"open-in-{way}" for way in ("suspend", "ppoll", "pselect", "vfork")),
]


def assert_resumed(jobs):
    report = jobs.tracer.report()
    assert alarms(report) == []
    assert any("its trace was truncated while it ran" in gap for gap in report["gaps"])
    (fds,) = [fds for fds in jobs.held() if "/dev/zero" in [item["name"] for item in fds.values()]]
    assert_opened_at(fds, "/dev/zero", SOURCE)


def assert_ended_well(result):
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr


@pytest.mark.parametrize("way", WAYS)
def test_the_job_goes_on_and_so_does_recording(jobs, way):
    result = jobs.traced("loses_its_trace", way, EMPTY_ALL)
    assert_ended_well(result)
    assert "someone truncated" in result.stderr
    assert_resumed(jobs)


@pytest.mark.parametrize("size", [100, 4096, 10_000])
def test_part_of_a_file_is_cut_off(jobs, size):
    command = f'truncate -s "<{size}" "$GPUTRACE_DIR"/*/*.gtrace'
    assert_ended_well(jobs.traced("loses_its_trace", "for-pages", command))
    assert_resumed(jobs)


@pytest.mark.parametrize("way", ["plain", "threads"])
@pytest.mark.parametrize("mode", ["run", "preload"])
def test_the_monitor_goes_on_too(jobs, mode, way):
    job = [jobs.programs / "loses_its_trace", way, EMPTY_ALL]
    result = jobs.tracer.trace(*job, mode=mode)
    assert_ended_well(result)
    assert "crashed" not in result.stderr
    assert_resumed(jobs)


@pytest.mark.parametrize("monitor", ["off", "on"])
def test_the_control_page_alone_costs_no_record(jobs, monitor):
    command = 'truncate -s 0 "$GPUTRACE_DIR"/*/*.control'
    jobs.succeeds("loses_its_trace", "plain", command, GPUTRACE_MONITOR=monitor)
    assert jobs.calls()["dup"] == 10_000
    assert [gap for gap in jobs.gaps() if "stopped" in gap or "lost" in gap] == []


def test_with_no_address_space_left(jobs):
    assert_ended_well(jobs.traced("loses_its_trace", "no-address-space", EMPTY_ALL))


def test_a_page_that_the_disk_has_no_room_for(jobs, isolated):
    """As on a copy-on-write file system, a store needs a new block, and there is none."""
    on_own_disk = 'mkdir disk && mount -t tmpfs -o size=64m tmpfs disk && GPUTRACE_DIR=disk "$@"'
    command = """
        for file in disk/*/*.gtrace disk/*/*.control; do fallocate -p -l 64m "$file"; done
        cat /dev/zero >disk/filler 2>/dev/null
    """
    prefix = [*isolated, "sh", "-c", on_own_disk, "sh"]
    result = jobs.traced("loses_its_trace", "plain", command, prefix=prefix)
    assert_ended_well(result)
    assert "recording stopped: cannot write" in result.stderr


def test_the_emptied_files_of_ended_processes_are_counted(jobs):
    script = 'for _ in 1 2 3 4 5; do /bin/true; done; exec "$0" plain "$1"'
    assert_ended_well(jobs.traced("sh", "-c", script, jobs.programs / "loses_its_trace", EMPTY_ALL))
    left_out = [gap for gap in jobs.gaps() if gap.startswith("Left out")]
    assert len(left_out) == 4
    assert left_out[-1].endswith("empty or unfinished files in all.")
