"""How a call can fail. Only a 404 ever means that something is gone."""

import tenacity

from pitstop.model.errors import CodedError, PitstopError
from pitstop.model.reasons import Code

REQUEST_TIMEOUT = 30


class Unavailable(CodedError):
    """The call may work later, and a write may have been applied."""

    default_code = Code.UNAVAILABLE


class NoConnection(Unavailable):
    """Airflow says the same of a connection that does not exist and of a secrets backend that is down."""


class RateLimited(Unavailable):
    """This minute's calls are used up: the project's, or Pitstop's share. Trying at once is no use."""


class NotFound(PitstopError):
    default_code = Code.NOT_FOUND


class Refused(PitstopError):
    """The server understood the call and turned it down."""

    default_code = Code.REFUSED


class Conflict(Exception):
    """The object changed since it was read."""


def retrying(error: type[Exception], attempts: int) -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(error) & tenacity.retry_if_not_exception_type(RateLimited),
        stop=tenacity.stop_after_attempt(attempts) | tenacity.stop_after_delay(2 * REQUEST_TIMEOUT),
        wait=tenacity.wait_random_exponential(multiplier=0.05, max=3),
        reraise=True,
    )
