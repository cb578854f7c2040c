"""The ledger against /proc, over seeded random calls across threads, forks and execs."""

import platform
import re
from mmap import PAGESIZE as PAGE

import pytest

QUICK_SEEDS = range(3)
FULL_SEEDS = range(3, 60)

# A run that missed one of these would agree with /proc for no good reason.
EXERCISED = """
    open open64 openat openat64 creat creat64 __open_2 __open64_2 __openat_2 __openat64_2
    fopen fopen64 freopen tmpfile fclose opendir closedir mkstemp mkostemp64 mkstemps mkostemps
    shm_open dup dup2 dup3 fcntl fcntl64 pipe pipe2 socket socketpair accept accept4 recvmsg
    recvmmsg eventfd epoll_create epoll_create1 timerfd_create signalfd memfd_create close
    close_range mmap mmap64 munmap mremap fork syscall(open) syscall(openat) syscall(close)
    syscall(close_range) syscall(dup2) syscall(pipe2) syscall(recvmsg) syscall(signalfd)
    syscall(mmap) syscall(munmap) syscall(mremap)
"""
NOT_ON_ARM = {"syscall(open)", "syscall(dup2)", "syscall(signalfd)"}


def witnessed_images(folder):
    """Yields each image's pid, its place among that pid's images, its fds and its pages."""
    for path in folder.glob("witness.*"):
        for place, text in enumerate(path.read_text().split("image\n")[1:]):
            fds = {int(fd): target for fd, target in re.findall(r"^fd (\d+) (.*)", text, re.M)}
            pages = set()
            for start, end in re.findall(r"^(\w+)-(\w+) -w-", text, re.M):
                pages.update(range(int(start, 16), int(end, 16), PAGE))
            yield int(path.suffix[1:]), place, fds, pages


def disagreements(jobs, folder):
    images = {}
    for process in jobs.tracer.report("fds")["processes"]:
        # popen's shells do not testify.
        if process["command"][0].endswith("random_calls"):
            images.setdefault(process["pid"], []).append(process["id"])
    witnessed = list(witnessed_images(folder))
    assert len(witnessed) == sum(map(len, images.values())) > 0

    all_fds, all_mappings = jobs.held("fds"), jobs.held("oom")
    found = []
    for pid, place, fds, pages in witnessed:
        image = images[pid][place]
        ledger = all_fds[image]
        found += [("fd only in /proc", image, fd, fds[fd]) for fd in fds.keys() - ledger.keys()]
        found += [("fd only in the ledger", image, ledger[fd]) for fd in ledger.keys() - fds.keys()]
        for fd in fds.keys() & ledger.keys():
            for kind in ("socket", "pipe"):
                differs = fds[fd].startswith(f"{kind}:") != (ledger[fd]["what"] == kind)
                # What another thread opened during a fork is known to the child by number only.
                if differs and not ledger[fd]["inherited"]:
                    found.append(("wrong kind of fd", image, ledger[fd], fds[fd]))
        mapped = {
            page
            for start, item in all_mappings[image].items()
            for page in range(start, start + item["bytes"], PAGE)
        }
        found += [("page only in /proc", image, hex(page)) for page in pages - mapped]
        found += [("page only in the ledger", image, hex(page)) for page in mapped - pages]
    return found


@pytest.mark.parametrize(
    "seed", [*QUICK_SEEDS, *(pytest.param(seed, marks=pytest.mark.full) for seed in FULL_SEEDS)]
)
def test_ledger_agrees_with_proc(jobs, isolated, tmp_path, seed):
    depth = 2 if seed % 10 == 9 else 1
    jobs.succeeds("random_calls", seed, depth, prefix=isolated)
    assert disagreements(jobs, tmp_path) == []
    missed = set(EXERCISED.split()) - jobs.calls().keys()
    assert missed == (NOT_ON_ARM if platform.machine() == "aarch64" else set())
    assert jobs.gaps() == []


@pytest.mark.parametrize(
    ("cheat", "noticed"),
    [
        ("unseen-open", "fd only in /proc"),
        ("unseen-close", "fd only in the ledger"),
        ("unseen-munmap", "page only in the ledger"),
    ],
)
def test_witness_notices_a_call_in_assembly(jobs, isolated, tmp_path, cheat, noticed):
    jobs.succeeds("random_calls", 0, 0, cheat, prefix=isolated)
    assert {found[0] for found in disagreements(jobs, tmp_path)} == {noticed}
