"""Refusals, and the HTTP status of each."""

from shunter.scheduler.database import DatabaseError
from shunter.scheduler.ownership import Owned
from shunter.sdk.errors import BrokerError, NotFound, ShunterError


class NotSignedIn(ShunterError):
    pass


class Forbidden(ShunterError):
    pass


class Conflict(ShunterError):
    pass


class TooManyTries(ShunterError):
    pass


_STATUSES = {
    NotSignedIn: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    Owned: 409,
    TooManyTries: 429,
    BrokerError: 503,
    DatabaseError: 503,
}


def status_of(error: ShunterError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
