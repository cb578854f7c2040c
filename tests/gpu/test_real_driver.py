"""The hooks' table agrees with NVIDIA's own driver, which answers look-ups without a GPU.

A wrapper is called with the signature of the symbol that its row names. So a look-up may yield it
only where the driver would have given that symbol, or its twin for per-thread streams.
"""

import json
import re
import subprocess
import sys

import pytest

VERSIONS = [major * 1000 + minor * 10 for major in range(2, 14) for minor in range(10)]
NEWEST = 13020  # The driver's own. It refuses later ones.

# Prints where each look-up leads, as a file and an offset in it, and the same for each symbol.
LOOK_UP = """
import ctypes, json, sys
from ctypes import byref, c_char_p, c_uint64, c_void_p
driver, (asked, symbols) = ctypes.CDLL(sys.argv[1]), json.load(sys.stdin)
class Found(ctypes.Structure):
    _fields_ = [("file", c_char_p), ("base", c_uint64), ("rest", c_void_p * 2)]
def place(function):
    found = Found()
    if not function or not ctypes.CDLL(None).dladdr(function, byref(found)): return None
    return found.file.decode().rpartition("/")[2], function.value - found.base
def look_up(name, version, flags):
    function = c_void_p()
    driver.cuGetProcAddress_v2(name.encode(), byref(function), version, c_uint64(flags), None)
    return place(function)
exported = {name: place(ctypes.cast(getattr(driver, name), c_void_p)) for name in symbols}
json.dump([[look_up(*each) for each in asked], exported], sys.stdout)
"""


def wrappers_of(library):
    """The symbol that each wrapper of a driver's function stands for, by its offset."""
    listing = subprocess.check_output(["nm", "--demangle", library], text=True)
    pattern = r"^(\w+) t cudaError_enum \S*Wrappers<[^,]*::(\w+)_wrapped,.*::Slot<\d+ul>"
    return {int(offset, 16): symbol for offset, symbol in re.findall(pattern, listing, re.M)}


def legacy(symbol):
    return symbol.removesuffix("_ptsz").removesuffix("_ptds")


@pytest.mark.full
def test_each_look_up_gets_the_wrapper_of_the_drivers_own_function(tracer, request):
    wrappers = wrappers_of(tracer.library)
    symbols = sorted(set(wrappers.values()))
    names = sorted({re.sub(r"_v\d+$", "", legacy(symbol)) for symbol in symbols})
    assert len(names) > 60
    asked = [(n, v, flags) for n in names for v in VERSIONS if v <= NEWEST for flags in (1, 2)]

    def answers(preload):
        job = [sys.executable, "-c", LOOK_UP, request.config.getoption("--real-driver")]
        result = tracer.call(job, tracer.environment(preload), input=json.dumps([asked, symbols]))
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    (plain, exported), (traced, _) = answers(False), answers(True)
    wrong, wrapped = [], set()
    for question, real, given in zip(asked, plain, traced, strict=True):
        hooked = {legacy(symbol) for symbol in symbols if exported[symbol] == real}
        if given is not None and given[0] == tracer.library.name:
            wrapped.add(question[0])
            right = legacy(wrappers[given[1]]) in hooked
        else:
            # Only variants from before the oldest row may pass by.
            right = given == real and (real is None or not (hooked or question[0] in wrapped))
        if not right:
            wrong.append((question, hooked))
    assert wrong == []
    assert wrapped == set(names)
