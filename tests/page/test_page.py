"""`--format html`, as its reader sees it."""

import os
import re
import sys
from pathlib import Path

import pytest

from marking import MODULE, run_job
from tracing import EXAMPLES, Tracer

JOBS = Path(__file__).parent / "jobs"
CULPRIT = 'logger.addHandler(logging.FileHandler(os.path.join(folder, "metrics.log")))'
FDS = "[data-resource=fd]"


@pytest.fixture(scope="module")
def leak(build_dir, tmp_path_factory):
    """The folder of runs of examples/fd_leak.py, with the page that `run` wrote beside it."""
    runs = tmp_path_factory.mktemp("leak") / "runs"
    tracer = Tracer(build_dir / "bin/gputrace", build_dir / "lib/libgputrace.so", runs)
    job = [sys.executable, EXAMPLES / "fd_leak.py"]
    assert tracer.gputrace("run", "--output", "leak.html", "--", *job).returncode == 1
    return runs


@pytest.fixture
def leak_page(leak, visit):
    return lambda **options: visit(leak.parent / "leak.html", **options)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def style(page, selector, name):
    read = "(element, name) => getComputedStyle(element)[name]"
    return page.locator(selector).first.evaluate(read, name)


def total_at_cursor(page):
    return int(page.locator(f"{FDS} .moment strong").text_content())


def test_findings_come_first_and_are_those_of_the_json(leak, leak_page, tracer):
    page = leak_page()
    (finding,) = tracer.report("report", leak)["findings"]
    assert texts(page, "section > h2")[:2] == ["Findings", "Over time"]
    assert texts(page, ".finding > h3") == [finding["summary"]]
    assert texts(page, ".fix p") == [line.replace("`", "") for line in finding["advice"]]
    assert page.title() == "gputrace: " + finding["summary"]


def test_the_tree_of_keepers_leads_to_the_line(leak_page):
    branch = leak_page().locator("#keepers li", has_text="loggerDict").first
    assert "Loggers" in branch.locator("summary").text_content()
    assert "fd_leak.py:12" in branch.locator("ul .where").all_text_contents()


def test_the_leak_climbs_to_its_limit_where_the_failure_is_marked(leak_page):
    page = leak_page()
    assert texts(page, f"{FDS} .limit") == ["the fd limit: 256"]
    assert texts(page, f"{FDS} .refusal") == ["open: EMFILE"]
    assert total_at_cursor(page) == 256
    assert "fd_leak.py:12" in texts(page, f"{FDS} .legend button")[0]
    area, limit, failure = (
        page.locator(f"{FDS} {part}").bounding_box()
        for part in ("polygon.ink-blamed", ".limit", ".refusal")
    )
    assert area["y"] == pytest.approx(limit["y"], abs=2)
    page.locator(f"{FDS} .plot").scroll_into_view_if_needed()
    plot = page.locator(f"{FDS} .plot").bounding_box()
    levels = []
    for share in (0.01, 0.25, 0.5, 0.75, 0.99):
        page.mouse.move(plot["x"] + (failure["x"] - plot["x"]) * share, plot["y"] + 50)
        levels.append(total_at_cursor(page))
    assert levels == sorted(levels)
    assert levels[0] < 20 and levels[-1] > 200


@pytest.mark.parametrize(
    "holder", [".quoted", f"{FDS} .legend button", ".flame .row:last-child .holder"]
)
def test_a_click_on_a_holder_shows_its_stack_and_source(leak_page, holder):
    page = leak_page()
    page.locator(holder).first.click()
    assert texts(page, "dialog .listing code") == [CULPRIT]
    assert texts(page, "dialog .own .function") == ["log_loss", "main", "<module>"]
    assert texts(page, "dialog .own .source")[1] == "log_loss(folder, step, 1 / (step + 1))"


