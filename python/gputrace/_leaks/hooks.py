"""Takes a census before each test, and fails the test's teardown if it has leaked.

    wider fixtures | census | the test's own fixtures, the test, their teardown | judge | wider ones

The hooks are wrappers of the older style, which pytest has had in every version.
"""

from __future__ import annotations

import math
import sys
from typing import Any, Generator, Mapping

import pytest

from gputrace._command import Error
from gputrace._leaks import wording
from gputrace._leaks.census import Census, Kinds
from gputrace._leaks.judge import Case, Judge
from gputrace._leaks.origins import FdTrace, ThreadStarts
from gputrace._leaks.own_code import OwnCode
from gputrace._leaks.reach import Variables

_Wrapper = Generator[None, Any, None]


class _WiderFixture:
    """All that it has: its value, its locals, and the variables that it has set.

    The last are how `setUpClass` and `setup_module` hand things over.
    """

    def __init__(self, definition: Any, request: Any) -> None:
        self._definition = definition
        owners = (getattr(request, name, None) for name in ("module", "cls"))
        namespaces = [vars(owner) for owner in owners if owner is not None]
        namespaces.append(getattr(definition.func, "__globals__", {}))
        self._before = [(names, {k: id(v) for k, v in names.items()}) for names in namespaces]
        self._assigned: list[tuple[Mapping[str, object], str]] = []

    def note_set_up(self) -> None:
        for names, before in self._before:
            self._assigned += [(names, k) for k, v in list(names.items()) if before.get(k) != id(v)]
        self._before = []

    @property
    def is_active(self) -> bool:
        return self._definition.cached_result is not None

    def variables(self) -> Variables:
        return [
            (self._definition.argname, self._definition.cached_result[0]),
            ("", getattr(self._definition, "_finalizers", None)),
            *((name, names.get(name)) for names, name in self._assigned),
        ]


class _Watch:
    """One test, from its first fixture of function scope to the teardown of that."""

    def __init__(self, item: pytest.Item, kinds: Kinds, ignore: list[str]) -> None:
        self.item = item
        self.kinds = kinds
        self.ignore = ignore
        self.case: Case | None = None
        self.passed = False
        self.failed = False
        self.complaint: str | None = None


class LeakHooks:
    def __init__(self, config: pytest.Config, marker: str, for_all: bool) -> None:
        self._marker = marker
        self._for_all = for_all
        self._ignore: list[str] = config.getini("gputrace_leaks_ignore")
        self._packages: list[str] = config.getini("gputrace_leaks_packages")
        self._seconds_for_threads = _seconds(config.getini("gputrace_leaks_wait"))
        self._own_code: dict[str, OwnCode] = {}
        self._trace = FdTrace()
        self._fixtures: dict[int, _WiderFixture] = {}
        self._watch: _Watch | None = None

    def _watch_for(self, item: pytest.Item) -> _Watch | None:
        marker = item.get_closest_marker(self._marker)
        if marker is None:
            return _Watch(item, Kinds(), self._ignore) if self._for_all else None
        options = dict(marker.kwargs)
        ignore = options.pop("ignore", ())
        ignore = [ignore] if isinstance(ignore, str) else ignore
        if (
            len(marker.args) > 1
            or not all(isinstance(flag, bool) for flag in (*marker.args, *options.values()))
            or not options.keys() <= vars(Kinds()).keys()
            or not isinstance(ignore, (list, tuple, set))
            or not all(isinstance(pattern, str) for pattern in ignore)
        ):
            given = [*map(repr, marker.args), *(f"{k}={v!r}" for k, v in marker.kwargs.items())]
            raise Error(
                f"{self._marker} takes False, or tensors=, fds= and threads= as booleans and "
                f"ignore= as patterns; not {', '.join(given)}"
            )
        exempt = marker.args == (False,)
        return None if exempt else _Watch(item, Kinds(**options), [*self._ignore, *ignore])

    # After the plugin that skips tests, and before pytest sets up any fixture.
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._end_watch()
        try:
            watch = self._watch_for(item)
            if watch and watch.kinds.fds:
                self._trace.start()
            elif not self._for_all:
                self._trace.stop()
            self._watch = watch
            return
        except Error as error:
            complaint = f"gputrace cannot check this test: {error}"
        pytest.fail(complaint, pytrace=False)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> _Wrapper:
        if request.scope == "function":
            self._begin()
            yield
            return
        case = self._watch.case if self._watch else None  # As after `getfixturevalue`.
        before = Census.take(case.kinds) if case else None
        fixture = self._fixtures[id(fixturedef)] = _WiderFixture(fixturedef, request)
        yield
        fixture.note_set_up()
        if case and before:
            case.before.add_gain(before, Census.take(case.kinds))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> _Wrapper:
        self._begin()
        yield

    def _begin(self) -> None:
        watch = self._watch
        if watch is None or watch.case is not None:
            return
        # A test that is installed, as for --pyargs, makes its package the user's.
        module = getattr(watch.item, "module", None)
        package = getattr(module, "__name__", "").partition(".")[0]
        if package not in self._own_code:
            self._own_code[package] = OwnCode([*self._packages, package])
        before = Census.take(watch.kinds)
        watch.case = Case(
            watch.kinds,
            watch.ignore,
            self._own_code[package],
            self._seconds_for_threads,
            before,
            set(sys.modules),
            ThreadStarts(),
        )
        watch.item.addfinalizer(lambda: self._judge(watch))  # The first one runs last.

    def _judge(self, watch: _Watch) -> None:
        """A test that did not pass could not clean up, and its traceback keeps its locals."""
        if watch.case is None or watch.failed or not watch.passed:
            return
        active = [fixture for fixture in self._fixtures.values() if fixture.is_active]
        wider = [variable for fixture in active for variable in fixture.variables()]
        own: Variables = [("", list((getattr(watch.item, "funcargs", None) or {}).values()))]
        own.append(("", getattr(watch.item, "instance", None)))
        # The captured log records are there, with their arguments.
        own.append(("", getattr(getattr(watch.item, "stash", None), "_storage", None)))
        try:
            leaks = Judge(watch.case, wider, own).leaks()
            watch.complaint = wording.message(leaks) if leaks else None
        except (Error, OSError) as error:
            watch.complaint = f"gputrace cannot check this test: {error}"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> _Wrapper:
        outcome = yield
        watch = self._watch
        if watch is None or watch.item is not item or outcome.excinfo:
            return
        report = outcome.get_result()
        watch.failed |= not report.passed
        watch.passed |= report.when == "call" and report.passed
        if report.when == "teardown":
            if watch.complaint and report.passed:
                report.outcome = "failed"
                report.longrepr = watch.complaint
            self._end_watch()

    def _end_watch(self) -> None:
        if self._watch and self._watch.case:
            self._watch.case.starts.stop()
        self._watch = None

    def pytest_unconfigure(self) -> None:
        self._end_watch()
        self._trace.stop()


def _seconds(setting: str) -> float:
    try:
        if 0 <= float(setting) < math.inf:
            return float(setting)
    except ValueError:
        pass
    raise pytest.UsageError(f"gputrace_leaks_wait takes a number of seconds, not {setting!r}")
