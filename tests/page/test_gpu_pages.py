"""The pages of jobs on real PyTorch and the simulated GPU."""

import pytest

from tracing import EXAMPLES, ROOT

BLAMED_ROWS = ".finding .breakdown .entry:has(.ink-blamed) .words > :first-child"


def test_a_full_card(tracer, build_dir, torch_python, view, tmp_path):
    simulator = [ROOT / "tests/simulator/run", "--build", build_dir, "--state", tmp_path / "node"]
    result = tracer.trace(torch_python, EXAMPLES / "gpu/total_loss.py", prefix=simulator)
    assert result.returncode == 1, result.stderr
    page = view()
    card = tracer.report()["findings"][0]["card"]
    parts = page.locator(".finding .parts span").all()
    widths = [float(part.evaluate("(part) => part.style.width")[:-1]) for part in parts]
    sizes = [row["bytes"] for row in card["rows"] if row["part"] != "live"]
    shares = [100 * size / card["capacity"] for size in [*card["roles"].values(), *sizes] if size]
    assert widths == pytest.approx(shares, abs=0.01)
    assert page.locator(BLAMED_ROWS).all_text_contents() == ["from earlier steps"]
    roles = page.locator("[data-resource=tensor]").text_content()
    assert "Tensors by role" in roles and "from earlier steps" in roles

    # Tensors, the idle cache around them and the context fill the card, and nothing counts twice.
    chart = page.locator("[data-resource=gpu-memory]")
    top = min(area.bounding_box()["y"] for area in chart.locator("polygon").all())
    outside = chart.locator(".outside").bounding_box()
    assert top == pytest.approx(outside["y"] + outside["height"], abs=3)
    page.locator(".flame .holder").first.click()
    # The line makes tensors of several sizes, each by its own stack.
    assert page.locator("dialog h3").text_content().startswith("The largest of their stacks")
    assert "Sizes" not in page.locator("dialog dt").all_text_contents()
    assert page.locator("dialog .listing code").text_content() == "total += loss_fn(model(x), y)"


def test_live_tensors_are_not_blamed_for_an_idle_cache(view):
    page = view("report", ROOT / "tests/released/version_1/gpu-oom.idle-cache.gtpack")
    assert "PyTorch, live tensors" in page.locator(".finding .breakdown").text_content()
    assert page.locator(BLAMED_ROWS).all_text_contents() == []


def test_ranks_side_by_side(view):
    (pack,) = (ROOT / "tests/recorded/docs").glob("nccl-rank_zero_only.*")
    page = view("nccl", pack, viewport={"width": 360, "height": 700})
    lineup = page.locator(".lineup").bounding_box()
    assert lineup["x"] + lineup["width"] <= 360
    assert page.locator(".lineup .name").all_text_contents() == ["Rank 1", "Rank 0blamed"]
    usual, odd = page.locator(".lineup .parted .what").all_text_contents()
    assert odd.startswith("≠ ") and usual.split()[0] != odd.split()[1]
    page.locator(".lineup .parted .differs button").click()
    (marked,) = [
        line.split("  #")[0].strip()
        for line in (EXAMPLES / "nccl/rank_zero_only.py").read_text().splitlines()
        if "CULPRIT" in line
    ]
    assert page.locator("dialog .listing code").text_content() == marked