def test_the_keyboard_reaches_everything(leak_page):
    page = leak_page()
    press = page.keyboard.press

    def tab_to(selector):
        for _ in range(100):
            press("Tab")
            if page.evaluate("(wanted) => document.activeElement.matches(wanted)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to(f"{FDS} .plot")
    press("Home")
    assert total_at_cursor(page) < 20

    tab_to(".flame .root")
    for _ in range(3):
        press("ArrowDown")
    assert CULPRIT in page.locator(".status").text_content()
    press("Enter")
    assert len(texts(page, ".flame .above")) == 3
    for _ in range(2):
        press("ArrowDown")
    press("Enter")
    assert texts(page, "dialog .listing code") == [CULPRIT]
    press("Escape")
    page.locator("dialog").wait_for(state="detached")
    assert page.evaluate("document.activeElement.matches('.flame .holder')")
    press("Escape")
    assert texts(page, ".flame .above") == []


CONTRAST = """(selector) => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((part) => part / 255).map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const ground = (at) => getComputedStyle(at).backgroundColor.startsWith("rgba")
    ? ground(at.parentElement) : getComputedStyle(at).backgroundColor;
  return Math.min(...[...document.querySelectorAll(selector)]
    .filter((at) => [...at.childNodes].some((node) => node.nodeType === Node.TEXT_NODE))
    .map((at) => light(getComputedStyle(at).color) / light(ground(at)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def test_light_and_dark_are_both_legible_and_paper_is_light(leak_page):
    page = leak_page(color_scheme="dark")
    dark = style(page, "h1", "color")
    assert page.evaluate(CONTRAST, "main *, .top *") >= 4.5
    page.emulate_media(media="print")
    printed = style(page, "h1", "color")
    assert not page.locator("nav").is_visible()
    page.emulate_media(media="screen")
    page.click("#theme")
    assert style(page, "h1", "color") == printed != dark
    assert page.evaluate(CONTRAST, "main *, .top *") >= 4.5


def test_a_phone_needs_no_sideways_scrolling(leak_page):
    page = leak_page(viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".finding .plot").bounding_box()["width"] > 220


def test_without_scripts_it_is_the_text_report(leak, leak_page, tracer):
    page = leak_page(java_script_enabled=False)
    assert page.locator("#text").inner_text() == tracer.gputrace("report", leak).stdout


def test_the_policy_stops_any_other_script(leak, visit, tmp_path):
    path = tmp_path / "tampered.html"
    path.write_text((leak.parent / "leak.html").read_text() + "<script>window.ran = 1</script>")
    assert visit(path).evaluate("window.ran") is None
    assert "Content Security Policy" in visit.troubles.pop()


def test_a_folded_run_and_its_pack_have_the_same_chart(leak, leak_page, view, tracer, tmp_path):
    def chart(page):
        return page.locator(f"{FDS} .chart").inner_html()

    assert tracer.call(["cp", "-r", leak, "folded"]).returncode == 0
    assert tracer.gputrace("fold", "--ended", "folded").returncode == 0
    assert tracer.gputrace("pack", "folded", "-o", "one.gtpack").returncode == 0
    for trace in ("folded", "one.gtpack"):
        page = view("report", trace)
        assert "Folded up to" in page.locator("main").text_content()
        assert chart(page) == chart(leak_page())


@pytest.mark.parametrize(
    ("subject", "findings", "resources"),
    [
        ("fds", 1, {"fd"}),
        ("shm", 0, set()),
        ("nccl", 0, set()),
        ("oom", 0, {"heap", "mapping", "host-memory", "process-memory"}),
        ("leaks", 1, {"fd", "heap", "mapping", "host-memory", "process-memory"}),
    ],
)
def test_a_subject_has_its_own_findings_and_charts(leak, view, subject, findings, resources):
    page = view(subject, "--all", leak)
    assert page.locator("article.finding").count() == findings
    cards = page.locator("[data-resource]").all()
    assert {card.get_attribute("data-resource") for card in cards} == resources


def test_charts_with_nothing_to_tell_fold_away(leak, view):
    page = view("report", leak)
    assert page.locator(FDS).is_visible()
    assert not page.locator("[data-resource=heap]").is_visible()
    page.locator("details.others > summary").click()
    assert page.locator("[data-resource=heap]").is_visible()


def test_a_healthy_job_is_all_clear_and_has_its_process_tree(tracer, view):
    tracer.trace("sh", "-c", "sh -c 'sleep 0.1; exit 3'; true")
    page = view()
    assert texts(page, ".finding > h3") == ["No findings: nothing ran out, and nothing is leaking."]
    rows = page.locator("li.process")
    depths = {
        row.locator(".source").text_content(): int(row.get_attribute("aria-level"))
        for row in rows.all()
    }
    assert depths["sleep 0.1"] > depths["sh -c sleep 0.1; exit 3"] > 1
    assert texts(page, ".ending.failed") == ["exited with status 3"]


def test_a_job_that_was_killed_is_not_all_clear(tracer, view):
    tracer.trace("sh", "-c", "kill -TERM $$")
    page = view()
    (lead,) = texts(page, ".finding > h3")
    assert lead.startswith("The job failed: sh") and "SIGTERM" in lead and lead in page.title()
    assert page.locator(".clear").count() == 0


def test_marks_and_scopes_lie_beneath_a_chart(tracer, view):
    tracer.trace(sys.executable, EXAMPLES / "marked_epochs.py", env=MODULE)
    page = view()
    assert sorted(texts(page, f"{FDS} .phase-row > span")) == ["eval", "train"]
    assert texts(page, f"{FDS} .mark.named")[0] == "epoch 0"
    assert "after epoch 41, in eval" in texts(page, f"{FDS} .moment")[0]
    # The imports each held one fd for a moment, which is too little for the legend.
    assert texts(page, f"{FDS} .legend .where") == ["marked_epochs.py:16"]


def test_a_nested_function_keeps_its_name(tracer, view):
    body = """
        def main():
            def step():
                resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
                while True: os.dup(0)
            step()
        main()
    """
    run_job(tracer, body)
    page = view()
    page.locator(".quoted").first.click()
    assert texts(page, "dialog .own .function")[0] == "main.<locals>.step"


def test_hostile_names_stay_text(tracer, view, tmp_path):
    markup = "</script></pre></title><img src=x onerror=alert(1)><!--&amp;'\""
    name = os.fsdecode(markup.encode() + "\u202e\x1b".encode() + b"\xff")
    source = tmp_path / name.replace("/", "_")
    source.write_text("def leak():\n    </script><script>alert(2)</script>\n")
    (tmp_path / name).mkdir(parents=True)  # Only as a path does it stay on the command line.
    tracer.trace(sys.executable, JOBS / "hostile_names.py", name, tmp_path)
    page = view()
    page.locator(".quoted").first.click()
    assert markup + r"\xe2\x80\xae\x1b\xff" in page.locator("h1").text_content()
    assert texts(page, "dialog .listing code") == ["</script><script>alert(2)</script>"]
    assert texts(page, "dialog .own .function")[0].startswith(markup)
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 2
    assert not re.search("[\u202e\x1b]", page.content())


def test_a_huge_run_is_thinned_and_says_so(tracer, view):
    tracer.trace(sys.executable, JOBS / "many_stacks.py")
    page = view()
    assert "small stacks of a flame graph" in page.locator("#left-out").text_content()
    assert texts(page, ".finding .quoted .source")[0] == "os.dup(0)"
    assert page.locator(f"{FDS} option").count() == 32
    page.get_by_label("Resource").select_option(index=1)
    assert int(texts(page, ".flame .root")[0].removeprefix("All: ")) > 800
    assert "smaller stacks, left out" in texts(page, ".flame .box")


def test_the_name_of_the_output_chooses_the_format(leak, tracer, tmp_path):
    def written(name, *options):
        assert tracer.gputrace("report", leak, "--output", name, *options).returncode == 0
        return (tmp_path / name).read_text()

    assert written("a.HTML").startswith("<!doctype html>")
    assert written("a.json").startswith("{")
    assert written("a.log").startswith("ERROR")
    assert written("b.html", "--format", "text").startswith("ERROR")


@pytest.mark.parametrize("command", ["calls", "diff", "dump"])
@pytest.mark.parametrize("options", [["--format", "html"], ["--output", "a.html"]])
def test_a_command_with_no_page_says_so(leak, tracer, tmp_path, command, options):
    result = tracer.gputrace(command, *options, *[leak] * (2 if command == "diff" else 1))
    assert result.returncode == 2
    assert "html" in result.stderr and "json" in result.stderr
    assert not (tmp_path / "a.html").exists()


def test_run_wants_a_file_for_the_page_before_the_job_starts(tracer, tmp_path):
    result = tracer.gputrace("run", "--format", "html", "--", "touch", "ran")
    assert result.returncode == 2
    assert "--output" in result.stderr
    assert not (tmp_path / "ran").exists()
