"""Opens reports in headless Chromium, with no network."""

import itertools
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=180_000)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if a page logs anything, throws, or asks for anything else."""
    contexts, troubles = [], []

    def open_file(path, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda ask: ask.url == path.as_uri() or troubles.append(ask.url))
        page.goto(path.as_uri())
        return page

    open_file.troubles = troubles
    yield open_file
    for context in contexts:
        context.close()
    assert troubles == []


@pytest.fixture
def view(tracer, visit, tmp_path):
    """The page of the newest run."""
    numbers = itertools.count()

    def open_report(*arguments, **options):
        path = tmp_path / f"report-{next(numbers)}.html"
        result = tracer.gputrace(*(arguments or ["report"]), "--format", "html", "--output", path)
        assert result.returncode == 0, result.stderr
        assert path.stat().st_size < 5_000_000
        return visit(path, **options)

    return open_report
