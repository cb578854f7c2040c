"""Files of suppressions: what they match, what they may not hide, and how they may be written."""

import sys
from pathlib import Path

import pytest
from jobs import Job, compile_c, prose, verdicts

from tracing import Tracer, alarms

LIBRARY = """
    #include <fcntl.h>
    __attribute__((noinline)) int open_cache(void) { return open("/dev/null", O_RDONLY) + 1; }
    int warm_up(void) { return open_cache() + 1; }
    int call_back(int (*function)(void)) { return function() + 1; }
"""
TWO_LEAKS = """
    vendor = ctypes.CDLL({library!r})
    def load_shard():
        return os.open(os.devnull, os.O_RDONLY)  # OWN
    callback = ctypes.CFUNCTYPE(ctypes.c_int)(load_shard)
    for step in steps(120, 1.5):
        vendor.warm_up()  # VENDOR
        vendor.call_back(callback)
"""


def vendor_library(folder, text=LIBRARY):
    (folder / "site-packages/vendor").mkdir(parents=True)
    (folder / "vendor.c").write_text(text)
    path = folder / "site-packages/vendor/libvendor.so.1.2"
    return str(compile_c(folder / "vendor.c", path, "-shared", "-fPIC"))


@pytest.fixture(scope="module")
def leaky(build_dir, tmp_path_factory):
    """One run that leaks in a library, and in its own function that the library calls back."""
    folder = tmp_path_factory.mktemp("leaky")
    job = Job(Tracer(build_dir / "bin/gputrace", build_dir / "lib/libgputrace.so", folder / "runs"))
    assert len(alarms(job.python(TWO_LEAKS.format(library=vendor_library(folder))))) == 2
    return job


def rules(job, content, name="rules.txt"):
    path = job.tracer.folder.parent / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ["--suppressions", name]


def left(job, content):
    """The markers of the leaks that are still reported."""
    report = job.tracer.report("report", *rules(job, content))
    lines = job.source.read_text().splitlines()
    sites = [finding["holders"][0]["site"]["line"] for finding in report["findings"]]
    assert sum(row["count"] for row in report["suppressions"]) == 2 - len(sites)
    return sorted(lines[line - 1].split("# ")[1] for line in sites)


@pytest.mark.parametrize(
    ("rule", "reported"),
    [
        ("library: libvendor.so*", ["OWN"]),
        ("library: libvendor", ["OWN"]),
        ("library: vendor", ["OWN"]),
        ("library: site-packages/vendor/", ["OWN"]),
        ("library: libvend", ["OWN", "VENDOR"]),
        ("function: open_cache", ["OWN"]),
        ("function: warm_*", ["OWN"]),
        ("function: load_shard", ["VENDOR"]),
        ("function: call_back", ["OWN", "VENDOR"]),
        ("function: cache", ["OWN", "VENDOR"]),
        ("file: vendor.c", ["OWN"]),
        ("file: job.py", []),
        ("file: ./job.py:7", ["VENDOR"]),
        ("file: ob.py", ["OWN", "VENDOR"]),
    ],
)
def test_what_a_rule_matches(leaky, rule, reported):
    assert left(leaky, rule) == reported


TYPED = "# Known leaks\n\nfunction: nothing\nlibrary: libvendor.so*\n"


