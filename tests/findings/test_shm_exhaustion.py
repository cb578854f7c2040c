import signal

import pytest
from jobs import prose, verdicts

from tracing import alarms, only_alarm

with_and_without_monitor = pytest.mark.parametrize(
    "how",
    [{}, {"mode": "preload", "env": {"GPUTRACE_MONITOR": "off"}}],
    ids=["monitor", "no-monitor"],
)


@with_and_without_monitor
def test_bytes_held_by_unlinked_segments(shm_job, how):
    report = shm_job.python(
        """
        for index in range(7):
            segment(f"/batch{index}", MIB)  # CULPRIT
            os.unlink(f"/dev/shm/batch{index}")
        segment("/result", 2 * MIB)  # VICTIM
        """,
        status=1,
        shm="size=8m",
        **how,
    )
    finding = only_alarm(report, "shm-exhaustion", "bytes")
    assert (finding["holders"][0]["count"], finding["holders"][0]["bytes"]) == (7, 7 << 20)
    shm_job.assert_site(finding["holders"][0])
    shm_job.assert_site(finding["failure"], "VICTIM")


@with_and_without_monitor
def test_bytes_from_write(shm_job, how):
    report = shm_job.python(
        """
        for index in range(100):
            with open(f"/dev/shm/shard{index}", "wb") as file:  # CULPRIT
                file.write(bytes(MIB))
        """,
        status=1,
        shm="size=8m",
        **how,
    )
    finding = only_alarm(report, "shm-exhaustion", "bytes")
    assert (finding["failure"]["call"], finding["failure"]["error"]) == ("write", "ENOSPC")
    assert finding["holders"][0]["bytes"] == 8 << 20
    assert "left 9 segments" in prose(finding)
    shm_job.assert_site(finding["holders"][0])


@pytest.mark.parametrize("folder", ["site-packages", "mine"])
def test_a_library_needs_a_size_and_the_users_code_a_release(shm_job, tmp_path, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "spreader.py").write_text(
        "def spread():\n"
        "    for index in range(9):\n"
        "        with open(f'/dev/shm/part{index}', 'wb') as file:\n"
        "            file.write(bytes(1 << 20))\n"
    )
    source = f"sys.path.append(os.path.abspath('{folder}')); import spreader; spreader.spread()"
    report = shm_job.python(source, status=1, shm="size=8m")
    advice = only_alarm(report, "shm-exhaustion", "bytes")["advice"][0]
    assert advice.startswith("Give /dev/shm 1 GiB") == (folder == "site-packages")


def test_one_request_larger_than_dev_shm_blames_no_holder(shm_job):
    report = shm_job.python(
        """
        segment("/small", 4 * KIB)
        segment("/dataset", 100 * MIB)  # CULPRIT
        """,
        status=1,
        shm="size=8m",
    )
    finding = only_alarm(report, "shm-exhaustion", "bytes")
    shm_job.assert_site(finding["failure"])
    assert finding["holders"] == []


def test_the_receiver_is_blamed_as_well_as_the_creator(shm_job):
    report = shm_job.python(
        """
        ours, theirs = socket.socketpair()
        if os.fork() == 0:
            while True:
                fd = shm_open("/batch")  # CREATOR
                os.unlink("/dev/shm/batch")
                os.posix_fallocate(fd, 0, MIB)
                socket.send_fds(theirs, [b"x"], [fd])
                os.close(fd)
                theirs.recv(1)
        theirs.close()
        while socket.recv_fds(ours, 1, 1)[0]:  # CULPRIT
            ours.send(b"x")
        os.wait()
        """,
        shm="size=8m",
    )
    holder = only_alarm(report, "shm-exhaustion", "bytes")["holders"][0]
    assert (holder["process"], holder["count"], holder["creator"]["process"]) == (0, 8, 1)
    shm_job.assert_site(holder)
    shm_job.assert_site(holder["creator"], "CREATOR")


