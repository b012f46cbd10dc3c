"""What a key is, and the kinds of value that keys allow."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """A key's type and the values that it allows."""

    type: type
    allows: Callable[[Any], bool]
    wording: str


def one_of(*names: str) -> Rule:
    return Rule(str, names.__contains__, f"one of {', '.join(names)}")


def whole(low: int, high: int = 2**31 - 1) -> Rule:
    limits = f"from {low}" + (f" to {high}" if high < 2**31 - 1 else " up")
    return Rule(int, lambda value: low <= value <= high, f"a whole number {limits}")


SWITCH = Rule(bool, lambda _: True, "true or false")
TEXT = Rule(str, lambda _: True, "text")
NAME = Rule(
    str, lambda value: bool(re.fullmatch(r"\w[\w+-]*", value)), "a name of letters, digits and _+-"
)
PATH = Rule(
    str,
    lambda value: value != "" and "://" not in value.removeprefix("gs://"),
    "a local or gs:// path",
)
SHARE = Rule(float, lambda value: 0 <= value <= 1, "a number from 0 to 1")
SMALL_SHARE = Rule(float, lambda value: 0 <= value <= 0.5, "a number from 0 to 0.5")
POSITIVE = Rule(float, lambda value: 0 < value < math.inf, "a positive number")
NOT_NEGATIVE = Rule(float, lambda value: 0 <= value < math.inf, "a number from 0 up")
CHANNELS = Rule(int, lambda value: value > 0 and value % 8 == 0, "a positive multiple of 8")


@dataclasses.dataclass(frozen=True)
class Key:
    rule: Rule
    default: Any
    """None where a preset or the data supplies the value, or where the key is optional."""
    meaning: str
    local: bool = False
    """A local key says where and how a run is computed, and is no part of a run's identity."""
