"""The library needs only an old glibc, and exports only hooks."""

import re
import subprocess

from tracing import ROOT

OLDEST_GLIBC = (2, 17)
GLIBC_PARTS = ["libc.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1"]
VENDOR_FUNCTION = re.compile(r"cu[A-Z]|cuda[A-Z]|cudnn[A-Z]|cublas[A-Z]|nccl[A-Z]|_ZN3c10")


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def symbols(path, which):
    """Dynamic symbols as `name` or `name@version`, without the entries for versions themselves."""
    rows = [line.split() for line in output("nm", "-D", which, path).splitlines()]
    return [row[-1] for row in rows if row[-2] != "A"]


def names(path, which):
    return {symbol.split("@")[0] for symbol in symbols(path, which)}


def test_needs_only_libc_and_the_loader(tracer):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", output("readelf", "-d", tracer.library))
    assert set(needed) - {"ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"} == {"libc.so.6"}


def test_needs_no_version_newer_than_centos_7(tracer):
    needs = output("readelf", "-V", tracer.library).split("Version needs section")[1]
    versions = re.findall(r"Name: (\S+)", needs)
    assert versions
    for version in versions:
        assert re.fullmatch(r"GLIBC_[\d.]+", version)
        assert tuple(map(int, version.removeprefix("GLIBC_").split("."))) <= OLDEST_GLIBC


def test_imports_nothing_that_allocates_or_takes_the_loaders_lock(tracer):
    imported = names(tracer.library, "--undefined-only")
    forbidden = {"free", "setenv", "strerror", "dlopen", "dl_iterate_phdr", "__tls_get_addr"}
    assert "environ" in imported
    assert imported & forbidden == set()


def test_imports_no_string_function_for_a_sanitizer_to_intercept(tracer):
    """interpose/loader/strings.cc has the library's own."""
    imported = names(tracer.library, "--undefined-only")
    assert [name for name in imported if name.startswith(("mem", "str", "bcmp"))] == []


def test_every_system_call_is_listed_for_judging_seccomp_filters():
    listed = set(re.findall(r"SYS_\w+", (ROOT / "interpose/system/own_calls.h").read_text()))
    made = set()
    # A hook also names the calls that it makes for the program.
    for top, call in [
        ("interpose", r"(?:\bSys\(\s*|[$#])(SYS_\w+)"),
        ("trace_format", r"\bSYS_\w+"),
    ]:
        for path in (ROOT / top).rglob("*.*"):
            made.update(re.findall(call, path.read_text()))
    assert made == listed


def test_no_variable_is_initialised_after_hooks_may_have_run(tracer):
    listing = output("nm", tracer.library)
    assert "FindRole" in listing
    assert re.findall(r"_GLOBAL__sub_I_\S+", listing) == []


def test_exports_only_hooks(tracer):
    glibc = set()
    for part in GLIBC_PARTS:
        glibc |= names(output("cc", f"-print-file-name={part}").strip(), "--defined-only")
    # The oldest glibc's start files export these from every library.
    exported = names(tracer.library, "--defined-only") - {"_init", "_fini"}
    assert {"open", "mmap", "vfork", "cudnnCreate"} <= exported
    assert [name for name in exported - glibc if not VENDOR_FUNCTION.match(name)] == [
        "gputrace_annotate"
    ]
