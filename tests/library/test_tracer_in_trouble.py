"""When the trace cannot be written the job goes on, with one line on stderr and no signal."""

import pytest

# A job of several programs, each of which meets the trouble for itself.
TWO_WRITERS = '"$0" && "$0"'
# Runs the job on a file system of $1, and brings out what it wrote there. The monitor may be
# removing its own files meanwhile.
ON_OWN_DISK = """
    mkdir disk && mount -t tmpfs -o "$1" tmpfs disk && shift &&
    GPUTRACE_DIR=disk "$@" && { cp -r disk runs 2>/dev/null || true; }
"""


def limited(option, value):
    return ["sh", "-c", f'ulimit {option} {value} && exec "$@"', "sh"]


def two_writers(jobs, **options):
    return jobs.traced("sh", "-c", TWO_WRITERS, jobs.programs / "busy_writer", **options)


def assert_one_line(result, *phrases):
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.split()) == {"done"}
    (line,) = result.stderr.splitlines()
    assert line.startswith("gputrace: ")
    assert [phrase for phrase in phrases if phrase not in line] == []


def test_folder_is_a_file(jobs):
    jobs.tracer.folder.touch()
    assert_one_line(two_writers(jobs), "not tracing", "not a folder")


def test_folder_is_read_only(jobs, isolated):
    prefix = [*isolated, "sh", "-c", ON_OWN_DISK, "sh", "ro"]
    assert_one_line(two_writers(jobs, prefix=prefix), "not tracing", "read-only")


@pytest.mark.parametrize("monitor", ["off", "on"])
def test_disk_fills_up(jobs, isolated, monitor):
    prefix = [*isolated, "sh", "-c", ON_OWN_DISK, "sh", "size=256k"]
    assert_one_line(two_writers(jobs, prefix=prefix, GPUTRACE_MONITOR=monitor), "no space left")
    assert any("recording stopped early (no space left" in gap for gap in jobs.gaps())


@pytest.mark.parametrize("room", ["size=4k", "nr_inodes=1", "nr_inodes=2", "nr_inodes=3"])
def test_disk_is_full_from_the_start(jobs, isolated, room):
    prefix = [*isolated, "sh", "-c", ON_OWN_DISK, "sh", room]
    assert_one_line(two_writers(jobs, prefix=prefix), "not tracing", "no space left")


def test_folder_goes_away(jobs, tmp_path):
    assert_one_line(jobs.traced("busy_writer", "deleted"), "recording stopped", "no such file")
    (tmp_path / "moved").rename(jobs.tracer.folder)
    assert any("recording stopped early" in gap for gap in jobs.gaps())


def test_file_size_limit_is_reached(jobs):
    assert_one_line(two_writers(jobs, prefix=limited("-f", 200)), "recording stopped", "ulimit -f")
    assert any("recording stopped early (File too large)" in gap for gap in jobs.gaps())


def test_file_size_limit_is_zero(jobs):
    assert_one_line(two_writers(jobs, prefix=limited("-f", 0)), "not tracing", "ulimit -f")


def test_a_tight_address_limit_is_no_trouble(jobs):
    jobs.succeeds("busy_writer", prefix=limited("-v", 32 << 10))
    assert jobs.calls()["dup"] == 1_200_000
    assert jobs.gaps() == []


def test_no_address_space_is_left(jobs):
    assert_one_line(jobs.traced("busy_writer", "address-space"), "being lost", "out of memory")
    assert any("could not be written" in gap for gap in jobs.gaps())


def test_the_line_stays_out_of_a_file_that_took_stderrs_number(jobs, tmp_path):
    jobs.succeeds("busy_writer", "closed-stderr", prefix=limited("-f", 200))
    assert (tmp_path / "data").read_text() == ""
    assert any("recording stopped early" in gap for gap in jobs.gaps())
