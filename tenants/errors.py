import traceback
from typing import Any


class Refusal(Exception):
    """A request that cannot be granted, worded for the person who made it."""

    status = 409
    code = "conflict"

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details

    def describe(self) -> dict[str, Any]:
        return {"code": self.code, "message": str(self), **self.details}


class Invalid(Refusal):
    status = 400
    code = "invalid"


class Unauthenticated(Refusal):
    status = 401
    code = "authentication_failed"


class Forbidden(Refusal):
    status = 403
    code = "permission_denied"


class NotFound(Refusal):
    status = 404
    code = "not_found"


class Unavailable(Refusal):
    status = 503
    code = "unavailable"


class Fenced(Refusal):
    """The caller has lost its right to commit. Background work stops quietly on this."""


def where_raised(error: Exception) -> str:
    """For the log, where an error's own text may quote a message or a token."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.filename}, line {frame.lineno}"
