"""The pytest plugin's options. Every pytest beside the wheel loads this file, so it is small."""

from __future__ import annotations

import pytest

MARKER = "gputrace_leaks"


def pytest_addoption(parser: pytest.Parser) -> None:
    what = "fail each test that leaves tensors, fds or threads behind"
    parser.getgroup("gputrace").addoption("--gputrace-leaks", action="store_true", help=what)
    parser.addini("gputrace_leaks", what, type="bool", default=False)
    parser.addini(
        "gputrace_leaks_ignore",
        "patterns of keepers, thread names and file names that may stay",
        type="linelist",
    )
    parser.addini(
        "gputrace_leaks_packages", "installed packages that count as your own code", type="args"
    )
    parser.addini(
        "gputrace_leaks_wait", "the seconds that a test's threads get to end", default="1"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(tensors=True, fds=True, threads=True, ignore=()): fail this test if it leaves "
        f"those behind. {MARKER}(False) exempts it",
    )
    if _for_all(config):
        _start(config)


def pytest_collection_finish(session: pytest.Session) -> None:
    if not _for_all(session.config) and any(i.get_closest_marker(MARKER) for i in session.items):
        _start(session.config)


def _for_all(config: pytest.Config) -> bool:
    return bool(config.getoption("gputrace_leaks") or config.getini("gputrace_leaks"))


def _start(config: pytest.Config) -> None:
    from gputrace._leaks.hooks import LeakHooks

    if not config.pluginmanager.has_plugin(MARKER):
        config.pluginmanager.register(LeakHooks(config, MARKER, _for_all(config)), MARKER)
