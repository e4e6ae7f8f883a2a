"""Delivery ids: ULIDs, which sort by time and can be read over the phone."""

from functools import lru_cache

RANDOM_BYTES = 16

_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_TIME_DIGITS = 10
_SHORT_DIGITS = 8
_FIVE_BITS = _DIGITS.encode() * 8
_LOOKALIKES = str.maketrans(
    "OIL", "011", "-#\u200b\u200e\u200f\u2010\u2011\u2013\u202a\u202c"
)  # as phones paste them


def new_id(now: int, random: bytes) -> str:
    """Each of the `RANDOM_BYTES` gives one digit: 80 bits in all."""
    return _time_digits(now) + random.translate(_FIVE_BITS).decode()


def new_reference(key: bytes) -> str:
    """From what makes forms repeats, so that a double tap shows the visitor the one in the email."""
    return key[-_SHORT_DIGITS:].translate(_FIVE_BITS).decode()


@lru_cache(maxsize=1)
def _time_digits(now: int) -> str:
    return "".join([_DIGITS[now >> shift & 31] for shift in range(5 * _TIME_DIGITS - 5, -1, -5)])


def normalise_reference(typed: str) -> str:
    """The id that a person meant. Text that is no id may be another producer's, and is only trimmed."""
    cleaned = as_digits(typed)
    return cleaned if _is_id(cleaned) else typed.strip()


def short_reference(typed: str) -> str:
    """The visitor's reference that a person meant, or "" if the text is not of that shape."""
    cleaned = as_digits(typed)
    return cleaned if len(cleaned) == _SHORT_DIGITS and not cleaned.strip(_DIGITS) else ""


def as_digits(typed: str) -> str:
    """Any part of an id or a reference, as a person typed it."""
    return "".join(typed.split()).upper().translate(_LOOKALIKES)


def time_of(delivery_id: str) -> int:
    """When an id was made, or 0 if it is not of this shape."""
    if not _is_id(delivery_id):
        return 0
    digits = reversed(delivery_id[:_TIME_DIGITS])
    return sum(_DIGITS.index(digit) << 5 * place for place, digit in enumerate(digits))


def _is_id(text: str) -> bool:
    return len(text) == _TIME_DIGITS + RANDOM_BYTES and not text.strip(_DIGITS)