@with_and_without_monitor
def test_inodes(shm_job, how):
    report = shm_job.python(
        """
        for index in range(100):
            os.close(segment(f"/flag{index}", 16))  # CULPRIT
        """,
        status=1,
        shm="size=64m,nr_inodes=50",
        **how,
    )
    finding = only_alarm(report, "shm-exhaustion", "inodes")
    assert finding["holders"][0]["count"] == 49
    shm_job.assert_site(finding["holders"][0])
    assert "`df -i`" in prose(finding)


@with_and_without_monitor
def test_bytes_taken_by_files_from_outside(shm_job, how):
    report = shm_job.python(
        'segment("/small", 4 * KIB)\nsegment("/batch", 2 * MIB)',
        status=1,
        shm="size=8m",
        before="head -c 7M /dev/zero > /dev/shm/old_1",
        **how,
    )
    finding = only_alarm(report, "shm-exhaustion", "outside")
    assert finding["holders"] == []
    assert ("/dev/shm/old_*" in prose(finding)) == (not how)


def test_inodes_taken_by_files_from_outside(shm_job):
    report = shm_job.python(
        'for index in range(20): segment(f"/batch{index}", 16)',
        status=1,
        shm="size=8m,nr_inodes=50",
        before="for i in $(seq 45); do : > /dev/shm/old_$i; done",
    )
    assert "45 files" in prose(only_alarm(report, "shm-exhaustion", "outside"))


def test_a_few_files_from_outside_do_not_take_the_blame(shm_job):
    report = shm_job.python(
        'for index in range(20): segment(f"/batch{index}", MIB)',
        status=1,
        shm="size=8m",
        before="head -c 2M /dev/zero > /dev/shm/old_1",
    )
    only_alarm(report, "shm-exhaustion", "bytes")


def test_each_fallocate_is_recorded_from_its_start_to_its_end(shm_job, tracer):
    shm_job.python(
        """
        fd = shm_open("/arena")
        os.unlink("/dev/shm/arena")
        os.posix_fallocate(fd, 0, MIB)
        with contextlib.suppress(OSError):
            os.posix_fallocate(fd, MIB, 32 * MIB)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MIB, 4 * MIB))
        with contextlib.suppress(OSError):
            os.posix_fallocate(fd, 0, 5 * MIB)
        """,
        shm="size=8m",
    )
    seen, sized, sizing = 0, 3, 6
    calls = [r for r in tracer.records() if r["type"] == "shm" and "fallocate" in r["call"]]
    assert [(call["action"], call["wanted"] >> 20) for call in calls] == [
        (sizing, 1),
        (sized, 0),
        (sizing, 33),
        (seen, 0),
        (sizing, 5),
        (seen, 0),
    ]


def test_ranks_that_size_their_segments_at_once_are_not_other_jobs(shm_job):
    report = shm_job.python(
        """
        import multiprocessing
        barrier = multiprocessing.Barrier(2)
        child = os.fork()
        fd = shm_open(f"/rank{child}")
        barrier.wait()
        with contextlib.suppress(OSError):
            os.posix_fallocate(fd, 0, 40 * MIB)
        barrier.wait()
        os.unlink(f"/dev/shm/rank{child}")
        if child == 0:
            os._exit(0)
        os.wait()
        """
    )
    finding = only_alarm(report, "shm-exhaustion", "bytes", "warning")
    assert finding["holders"][0]["bytes"] == 40 << 20


def test_asking_for_less_after_a_refusal_is_a_note(shm_job):
    report = shm_job.python(
        """
        fd = shm_open("/arena")
        os.unlink("/dev/shm/arena")
        for size in (32, 16, 4):
            with contextlib.suppress(OSError):
                os.posix_fallocate(fd, 0, size * MIB)
                break
        """,
        shm="size=8m",
    )
    assert verdicts(report) == [("shm-exhaustion", "bytes", "note")]


def test_falling_back_to_disk_in_a_job_that_ends_well_is_a_warning(shm_job):
    report = shm_job.python(
        """
        try:
            segment("/arena", 32 * MIB)
        except OSError:
            os.unlink("/dev/shm/arena")
            open("arena", "wb").truncate(32 * MIB)
        """,
        shm="size=8m",
    )
    assert verdicts(report) == [("shm-exhaustion", "bytes", "warning")]


