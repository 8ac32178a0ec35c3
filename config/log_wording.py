"""What a log line may say. Text is withheld unless it is known to be free of users' data.

An exception's text may quote a message, a row or a token, and so may any value that a library logs.
"""

import logging
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any
from uuid import UUID

import psycopg

WITHHELD = "[withheld]"
_OUR_PACKAGES = (
    "config",
    "research",
    "chat",
    "bots",
    "pipelines",
    "providers",
    "toolbox",
    "tenants",
)


def is_ours(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] in _OUR_PACKAGES


def message_of(record: logging.LogRecord) -> str:
    """Call it on the stack that made the record."""
    if not (isinstance(record.msg, str) and _is_written_in_code(record.msg)):
        return WITHHELD
    if not record.args:
        return record.msg
    ours = is_ours(record)
    with suppress(TypeError, ValueError, KeyError):
        if isinstance(record.args, Mapping):
            return record.msg % {name: _shown(each, ours) for name, each in record.args.items()}
        return record.msg % tuple(_shown(each, ours) for each in record.args)
    return record.msg


def chain_of(error: BaseException) -> list[dict[str, Any]]:
    """The exception, and then those that led to it, each with its innermost frame last."""
    return [
        {
            "type": _name_of(each),
            "frames": [
                f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
                for frame, line in traceback.walk_tb(each.__traceback__)
            ],
        }
        for each in _with_causes(error, set())
    ]


def _is_written_in_code(text: str) -> bool:
    """Whether it is a literal or a CONSTANT of a caller, and so had no data formatted into it."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if any(text is literal for literal in frame.f_code.co_consts) or any(
            text is value and name.isupper() for name, value in list(frame.f_globals.items())
        ):
            return True
        frame = frame.f_back
    return False


def _shown(value: object, is_trusted: bool) -> object:
    if isinstance(value, BaseException):
        return " from ".join(dict.fromkeys(map(_name_of, _with_causes(value, set()))))
    return value if is_trusted or isinstance(value, int | float | UUID | None) else WITHHELD


def _name_of(error: BaseException) -> str:
    """Its type, with the cause where that is in the system's words."""
    name = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    if isinstance(error, psycopg.Error) and error.sqlstate:
        about = filter(None, [error.sqlstate, error.diag.constraint_name])
        return f"{name} ({', '.join(about)})"
    # With no SQLSTATE it is about the connection, and no statement has had a part in it.
    if isinstance(error, psycopg.OperationalError):
        return f"{name} ({' '.join(str(error).split())})"
    if isinstance(error, OSError) and type(error).__module__ == "builtins":
        with suppress(TypeError, ValueError, OverflowError):
            return f"{name} ({os.strerror(error.errno)})"  # type: ignore[arg-type]
    return name


def _with_causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            for member in error.exceptions:
                yield from _with_causes(member, seen)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
