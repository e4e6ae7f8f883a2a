"""Who gets a receipt. Anyone can type any address into a form, so each limit here keeps it from being a relay."""

from waybill.config.receipts import ReceiptSettings
from waybill.consumers.shard.repeats import Repeats
from waybill.domain.checkpoint import Checkpoint
from waybill.domain.holds import DAY_MS
from waybill.domain.mailboxes import mailbox
from waybill.domain.work import Delivery

ADDRESS_LIMIT, DAILY_CAP = "address_limit", "daily_cap"


def wants_receipt(delivery: Delivery) -> bool:
    """For a form that has just been admitted, and so is no repeat."""
    pinned = delivery.pinned
    is_a_visitors = not (pinned.suspect or pinned.source or pinned.case_id or delivery.parked)
    return pinned.receipt and is_a_visitors and bool(delivery.content.reply_to)


class ReceiptLimits:
    def __init__(self, repeats: Repeats, shard: int, shards: int, saved: Checkpoint) -> None:
        self.day, self.sent = saved.receipts_day, saved.receipts_sent
        self._repeats = repeats
        self._shard, self._shards = shard, shards

    def refusal(self, delivery: Delivery, settings: ReceiptSettings, now: int, *, keyed: bool) -> str:
        """The limit that withholds its receipt. If there is none, the receipt is counted."""
        if now // DAY_MS > self.day or now // DAY_MS < self.day - 1:
            self.day, self.sent = now // DAY_MS, 0
        share, rest = divmod(settings.daily_cap, self._shards)
        if self.sent >= share + (self._shard < rest):
            return DAILY_CAP
        # A mailbox's forms meet on one shard, unless their own keys spread them. Then the shards share the limit.
        allowed = max(1, settings.per_address // self._shards) if keyed else settings.per_address
        if not self._repeats.take_turn(f"receipt\0{mailbox(delivery.content.reply_to)}", allowed, now):
            return ADDRESS_LIMIT
        self.sent += 1
        return ""
