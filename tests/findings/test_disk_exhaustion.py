"""A small file system of the test's own fills up."""

import pytest
from jobs import compile_c, prose

from tracing import alarms, only_alarm


def small(options="size=8m", then="true"):
    return f"mkdir disk && mount -t tmpfs -o {options} tmpfs disk && {then}"


def test_checkpoints_fill_it(shm_job):
    report = shm_job.python(
        """
        for step in range(100):
            with open(f"disk/step-{step}.pt", "wb") as out:  # CULPRIT
                out.write(bytes(1 << 20))
        """,
        before=small(then="head -c 2M /dev/zero >disk/older"),
        status=1,
    )
    finding = only_alarm(report, "disk-exhaustion", "bytes")
    (holder,) = finding["holders"]
    assert (holder["resource"], holder["bytes"]) == ("disk", 6 << 20)
    shm_job.assert_site(holder)
    assert "2 MiB was there before" in prose(finding)
    assert "only the latest" in prose(finding)


def test_removed_files_do_not_count(shm_job):
    report = shm_job.python(
        """
        for step in range(20):
            with open("disk/scratch", "wb") as out:
                out.write(bytes(1 << 20))
            os.unlink("disk/scratch")
        open("disk/model", "wb", 0).writelines([bytes(1 << 20)] * 9)  # CULPRIT
        """,
        before=small(),
        status=1,
    )
    (holder,) = only_alarm(report, "disk-exhaustion", "bytes")["holders"]
    assert holder["bytes"] == 8 << 20
    shm_job.assert_site(holder)


def test_inodes(shm_job):
    report = shm_job.python(
        "for index in range(100): open(f'disk/{index}', 'w').close()  # CULPRIT",
        before=small("size=8m,nr_inodes=40"),
        status=1,
    )
    finding = only_alarm(report, "disk-exhaustion", "inodes")
    shm_job.assert_site(finding["holders"][0])
    assert "df -i" in prose(finding)


@pytest.mark.parametrize(
    ("folder", "setting"),
    [
        (".cache/huggingface/hub", "HF_HOME"),
        (".cache/torch/hub", "TORCH_HOME"),
        (".triton/cache", "TRITON_CACHE_DIR"),
        ("ray/session_1/spilled", "RAY_TMPDIR"),
    ],
)
def test_a_cache_names_its_setting(shm_job, folder, setting):
    report = shm_job.python(
        f"open('disk/{folder}/blob', 'wb').write(bytes(9 << 20))",
        before=small(then=f"mkdir -p disk/{folder}"),
        status=1,
    )
    assert setting in only_alarm(report, "disk-exhaustion", "bytes")["advice"][0]


def test_temporary_files(shm_job, tmp_path):
    report = shm_job.python(
        "import tempfile; tempfile.NamedTemporaryFile().write(bytes(9 << 20))",
        before=small(),
        env={"TMPDIR": tmp_path / "disk"},
        status=1,
    )
    assert "TMPDIR" in only_alarm(report, "disk-exhaustion", "bytes")["advice"][0]


def test_writes_through_stdio_count(shm_job):
    report = shm_job.c(
        """
        #include <stdio.h>
        int main(void) {
          FILE* out = fopen("disk/log", "w");  // CULPRIT
          for (int line = 0; line < 2000000; ++line) fprintf(out, "line %d\\n", line);
          return fclose(out) != 0;
        }
        """,
        before=small(),
        status=1,
    )
    (holder,) = only_alarm(report, "disk-exhaustion", "bytes")["holders"]
    assert holder["bytes"] == pytest.approx(8 << 20, abs=4096)  # With what is in its buffer.
    shm_job.assert_site(holder)


REFUSING = """
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t write(int fd, const void* data, size_t size) {
  if (size != 4321) return syscall(SYS_write, fd, data, size);
  errno = ERROR;
  return -1;
}
"""


@pytest.mark.parametrize(
    ("error", "cause", "says"),
    [("EDQUOT", "quota", "quota"), ("ENOSPC", "bytes", "although 8 MiB of it is free")],
)
def test_a_refusal_with_room_left(shm_job, tmp_path, error, cause, says):
    (tmp_path / "refusing.c").write_text(REFUSING)
    flags = ("-shared", "-fPIC", f"-DERROR={error}")
    library = compile_c(tmp_path / "refusing.c", tmp_path / "refusing.so", *flags)
    report = shm_job.python(
        "open('disk/model', 'wb', 0).write(bytes(4321))",
        before=small(),
        env={"LD_PRELOAD": library},
        status=1,
    )
    assert says in only_alarm(report, "disk-exhaustion", cause)["summary"]


def test_a_job_that_ends_well_all_the_same_gets_a_warning(shm_job):
    report = shm_job.python(
        """
        with contextlib.suppress(OSError):
            open("disk/cache", "wb", 0).writelines([bytes(1 << 20)] * 9)
        os.unlink("disk/cache")
        """,
        before=small(),
    )
    only_alarm(report, "disk-exhaustion", "bytes", "warning")


def test_dev_full_is_no_disk(job):
    assert not alarms(job.python("open('/dev/full', 'wb', 0).write(b'x')", status=1))
