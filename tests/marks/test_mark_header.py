"""include/gputrace.h, with nothing linked."""

import subprocess
import sys
from pathlib import Path

import pytest

from marking import annotations
from tracing import ROOT

STRICT = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror"
WAYS = {
    "c89": "cc -std=c89 -fPIE -pie",
    "fixed": "cc -std=c11 -O2 -fno-pie -no-pie -D_FORTIFY_SOURCE=2 -include unistd.h",
    "c++": "c++ -x c++ -std=c++11 -O2 -fno-plt -Wold-style-cast",
    "static": "cc -static",
}


@pytest.mark.parametrize("way", WAYS)
def test_traced_or_not(tracer, tmp_path, way):
    program = tmp_path / "annotates"
    source = Path(__file__).with_name("annotates.c")
    build = [*WAYS[way].split(), *STRICT.split(), "-I", ROOT / "include", source, "-o", program]
    subprocess.run(build, check=True)
    assert tracer.call([program], input="\n").stdout == "ready\nuntraced, errno kept\n"
    if way == "static":
        return
    assert tracer.trace(program, input="\nnull\n").stdout == "ready\n" + "traced, errno kept\n" * 2
    inner = "(inner,{},inner)" if way == "c++" else "{}"
    expected = [f"epoch 3,(eval,{inner.format(name)},eval)" for name in ("plain", "")]
    assert ",".join(annotations(tracer.records())) == ",".join(expected)


def test_any_language_can_call_the_function_by_name(tracer):
    job = """if True:
        import ctypes, os
        annotate = ctypes.CDLL(None).gputrace_annotate
        assert annotate(1, b"by name", 0) == 1 and annotate(99, b"no such action", 0) == 0
        print(os.confstr("CS_GNU_LIBC_VERSION"))
    """
    result = tracer.trace(sys.executable, "-c", job)
    assert result.stdout.startswith("glibc 2."), result.stderr
    assert annotations(tracer.records()) == ["by name"]
