"""Runs the command that a block of output is marked with, and compares the two.

As a program, it rewrites the blocks that are stale. docs/development.md describes the marks.
"""

import argparse
import difflib
import os
import re
import socket
import sys
import tempfile
from pathlib import Path

from pages import PAGES, blocks

from recordings import RecordedTracer
from tracing import EXAMPLES, ROOT, Tracer

SKIP = "..."
NUMBER = r"\d+(?:[.,]\d+)*"
UNIT = r"(?:[µm]?s|min|h|hours?|days?|bytes?|[KMGT]iB)\b"
# What differs from one run to the next. Lines of source, ranks and statuses do not.
VARIABLE = [
    (r"(?<=still growing), kept by `[^`]*`", ""),  # If a look came in time.
    (r"(?<=\s)[#.]+(?=\s)", ""),
    (r"/\S*tmp\w{8}\b", "TEMPORARY"),
    (r"(\.py:|\.txt:|\.c:|[Rr]anks? |status )(\d+)", r"\1_\2"),
    (rf"(?<![\w.]){NUMBER}(?: {UNIT})?", "N"),
]


def needs_torch(command):
    return "torch" in command


def is_recorded(command):
    return "# recorded" in command


def recording_of(block):
    """Its name. A page may have one for each script."""
    script = re.findall(r"(\w+)\.py", block.command)[-1]
    return f"docs/{block.page.stem}-{script}"


class Shell:
    """A user's shell in an empty folder, with a /dev/shm and a network of its own."""

    def __init__(self, build_dir, folder, python=sys.executable):
        self.folder = folder / "home"
        self.folder.mkdir()
        for name in ("examples", "tests"):
            (self.folder / name).symlink_to(ROOT / name)
        self.tracer = Tracer(build_dir / "bin/gputrace", None, self.folder / "gputrace.out")
        path = [build_dir / "bin", Path(python).parent, os.environ["PATH"]]
        self.environment = self.tracer.environment(
            PATH=":".join(map(str, path)), GPUSIM_BUILD=build_dir, PYTHONPATH=ROOT / "python"
        )
        del self.environment["GPUTRACE_DIR"]
        self.names = {str(self.folder): "/home/me", str(build_dir): "/opt/gputrace"}

    def run(self, script, prefix=(EXAMPLES / "isolated",)):
        return self.tracer.call([*prefix, "bash", "-c", script], self.environment, timeout=600)

    def replay(self, block, recording=False):
        """The output of a recorded block, of whose command only the last part runs."""
        job, _, last = block.command.rpartition("; ")
        parts = self.tracer.command, None, self.tracer.folder
        tracer = RecordedTracer(*parts, recording_of(block), recording)
        tracer.in_place_of(lambda: self.run(job), job.split())
        return self.output(last)

    def output(self, command):
        """Its stdout, with neutral names for this machine and its folders."""
        result = self.run(command)
        assert result.stdout, f"`{command}` printed nothing:\n{result.stderr}"
        text = result.stdout
        for name, neutral in self.names.items():
            text = text.replace(name, neutral)
        return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "n1", text)


def steady(text):
    """The words that every run has, however they are wrapped."""
    text = re.sub(r"__init__\.py:\d+", "__init__.py", text)  # Each Python has its own.
    text = f" {' '.join(text.split())} "
    for pattern, replacement in VARIABLE:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split())


def pieces(shown):
    return re.split(rf"^ *{re.escape(SKIP)}\n", shown, flags=re.M)


def matches(shown, output):
    rest = steady(output)
    for piece in pieces(shown):
        # Where a long line is cut depends on the figures before it.
        for part in re.split(r"\S*\s*\S*\w\S*\.\.\.$", piece, flags=re.M):
            if steady(part) not in rest:
                return False
            rest = rest[rest.index(steady(part)) + len(steady(part)) :]
    return True


def refreshed(shown, output):
    """For each piece, the output from what is most like its first line to what is like its last."""
    lines = output.splitlines(keepends=True)

    def likest(line, start):
        return max(
            range(min(start, len(lines) - 1), len(lines)),
            key=lambda at: difflib.SequenceMatcher(None, steady(line), steady(lines[at])).ratio(),
        )

    fresh, end = [], 0
    for piece in (piece.splitlines() for piece in pieces(shown)):
        start = likest(piece[0], end) if piece else end
        end = likest(piece[-1], start) + 1 if piece else end
        fresh.append("".join(lines[start:end]))
    return f"{SKIP}\n".join(fresh) if shown else output


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--torch-python", required=True)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    options = parser.parse_args()
    outputs = {}
    for page in options.pages:
        for block in reversed([block for block in blocks(page.resolve()) if block.command]):
            if block.command not in outputs:
                python = options.torch_python if needs_torch(block.command) else sys.executable
                with tempfile.TemporaryDirectory() as folder:
                    shell = Shell(options.build_dir.resolve(), Path(folder), python)
                    outputs[block.command] = (
                        shell.replay(block)
                        if is_recorded(block.command)
                        else shell.output(block.command)
                    )
            if not block.text or not matches(block.text, outputs[block.command]):
                text, (start, end) = page.read_text(), block.span
                fresh = refreshed(block.text, outputs[block.command])
                page.write_text(text[:start] + fresh + text[end:])
                print(f"rewrote {block}")


if __name__ == "__main__":
    main()
