"""What a provider says may reach the audit trail only in these shapes. None has room for an address."""

import re

_TOKEN = re.compile(r"[A-Za-z0-9_.:-]{1,128}").fullmatch


def token(text: str) -> str:
    """An id or an error's name, or nothing if the text is anything more."""
    return text if _TOKEN(text) else ""


def redacted(request_id: str) -> str:
    """Keeps the ends, half of it at most: enough to match it with the provider's own log."""
    kept = min(len(token(request_id)) // 4, 4)
    return f"{request_id[:kept]}***{request_id[-kept:]}" if kept else ""


def printable(header: str) -> str:
    return re.sub(r"[^ -~]", "?", header[:64])
