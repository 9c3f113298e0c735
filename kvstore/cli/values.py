"""A value as a command takes it: from an argument or standard input, as JSON, text or bytes."""

import re
import sys
from typing import Any

from kvstore.api.json_values import from_json
from kvstore_client import Invalid
from kvstore_client.limits import MAX_REQUEST_BYTES, request_too_large

# What starts like JSON must be JSON: a typo in an object is an error, not a string.
_MEANT_AS_JSON = re.compile(
    r'\s*([\[{"].*|true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?)\s*', re.DOTALL
)


def read_value(argument: str, text: bool, as_bytes: bool) -> Any:
    if text and as_bytes:
        raise Invalid("choose one of --text and --bytes")
    from_input = argument == "-"
    given = _read_input() if from_input else argument.encode(errors="surrogateescape")
    if as_bytes:
        return given
    if not text and (from_input or _MEANT_AS_JSON.fullmatch(argument)):
        try:
            return from_json(given)
        except Invalid as error:
            raise Invalid(f"{error} (--text would store it as a string)") from None
    try:
        return given.decode()
    except UnicodeDecodeError:
        raise Invalid("the value is not UTF-8 (--bytes would store it as it is)") from None


def _read_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise Invalid("give a VALUE, or pipe one in")
    given = sys.stdin.buffer.read(MAX_REQUEST_BYTES + 1)
    if len(given) > MAX_REQUEST_BYTES:
        raise request_too_large()
    return given
