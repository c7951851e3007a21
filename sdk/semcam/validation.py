"""Validation of the timestamps, byte strings and options that callers pass to semcam."""

import numbers
import sys
from typing import Any, Literal, get_args, get_origin

import msgspec

from semcam.errors import InputError, SemcamError

MAX_TIMESTAMP_S = 2e10


def is_number(value: Any) -> bool:
    """Return whether `value` is a finite real number. A bool is not a number here."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    if isinstance(value, int):  # `float` overflows on a large integer.
        return abs(value) <= sys.float_info.max
    return abs(float(value)) <= sys.float_info.max


def validate_bytes(
    content: object, name: str, error_class: type[SemcamError] = InputError
) -> bytes:
    """Return a bytes-like `content` as bytes, or raise an `error_class` that mentions `name`."""
    if not isinstance(content, bytes | bytearray | memoryview):
        raise error_class(f"{name} must be bytes, not {type(content).__name__}")
    return bytes(content)


def validate_timestamp(timestamp: object) -> float:
    """Return `timestamp` as a float, or raise `InputError`."""
    if not isinstance(timestamp, numbers.Real):
        raise InputError(f"a timestamp must be a number of seconds, not {type(timestamp).__name__}")
    if not (is_number(timestamp) and abs(float(timestamp)) <= MAX_TIMESTAMP_S):
        raise InputError(f"a timestamp must be in seconds, within 2e10 of zero, not {timestamp}")
    return float(timestamp)


def validate_option(name: str, value: object, option_type: Any) -> Any:
    """Return `value` as an `option_type`, or raise an `InputError` that names the option.

    Args:
        option_type: A bool, int or float type, with `msgspec.Meta` bounds or without, and
            optionally `| None`. Or a `Literal` of names, which match in any letter case and with
            any separators.
    """
    try:
        return msgspec.convert(_normalize_value(value, option_type), option_type)
    except msgspec.ValidationError:
        expected = _describe_type(msgspec.inspect.type_info(option_type))
        actual = " ".join(repr(value).split())  # The repr of an array has several lines.
        raise InputError(f"{name} must be {expected}, not {actual}") from None


def _normalize_value(value: Any, option_type: Any) -> object:
    """Convert numpy scalars to built-in numbers, and a choice's name to its canonical spelling."""
    if is_number(value):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, numbers.Number) and not isinstance(value, bool):
        return str(value)  # msgspec accepts infinity as a float, but rejects a string.
    if isinstance(value, str) and get_origin(option_type) is Literal:
        choices = {_normalize_name(choice): choice for choice in get_args(option_type)}
        return choices.get(_normalize_name(value), value)
    return value


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _describe_type(info: msgspec.inspect.Type) -> str:
    match info:
        case msgspec.inspect.UnionType():
            return _describe_type(info.types[0])
        case msgspec.inspect.LiteralType():
            return f"one of {', '.join(map(str, info.values))}"
        case msgspec.inspect.IntType() | msgspec.inspect.FloatType():
            noun = "an integer" if isinstance(info, msgspec.inspect.IntType) else "a finite number"
            bounds = {"above": info.gt, "at least": info.ge, "below": info.lt, "at most": info.le}
            phrases = [f"{text} {bound:g}" for text, bound in bounds.items() if bound is not None]
            return f"{noun} {' and '.join(phrases)}".rstrip()
        case _:
            return "True or False"