def test_a_full_disk_is_not_shared_memory(shm_job):
    report = shm_job.python(
        'open("disk/checkpoint", "wb").write(bytes(2 * MIB))',
        status=1,
        before="mkdir disk && mount -t tmpfs -o size=1m tmpfs disk",
    )
    assert [finding["kind"] for finding in report["findings"]] == ["disk-exhaustion"]


SPARSE = """
    fd = shm_open("/dataset")
    os.unlink("/dev/shm/dataset")
    os.ftruncate(fd, {size} * MIB)  # CULPRIT
    data = mmap.mmap(fd, 0)
    data.write(bytes({written} * MIB))
"""


def test_overcommitted(shm_job):
    report = shm_job.python(
        SPARSE.format(size=32, written=32), status=-signal.SIGBUS, shm="size=8m"
    )
    finding = only_alarm(report, "shm-exhaustion", "overcommitted")
    assert finding["failure"]["error"] == "SIGBUS"
    shm_job.assert_site(finding["holders"][0])


def test_overcommitted_by_segments_that_each_fit(shm_job):
    report = shm_job.python(
        """
        maps = []
        for index in range(4):
            fd = shm_open("/part")
            os.unlink("/dev/shm/part")
            os.ftruncate(fd, 3 * MIB)  # CULPRIT
            maps.append(mmap.mmap(fd, 0))
        for data in maps:
            data.write(bytes(3 * MIB))
        """,
        status=-signal.SIGBUS,
        shm="size=8m",
    )
    shm_job.assert_site(only_alarm(report, "shm-exhaustion", "overcommitted")["holders"][0])


def test_a_sparse_segment_that_is_never_filled_is_fine(shm_job):
    assert shm_job.python(SPARSE.format(size=32, written=1), shm="size=8m")["findings"] == []


def test_a_killed_job_with_a_sparse_segment_did_not_die_of_it(shm_job):
    program = SPARSE.format(size=32, written=1) + "    os.kill(os.getpid(), signal.SIGKILL)"
    assert alarms(shm_job.python(program, status=-signal.SIGKILL, shm="size=8m")) == []


def test_a_bus_error_with_room_to_spare_is_not_overcommitment(shm_job):
    program = SPARSE.format(size=2, written=1) + "    os.ftruncate(fd, 0); data[0]"
    assert shm_job.python(program, status=-signal.SIGBUS, shm="size=8m")["findings"] == []


SYSTEM_V = """
    for _ in range({count}):
        checked(libc.shmget(0, ctypes.c_size_t({size}), 0o600))  # CULPRIT
"""


@pytest.mark.parametrize(
    ("setting", "value", "cause", "held"),
    [("shmmni", 4, "inodes", 4), ("shmall", 1024, "bytes", 4), ("shmmax", 4096, "bytes", 0)],
)
def test_system_v_limits(ipc_job, setting, value, cause, held):
    report = ipc_job.python(
        SYSTEM_V.format(count=10, size="MIB"),
        status=1,
        before=f"echo {value} > /proc/sys/kernel/{setting}",
    )
    finding = only_alarm(report, "shm-exhaustion", cause)
    assert f"kernel.{setting}" in prose(finding)
    assert sum(holder["count"] for holder in finding["holders"]) == held
    ipc_job.assert_site(finding["failure"])


def test_system_v_segments_from_outside(ipc_job):
    report = ipc_job.python(
        SYSTEM_V.format(count=10, size="KIB"),
        status=1,
        before="echo 4 > /proc/sys/kernel/shmmni && for i in 1 2 3; do ipcmk -M 4096; done",
    )
    only_alarm(report, "shm-exhaustion", "outside")


def test_a_system_v_segment_of_no_size_is_no_shortage(ipc_job):
    assert ipc_job.python(SYSTEM_V.format(count=1, size=0), status=1)["findings"] == []
