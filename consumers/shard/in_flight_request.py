"""One request to a provider, from its freezing until its outcome is committed."""

import asyncio
from dataclasses import dataclass

from waybill.domain.holds import QUOTA_REASONS
from waybill.domain.replies import Refusal, Reply
from waybill.domain.work import Delivery, FrozenRequest
from waybill.ports import Provider


@dataclass(eq=False)
class InFlightRequest:
    members: tuple[Delivery, ...]
    frozen: FrozenRequest
    provider: Provider | None = None
    weight: int = 0
    frozen_at: int = 0  # elapsed time, as is the next
    launched_at: int = 0
    body: bytes = b""  # uncompressed, and kept only until the reply
    offset: int | None = None  # in `outbox`, once committed
    task: asyncio.Task[None] | None = None
    reply: Reply | None = None
    decided: bool = False  # its outcome is in the pending transaction

    def left_after(self, at: int, now: int) -> bool:
        """A request that left before a change says nothing about it. One in the future is a clock step."""
        return self.frozen.attempted_at >= at or at > now + 1_000

    def can_shrink(self, refusal: Refusal) -> bool:
        """Whether a smaller batch might fit in what is left of a quota."""
        return refusal.reason in QUOTA_REASONS and len(self.members) > 1 and not self.frozen.doubt_since
