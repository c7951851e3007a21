"""Confines an exception to the camera that raised it."""

import contextlib
import time
import traceback
from collections.abc import Iterator

from semcam.system.health import LOG, Health

_TRACEBACK_INTERVAL_S = 600
_RECOVERY_S = 10  # without an error, after which the problem is cleared


class FaultGuard:
    """Reports one camera's errors through its `Health`, for as long as they recur."""

    def __init__(self, health: Health, permanent_problem: str | None = None) -> None:
        """`permanent_problem` is a fault of configuration, shown whenever no error is."""
        self._health = health
        self._permanent_problem = permanent_problem
        self._failed_at_s: float | None = None
        self._logged_at_s: dict[tuple[object, ...], float] = {}
        self._clear_error()

    @contextlib.contextmanager
    def catch_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._log_traceback(error)
            self._health.record_failure(error)
            self._failed_at_s = time.monotonic()
        else:
            if self._failed_at_s is not None and time.monotonic() - self._failed_at_s > _RECOVERY_S:
                self._clear_error()

    def _clear_error(self) -> None:
        self._failed_at_s = None
        if self._permanent_problem:
            self._health.record_failure(self._permanent_problem)
        else:
            self._health.record_success()

    def _log_traceback(self, error: Exception) -> None:
        """Log each distinct failure, but a recurring one only once in `_TRACEBACK_INTERVAL_S`."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        origin = (type(error), frame.filename, frame.lineno)
        logged_at_s = self._logged_at_s.get(origin)
        if logged_at_s is None or time.monotonic() - logged_at_s > _TRACEBACK_INTERVAL_S:
            self._logged_at_s[origin] = time.monotonic()
            LOG.error("%s", self._health.component_name, exc_info=error)
