"""Records that do not read the clock keep their order, and are at most a tick early."""

from itertools import pairwise

PASSED, OWN, AFTER_SLEEP = 1001, 1002, 1003
LONGEST_TICK = 0.01


def test_blocks_that_change_threads(jobs, tracer):
    jobs.succeeds("hands_over", GPUTRACE_HEAP="all")
    records = [
        record
        for record in tracer.records()
        if record.get("resource") == "heap" and "key" in record
    ]
    held = {}
    for record in records:
        assert (record["key"] in held) == (record["type"] == "release"), record
        if held.pop(record["key"], None) is None:
            held[record["key"]] = record["size"]
    assert not {PASSED, OWN} & set(held.values())
    assert sum(record["size"] == PASSED for record in records) == 4 * 4000

    woken = [record["time"] for record in records if record["size"] == AFTER_SLEEP]
    assert [later - earlier > 0.05 - LONGEST_TICK for earlier, later in pairwise(woken)] == [
        True
    ] * 2
