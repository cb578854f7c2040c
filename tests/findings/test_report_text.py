"""Reports as a person reads them."""

import re
import sys

from tracing import EXAMPLES


def test_verdict_then_evidence_then_cure_on_one_screen(job):
    job.run(sys.executable, EXAMPLES / "fd_leak.py", status=1)
    finding = job.tracer.gputrace("report").stdout.split("\n\n")[0].splitlines()
    expected = [
        r"ERROR  Out of file descriptors: open failed with EMFILE \(pid \d+, .+ in\)",
        r"  \d+ of 256 fds are files, such as .*",
        r"    fd_leak.py:\d+   logger.addHandler\(.*\)\)\)",
        r"  A leak, not a burst: .*",
        r"  Fix: .*",
    ]
    lines = iter(finding)
    for pattern in expected:
        assert any(re.fullmatch(pattern, line) for line in lines), finding
    assert len(finding) < 10
    assert max(map(len, finding)) <= 100


def test_each_subject_shows_its_own_findings_and_holders(shm_job):
    shm_job.python(
        """
        segment("/cache", 2 * MIB)
        os.unlink("/dev/shm/cache")
        arena = mmap.mmap(-1, 300 * MIB)
        limit_fds(64)
        peers = [socket.socket() for _ in range(100)]
        """,
        status=1,
    )
    text = {
        subject: shm_job.tracer.gputrace(subject).stdout
        for subject in ("leaks", "fds", "shm", "oom", "calls")
    }
    assert [subject for subject in text if "ERROR" in text[subject]] == ["fds"]
    assert text["leaks"].startswith("No leaks")
    assert re.search(r"60 +socket +user +job.py:\d+ +peers =", text["fds"])
    assert re.search(r"1 +2 MiB +shared-memory segment .* job.py:\d+ +segment", text["shm"])
    assert re.search(r"1 +300 MiB +shared anonymous mapping +user +job.py", text["oom"])
    assert re.search(r"61 +1 +socket +fd", text["calls"])


def test_a_line_is_quoted_without_its_comment(job):
    report = job.python(
        'limit_fds(64)\nkept = [open("a  # b", "w") for _ in range(99)]  # Why.', status=1
    )
    assert report["findings"][0]["holders"][0]["site"]["source"].endswith("range(99)]")
