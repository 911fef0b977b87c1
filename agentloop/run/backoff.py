"""How long to wait before a request is tried again. Whether it is tried is the core's decision."""

from tenacity import RetryCallState, Retrying, wait_exponential, wait_random

# The jitter keeps runs that failed together from coming back together.
_WAIT = wait_exponential(multiplier=0.25, exp_base=3, max=30) + wait_random(0, 0.25)


def back_off_seconds(failures: int, retry_after: float | None) -> float:
    attempts = RetryCallState(Retrying(), None, (), {})
    attempts.attempt_number = failures
    if retry_after is not None:
        return retry_after + wait_random(0, retry_after / 10)(attempts)
    return _WAIT(attempts)
