"""Parsers for JSON, TOML and plain text that report invalid input as `InputError`."""

import io
import json
import tomllib
from collections.abc import Callable
from typing import Any

from stages.utils.errors import InputError

# The parsers accept values that later overflow `repr`, `float` or the stack, so set lower limits.
MAX_DEPTH = 64
MAX_INTEGER_BITS = 128
DEPTH_MESSAGE = f"its values are nested more than {MAX_DEPTH} levels deep"
INTEGER_MESSAGE = f"it contains an integer of more than {MAX_INTEGER_BITS} bits"


def decode_text(content: bytes, name: str, export_format: str = "UTF-8") -> str:
    """Decode UTF-8, UTF-16 or UTF-32 `content`, with universal newlines and no byte order mark.

    Raises:
        InputError: `content` has another encoding. The message starts with `name`, and
            recommends `export_format`.
    """
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text; save it as {export_format}") from error


def parse_json(content: bytes | str, name: str) -> Any:
    """Parse a JSON document.

    Raises:
        InputError: `content` is invalid, or exceeds `MAX_DEPTH` or `MAX_INTEGER_BITS`. The
            message contains `name`, which identifies the file or the request.
    """
    return _parse_document(content, name, "JSON", json.loads)


def parse_json_object(content: bytes | str, name: str) -> dict[str, Any]:
    """Parse a JSON document as `parse_json` does, and require it to be an object."""
    document = parse_json(content, name)
    if not isinstance(document, dict):
        raise InputError(f"{name} is not a JSON object")
    return document


def parse_toml(content: bytes | str, name: str) -> dict[str, Any]:
    """Parse a TOML document, with the limits and errors of `parse_json`."""
    return _parse_document(content, name, "TOML", tomllib.loads)


def _parse_document(
    content: bytes | str, name: str, format_name: str, parser: Callable[[str], Any]
) -> Any:
    text = decode_text(content, name) if isinstance(content, bytes) else content
    try:
        document = parser(text)
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{name} is not valid {format_name}: {error}") from error
    except RecursionError:
        raise InputError(f"cannot read {name}: {DEPTH_MESSAGE}") from None
    except ValueError as error:  # Raised by `int` above `sys.get_int_max_str_digits()`.
        raise InputError(f"cannot read {name}: {INTEGER_MESSAGE}") from error
    check_limits(document, name)
    return document


def check_limits(document: Any, name: str) -> None:
    """Raise InputError, naming `name`, if `document` exceeds `MAX_DEPTH` or `MAX_INTEGER_BITS`."""
    # Breadth-first, so that the depth cannot overflow the stack.
    values = [document]
    for _ in range(MAX_DEPTH + 1):
        children: list[Any] = []
        for value in values:
            if isinstance(value, dict):
                children.extend(value.values())
            elif isinstance(value, list | tuple):
                children.extend(value)
            elif isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
                raise InputError(f"cannot read {name}: {INTEGER_MESSAGE}")
        if not children:
            return
        values = children
    raise InputError(f"cannot read {name}: {DEPTH_MESSAGE}")
