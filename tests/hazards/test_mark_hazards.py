"""Marks from signal handlers, ending threads, children, and either side of main."""

from marking import annotations


def test_marks_in_odd_places(any_jobs):
    signals = int(any_jobs.unchanged("marks_in_odd_places"))
    said = [word for word in annotations(any_jobs.tracer.records()) if word != "loop"]
    handlers, rest = said[1 : 1 + 3 * signals], said[:1] + said[1 + 3 * signals :]
    assert handlers == ["(handler", "signal", "handler)"] * signals
    # A vfork child's marks would pass for its parent's, and are left out.
    assert rest == [
        *("preinit", "cancelled", "cleanup", "key destructor"),
        *("(parent", "forked child", "parent)", "destructor"),
    ]
    assert sorted(any_jobs.held()[0]) == [0, 1, 2]
    assert any_jobs.gaps() == []
