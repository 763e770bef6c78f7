"""When a request may start, and when a failed one is tried again."""

import logging
import random
import time

import anyio
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt, wait_random_exponential

from sif.responders.api.access import Access
from sif.responders.api.failures import TransientError

log = logging.getLogger(__name__)

LONGEST_WAIT = 30.0
LONGEST_RETRY_AFTER = 900


class Throttle:
    """Shared by all requests to one server."""

    def __init__(self, access: Access, first_wait: float) -> None:
        self._access = access
        self._backoff = wait_random_exponential(4 * first_wait, max=LONGEST_WAIT, min=first_wait)
        self._next_start = 0.0
        self._held_until = 0.0

    async def take_turn(self) -> None:
        """Wait until the rate, the pace and the server's Retry-After all allow a request."""
        while (delay := max(self._next_start, self._held_until) - time.monotonic()) > 0:
            await anyio.sleep(delay)
        gap = max(1 / self._access.rate, self._access.pace * random.uniform(0.5, 1.5))
        self._next_start = time.monotonic() + gap

    def retrying(self, attempts: int) -> AsyncRetrying:
        """Calls a function again after each `TransientError`, and raises the last one."""
        return AsyncRetrying(
            sleep=anyio.sleep,
            retry=retry_if_exception(_is_worth_waiting_for),
            stop=stop_after_attempt(attempts),
            wait=lambda state: _failure(state).wait or self._backoff(state),
            before_sleep=self._hold,
            reraise=True,
        )

    def _hold(self, state: RetryCallState) -> None:
        """A server that names a time means it for every request."""
        failure = _failure(state)
        self._held_until = max(self._held_until, time.monotonic() + (failure.wait or 0))
        log.info("Trying again in %.1f s (%s).", state.upcoming_sleep, failure)


def _is_worth_waiting_for(error: BaseException) -> bool:
    return isinstance(error, TransientError) and (error.wait or 0) <= LONGEST_RETRY_AFTER


def _failure(state: RetryCallState) -> TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, TransientError)  # no other is retried
    return error
