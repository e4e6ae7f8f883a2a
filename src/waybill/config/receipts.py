"""`[receipts]`"""

from pydantic import Field

from waybill.config.values import Section

RECEIPTS = "receipts"
"""The queue that they go through."""


class ReceiptSettings(Section):
    per_address: int = Field(default=3, ge=1, le=20)
    """The most receipts that one address gets in 24 hours."""
    daily_cap: int = Field(default=500, ge=1)
    """The most receipts in one UTC day, split among Kafka's partitions. Reaching it raises an alert."""
    when_closed: bool = True
    """Tell a visitor who got a receipt when their report is closed."""
