"""Every report in the docs is what its command prints."""

import re
import sys

import pytest
from pages import PAGES, blocks
from shown_output import Shell, is_recorded, matches, needs_torch, refreshed

BLOCKS = [block for page in PAGES for block in blocks(page)]
COMMANDS = {}
for block in BLOCKS:
    if block.command:
        COMMANDS.setdefault(block.command, []).append(block)

LIKE_OUTPUT = re.compile(
    r"^ *(?:(?:ERROR|WARNING|NOTE|FAILED|ok)  |(?:gputrace|Fix|Gap|Trace|Suppressed): "
    r"|No (?:findings|leaks|trace)|Folded |Communicator \d|Only in the |It (?:grew|happened) )",
    re.M,
)


def cases(torch):
    chosen = [
        pytest.param(command, id=str(first), marks=[pytest.mark.recorded] * is_recorded(command))
        for command, (first, *_) in COMMANDS.items()
        if needs_torch(command) == torch
    ]
    return pytest.mark.parametrize("command", chosen)


def check(command, shell, config):
    if is_recorded(command) and not config.getoption("--full"):
        output = shell.replay(COMMANDS[command][0], config.getoption("--record"))
    else:
        output = shell.output(command)
    for block in COMMANDS[command]:
        assert block.text and matches(block.text, output), (
            f"{block} is stale; scripts/refresh-docs rewrites it from:\n{output}"
        )


@cases(torch=False)
@pytest.mark.usefixtures("isolated")
def test_output(command, build_dir, tmp_path, pytestconfig):
    check(command, Shell(build_dir, tmp_path, sys.executable), pytestconfig)


@cases(torch=True)
@pytest.mark.usefixtures("isolated")
def test_output_with_pytorch(command, build_dir, tmp_path, torch_python, pytestconfig):
    check(command, Shell(build_dir, tmp_path, torch_python), pytestconfig)


def test_no_output_is_shown_without_its_command():
    unmarked = [
        str(block)
        for block in BLOCKS
        if not block.command and (block.language == "text" or LIKE_OUTPUT.search(block.text))
    ]
    assert unmarked == []


SHOWN = "ERROR  Rank 0 lost 1,024 fds in 847 ms\n...\n    a.py:12   keep(everything, forev...\n"
OUTPUT = "ERROR  Rank 0 lost 99 fds in\n  1.2 s\n  From:\n    a.py:12   keep(everything, fo...\n"


def test_figures_and_wrapping_may_differ():
    assert matches(SHOWN, OUTPUT)
    assert matches(SHOWN, OUTPUT.replace("1.2 s", "1.2\n  s").replace("Rank 0", "Rank\n  0"))


@pytest.mark.parametrize("change", [("lost", "kept"), ("Rank 0", "Rank 1"), (":12", ":13")])
def test_words_ranks_and_lines_may_not(change):
    output = OUTPUT.replace("\n  1.2", " 1.2").replace(*change)
    assert not matches(SHOWN, output)
    assert refreshed(SHOWN, output) == output.replace("  From:", "...")
