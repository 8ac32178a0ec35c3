import json
import math
from typing import IO, Any

from rest_framework.parsers import BaseParser

from tenants.errors import Refusal
from tenants.text import storable

MAX_DEPTH = 32


class MalformedJSON(Refusal):
    status = 400
    code = "malformed_json"


class NestedTooDeeply(Refusal):
    status = 400
    code = "nested_too_deeply"

    def __init__(self) -> None:
        super().__init__(f"The JSON is nested more than {MAX_DEPTH} levels deep.")


def parse_json_object(source: bytes | str) -> dict[str, Any]:
    """Read a client's JSON object, with every string made fit to store."""
    try:
        value = json.loads(source, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise NestedTooDeeply from None
    except ValueError as error:
        raise MalformedJSON(f"The body is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise MalformedJSON("The body must be a JSON object.")
    return dict(_cleaned(value, depth=1))


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number:.30} is not a finite number")
    return value


def _cleaned(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return storable(value)
    if not isinstance(value, list | dict):
        return value
    if depth > MAX_DEPTH:
        raise NestedTooDeeply
    if isinstance(value, list):
        return [_cleaned(item, depth + 1) for item in value]
    return {storable(key): _cleaned(item, depth + 1) for key, item in value.items()}


class JSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        return parse_json_object(stream.read())
