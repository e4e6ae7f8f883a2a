"""What one start of a system is set up to do. Every system is given the same."""

from dataclasses import dataclass
from typing import Literal

SINGLE_CONNECTIONS = 16
"""To a provider that takes one email at a time, over all of a system's workers."""

RICH_PADDING = "".join(
    f'<tr><td style="padding:8px 24px;font-family:Arial,sans-serif;font-size:14px;color:#{row:06x}">'
    f"Notice {row}: our office is open on weekdays, and you can reach it by phone or in person.</td></tr>\n"
    for row in range(160)
)
"""30 kB of layout, as a designed email has."""


@dataclass(frozen=True)
class Scenario:
    provider: Literal["batching", "single", "smtp"] = "batching"
    rich: bool = False
    send_api: bool = False  # a program posts whole emails, in place of forms
    peer_intakes: int = 2
