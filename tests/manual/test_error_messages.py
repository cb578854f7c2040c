"""The messages that docs/errors.md starts from are really in the software that it names."""

import re
import subprocess
from pathlib import Path

import pytest

from tracing import ROOT

INDEX = (ROOT / "docs/errors.md").read_text().partition("\n## ")[0]
ROWS = re.findall(r"^\| (.*?) \| (PyTorch|NCCL|Python|libc)\b", INDEX, re.M)
FILES = """
import multiprocessing, sys, sysconfig
print(sysconfig.get_path("purelib"), multiprocessing.__path__[0], sys.executable, sep="\\n")
print(*{line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}, sep="\\n")
"""


def files_of(source, python):
    lines = subprocess.check_output([python, "-c", FILES], text=True).splitlines()
    packages, multiprocessing, *loaded = map(Path, lines)
    torch = packages / "torch"
    return {
        "PyTorch": [*torch.glob("lib/lib[ct]*.so"), torch / "utils/data/dataloader.py"],
        "NCCL": list(packages.glob("nvidia/nccl/lib/libnccl.so*")),
        "Python": [*loaded, *multiprocessing.glob("*.py")],
        "libc": [path for path in loaded if path.name.startswith("libc.")],
    }[source]


@pytest.mark.full
@pytest.mark.parametrize("source", ["PyTorch", "NCCL", "Python", "libc"])
def test_messages_are_real(source, torch_python):
    cells = " ".join(cell for cell, name in ROWS if name == source)
    messages = [re.sub(r"\b0\b", "%d", text) for text in re.findall(r"`(.*?)`", cells)]
    assert messages
    for path in files_of(source, torch_python):
        content = path.read_bytes()
        messages = [message for message in messages if message.encode() not in content]
    assert messages == []
