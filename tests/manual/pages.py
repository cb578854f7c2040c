"""The project's Markdown files, and the blocks of code and output in them."""

import re
from dataclasses import dataclass
from pathlib import Path

from tracing import ROOT

PAGES = sorted(
    [
        ROOT / "README.md",
        *(
            path
            for folder in ("docs", "examples", "tests")
            for path in (ROOT / folder).rglob("*.md")
        ),
    ]
)
BLOCK = re.compile(
    r"^(?:<!-- output: (?P<command>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$"
    r"|(?<=\n\n)(?P<indented>(?: {4}[^\n]*\n)+)",
    re.M | re.S,
)


@dataclass
class Block:
    page: Path
    line: int
    span: tuple  # Of the text, in the page.
    text: str
    language: str
    command: str  # Whose output it is marked as, or None.

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


def blocks(page):
    text = page.read_text()
    for match in BLOCK.finditer(text):
        group = "indented" if match["indented"] else "text"
        line = text.count("\n", 0, match.start()) + 1
        yield Block(
            page, line, match.span(group), match[group], match["language"], match["command"]
        )


def prose(page):
    return BLOCK.sub("", page.read_text())
