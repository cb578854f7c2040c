"""A stack that is recognised, and not unwound again, is never taken for a look-alike."""

import mmap
from collections import defaultdict

ROUTES = """
import mmap, random, time
def call(route): mmap.mmap(-1, mmap.PAGESIZE * (100 + route)).close()
def first(inner, route): inner(route)
def second(inner, route): inner(route)
def two_lines(inner, route):
    if route % 2: inner(route)
    else: inner(route)
def generator(inner, route): yield inner(route)
def through_generator(inner, route): list(generator(inner, route))
def a(route): b(route)
def b(route): c(route)
def c(route): call(route)
outer = [first, second, two_lines, two_lines, through_generator]
for _ in range(80):
    for _ in range(50):
        route = random.randrange(len(outer))
        outer[route](a, route)
    time.sleep(0.004)
"""

# Each function is freed before the next is made, which then gets its addresses.
REGENERATED = """
import mmap, time
def call(route): mmap.mmap(-1, mmap.PAGESIZE * (100 + route)).close()
for route in range(100):
    names = {"call": call}
    exec(compile("def made(route): call(route)", f"<generated {route:03}>", "exec"), names)
    for _ in range(5): names["made"](route)
    names.clear()
    time.sleep(0.004)
"""


def assert_one_stack_for_each_route(tracer, sizes):
    stacks = defaultdict(set)
    for record in tracer.records():
        if (
            record["type"] == "acquire"
            and record["resource"] == "mapping"
            and record["size"] in sizes
        ):
            stacks[record["stack"]].add(record["size"])
    assert set().union(*stacks.values()) == set(sizes)
    assert [routes for routes in stacks.values() if len(routes) > 1] == []
    # Threads can race to define one, and CPython changes how it calls as it warms up.
    assert len(stacks) <= 4 * len(sizes)


def pages(first, count):
    return range(mmap.PAGESIZE * first, mmap.PAGESIZE * (first + count), mmap.PAGESIZE)


def test_native_routes_of_one_depth(jobs, tracer):
    jobs.succeeds("look_alike_stacks")
    assert_one_stack_for_each_route(tracer, pages(1, 27))


def test_python_routes_that_differ_only_in_an_outer_frame(jobs, tracer, any_python):
    jobs.succeeds(any_python, "-S", "-c", ROUTES)
    assert_one_stack_for_each_route(tracer, pages(100, 5))


def test_functions_that_take_over_each_others_addresses(jobs, tracer, any_python):
    jobs.succeeds(any_python, "-S", "-c", REGENERATED)
    assert_one_stack_for_each_route(tracer, pages(100, 100))
