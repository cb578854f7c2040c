"""The manual leads somewhere, and names what exists."""

import re

import pytest
from pages import PAGES, prose

from tracing import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
COMMANDS = prose(ROOT / "docs/commands.md")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    for target in (target for target in targets if "://" not in target):
        path, _, anchor = target.partition("#")
        yield target, (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_somewhere(page):
    broken = [
        target
        for target, path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


@each_page
def test_paths_exist(page):
    paths = re.findall(
        r"`((?:interpose|tools|trace_format|tests|scripts|examples|docs)/[\w./*-]*)", prose(page)
    )
    assert [path for path in paths if not list(ROOT.glob(path.rstrip("/")))] == []


def test_the_readme_lists_every_page():
    listed = {path for _, path, _ in links(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) - listed == set()


@pytest.fixture
def helps(tracer):
    names = re.findall(r"^  (\w+)  ", tracer.gputrace("--help").stdout, re.M)
    assert len(names) > 10
    return {name: tracer.gputrace(name, "--help").stdout for name in names}


def options_in(text):
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M))


def test_every_command_and_option_is_documented(helps):
    for name, text in helps.items():
        assert f"`gputrace {name}" in COMMANDS
        assert [option for option in options_in(text) if f"`{option}" not in COMMANDS] == []
        assert f"gputrace {name}" in text.partition("Examples:")[2]


def test_examples_use_only_options_that_exist(helps):
    text = "\n".join([*(page.read_text() for page in PAGES), *helps.values()])
    uses = re.findall(rf"\bgputrace ({'|'.join(helps)})((?: (?!-- )[^\s`|;&#)]+)*)", text)
    wrong = [
        (name, option)
        for name, words in uses
        for option in re.findall(r"(?<= )\[?(--[a-z][\w-]*)", words)
        if option not in options_in(helps[name])
    ]
    assert len(uses) > 100 and wrong == []


def test_every_setting_is_known_and_documented():
    def read(*folders):
        paths = [path for folder in folders for path in (ROOT / folder).rglob("*")]
        return "".join(path.read_text() for path in paths if path.suffix in (".h", ".cc"))

    used = set(re.findall(r'"GPUTRACE_([A-Z_]+)"', read("interpose", "tools", "trace_format")))
    known = set(re.findall(r'"([A-Z_]*[A-Z])"', (ROOT / "trace_format/settings.h").read_text()))
    assert used == known == set(re.findall(r"GPUTRACE_([A-Z_]+)", COMMANDS))
