"""Notices the teardown of fixtures that tests share, which pytest reports as part of one test."""

from __future__ import annotations

from typing import Any, Callable, Generator

import pytest

from gpu_test._protocol.messages import SessionChannel


class SharedTeardown:
    """Calls `on_failure` with the words for each shared fixture's teardown that raises."""

    def __init__(
        self, channel: SessionChannel, on_failure: Callable[[str, BaseException], None]
    ) -> None:
        # A shared fixture's teardown within that of the last test, if nothing in the latter raised.
        # Should pytest report a failure all the same, as for a thread's exception, it may be why.
        self.suspect: str | None = None
        # The class, module or wider node whose teardown has just raised, and the error.
        self.failure: tuple[Any, BaseException] | None = None
        self._channel = channel
        self._on_failure = on_failure
        self._current: str | None = None
        self._first_suspect: str | None = None
        self._fixture_error: BaseException | None = None

    def begin_test(self, *, ends_session: bool) -> None:
        """A hook may check what earlier tests have done, once it sees that none is to follow."""
        self._first_suspect = "the end of the session" if ends_session else None
        self.suspect = self._first_suspect

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, None]:
        """Such a hook may also crash or hang, or raise in place of a fixture's error."""
        self._fixture_error = None
        self._enter(self._first_suspect)
        outcome = yield
        self._enter(None)
        if outcome.excinfo and outcome.excinfo[1] is not self._fixture_error:
            self.suspect = self.suspect or self._first_suspect
        self._fixture_error = None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: Any) -> None:
        state = session._setupstate
        add = state.addfinalizer
        tear_down = state.teardown_exact

        def addfinalizer(finalizer: Callable[[], object], node: Any) -> None:
            if isinstance(node, pytest.Collector):
                finalizer = self._watched(node.name or "session", finalizer, node)
            add(finalizer, node)

        def teardown_exact(*args: object, **kwargs: object) -> None:
            __tracebackhide__ = True
            self.suspect = self._first_suspect
            self.failure = None
            outer = self._current
            self._enter(None)
            try:
                tear_down(*args, **kwargs)
            except BaseException as error:
                self.suspect = None
                self._fixture_error = error
                raise
            finally:
                self._enter(outer)

        state.addfinalizer = addfinalizer
        state.teardown_exact = teardown_exact

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> None:
        # A fixture whose parameter changes is torn down in the next test's set-up, by this method.
        # `parametrize` may give a fixture another scope than its own, for some tests only.
        vars(fixturedef).pop("finish", None)
        if request.scope != "function":
            fixturedef.finish = self._watched(fixturedef.argname, fixturedef.finish)

    def _watched(
        self, name: str, teardown: Callable[..., object], node: Any = None
    ) -> Callable[..., None]:
        cause = f"the teardown of `{name}`"

        def run(*args: object, **kwargs: object) -> None:
            __tracebackhide__ = True
            outer = self._current
            self.suspect = cause
            self._enter(cause)
            try:
                teardown(*args, **kwargs)
            except pytest.skip.Exception:
                raise
            except BaseException as error:
                self.failure = self.failure if node is None else (node, error)
                self._on_failure(cause, error)
                raise
            finally:
                self._enter(outer)

        return run

    def _enter(self, cause: str | None) -> None:
        # The supervisor has to know too, since the teardown may crash or hang.
        if cause != self._current:
            self._current = cause
            self._channel.shared_teardown(cause)