@pytest.mark.parametrize(
    "content",
    [
        TYPED.replace("\n", "\r\n").encode("utf-8-sig"),
        TYPED.replace("\n", "\r"),
        TYPED.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + TYPED.encode("utf-16-be"),
        "# café\nlibrary:\u00a0“libvendor.so*”".encode("cp1252"),
        "\t Library\t:\u00a0libvendor.so*\u200b \t# until the next release",
        "library:'libvendor.so*'# quoted",
    ],
    ids=["crlf-bom", "cr", "utf-16", "utf-16-be", "windows-1252", "spaces", "quotes"],
)
def test_what_editors_do_to_the_file(leaky, content):
    assert left(leaky, content) == ["OWN"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("# one\r\n\r\nlibary: libfoo.so", 'rules.txt:3: "libary: libfoo.so" is not a suppression'),
        ("libfoo.so", "a rule starts with `library:`, `function:` or `file:`"),
        ("function:  # later", "the pattern is missing"),
        ('file: "my job.py', "its quote is not closed"),
        ("file: job.py:twelve", "only a line number may follow"),
        ("file: a".encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_stops_the_job_from_starting(job, content, said):
    result = job.tracer.gputrace("run", *rules(job, content), "--", "echo", "started")
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr


@pytest.mark.parametrize(("path", "said"), [("absent", "No such file"), (".", "Is a directory")])
def test_a_file_that_cannot_be_read(leaky, path, said):
    environment = leaky.tracer.environment(GPUTRACE_SUPPRESSIONS=path)
    result = leaky.tracer.gputrace("report", env=environment)
    assert result.returncode == 2
    assert f"{path} (from GPUTRACE_SUPPRESSIONS): {said}" in result.stderr
    assert leaky.tracer.gputrace("lib", env=environment).returncode == 0


def test_files_add_up_and_fail_on_follows(leaky):
    def check(*options, **settings):
        environment = leaky.tracer.environment(**settings)
        return leaky.tracer.gputrace(
            "report", "--fail-on", "warning", *options, "runs", env=environment
        )

    site = rules(leaky, "library: libvendor\nlibrary: libother", "site.txt")
    own = rules(leaky, "\nfunction: load_shard", "own.txt")
    assert check(*site).returncode == 1
    for result in check(*site, *own), check(GPUTRACE_SUPPRESSIONS="site.txt::own.txt"):
        assert result.returncode == 0
        assert "No findings but those that were suppressed." in result.stdout
        assert "Suppressed: 1 finding by `library: libvendor` (site.txt:1)" in result.stdout
        assert "Suppressed: 1 finding by `function: load_shard` (own.txt:2)" in result.stdout
        assert "1 suppression matched no finding: site.txt:2." in result.stdout


def test_json_has_what_was_hidden(leaky):
    options = rules(leaky, "library: libvendor")
    (row,) = leaky.tracer.report("report", *options)["suppressions"]
    (hidden,) = row.pop("findings")
    assert row == {
        "rule": "library: libvendor",
        "file": "rules.txt",
        "line": 1,
        "count": 1,
        "kept": 0,
    }
    leaky.assert_site(hidden["holders"][0], "VENDOR")
    assert leaky.tracer.report("shm", *options)["suppressions"][0]["count"] == 0


@pytest.mark.recorded
def test_what_else_the_same_line_leaks_stays(job, tmp_path):
    folder = Path(vendor_library(tmp_path)).parent
    (folder / "__init__.py").write_text("import os\ndef warm_up(): os.dup(0), os.dup(0)")
    job.python(f"""
        sys.path.append({str(folder.parent)!r})
        import vendor
        for step in steps(120, 1.5):
            vendor.warm_up(), os.open(os.devnull, os.O_RDONLY)
    """)
    (finding,) = job.tracer.report("report", *rules(job, "library: vendor"))["findings"]
    assert [holder["count"] for holder in finding["holders"]] == [120]


@pytest.mark.recorded
def test_the_heap_outside_a_suppressed_library_is_judged_by_itself(job, tmp_path):
    leaks = "void* kept; void forward(int n) { memset(kept = malloc(n), 1, n); }"
    library = vendor_library(tmp_path, "#include <stdlib.h>\n#include <string.h>\n" + leaks)
    job.python(f"""
        vendor, history = ctypes.CDLL({library!r}), []
        for step in steps(200, 2):
            vendor.forward(MIB)  # VENDOR
            history.append(b"x" * (512 * KIB + step))  # OWN
    """)
    report = job.tracer.report("report", *rules(job, "function: forward"))
    (finding,), (hidden,) = report["findings"], report["suppressions"][0]["findings"]
    assert (finding["cause"], hidden["cause"]) == ("heap", "heap")
    job.assert_site(hidden["holders"][0], "VENDOR")
    job.assert_site(finding["holders"][0], "OWN")
    assert sum(h["bytes"] for h in finding["holders"]) == pytest.approx(100 << 20, rel=0.2)
    both = job.tracer.report("report", *rules(job, "library: libvendor\nfile: job.py"))
    assert both["findings"] == []


def test_the_error_that_broke_the_job_is_never_hidden(job):
    source = job.write("limit_fds(64)\nkept = [open(os.devnull) for _ in range(100)]")
    job.run(sys.executable, source, status=1)
    report = job.tracer.report("report", *rules(job, "file: job.py"))
    assert [(kind, severity) for kind, _, severity in verdicts(report)] == [
        ("fd-exhaustion", "error")
    ]
    assert "an error is never suppressed" in prose(report["findings"][0])
    assert [(row["count"], row["kept"]) for row in report["suppressions"]] == [(0, 1)]


@pytest.mark.parametrize(("own", "stays"), [(40, True), (2, False)])
def test_a_finding_stays_if_its_other_holders_warrant_it(job, tmp_path, own, stays):
    job.python(f"""
        vendor = ctypes.CDLL({vendor_library(tmp_path)!r})
        limit_fds(128)
        kept = [open(os.devnull) for _ in range({own})]
        while vendor.warm_up() > 1:
            pass
    """)
    report = job.tracer.report("report", *rules(job, "library: libvendor"))
    assert [finding["kind"] for finding in report["findings"]] == ["fd-exhaustion"] * stays
    assert all("but not the 40 files from" in prose(finding) for finding in report["findings"])
