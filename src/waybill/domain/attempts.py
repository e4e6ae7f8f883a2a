"""The rules of an attempt: which deliveries share a request, under what key, and when it may go again."""

from collections.abc import Sequence
from hashlib import sha256

from waybill.domain.control import URGENT, QueueDefinition
from waybill.domain.events import Attempted, BroughtForward, FailedOver, Reason
from waybill.domain.lifecycle import apply_steps
from waybill.domain.replies import Refusal, Traits
from waybill.domain.work import MAX_BATCH_BYTES, Decision, Delivery, FrozenRequest

_KEY_MEMORY_MARGIN_MS = 600_000
"""Covers the time from this check to the provider's, and the drift between their clocks."""


def request_key(members: Sequence[Delivery]) -> str:
    """Never random: whoever sends these members, at these generations, uses this key."""
    keys = [
        f"{member.pinned.delivery_key}-g{member.generation}"
        if member.generation
        else member.pinned.delivery_key
        for member in members
    ]
    return keys[0] if len(keys) == 1 else "batch-" + sha256(" ".join(keys).encode()).hexdigest()[:32]


def room_for(waiting: Sequence[Delivery], members: Sequence[Delivery], limit: int) -> int:
    """How many from the front of `waiting` can join `members` in one request."""
    count, size = len(members), sum(member.size for member in members)
    limit = min([limit, *map(_most_company, members)])
    for candidate in waiting:
        limit = min(limit, _most_company(candidate))
        size += candidate.size
        if count and (count >= limit or size > MAX_BATCH_BYTES):
            break
        count += 1
    return count - len(members)


def _most_company(delivery: Delivery) -> int:
    return 1 if delivery.content.files else delivery.max_batch  # a batch can drop attachments silently


def may_resend(frozen: FrozenRequest, traits: Traits | None, queue: QueueDefinition, steady_now: int) -> bool:
    """Whether a request in doubt can go again without a duplicate that nobody asked for."""
    if traits is None or traits.endpoint != frozen.endpoint:
        return False
    if not traits.key_memory_ms:
        return queue.prefer_duplicate
    return steady_now - frozen.doubt_since < traits.key_memory_ms - _KEY_MEMORY_MARGIN_MS


def may_reissue(member: Delivery, frozen: FrozenRequest, queue: QueueDefinition) -> bool:
    """Whether it may go once more under a new key, when its own can no longer say if it went."""
    return queue.priority == URGENT and frozen.keyed and not (member.erased or member.reissued)


def may_go_with_links(first: Delivery, frozen: FrozenRequest, refusal: Refusal) -> bool:
    """Whether the email certainly did not go, and might without its attachments."""
    about_the_email = refusal.reason is Reason.REJECTED and not refusal.one_mailbox
    certain = not (refusal.in_doubt or frozen.doubt_since)
    has_links = bool(frozen.attached(first)) and not first.goes_outside
    return certain and has_links and (about_the_email or refusal.may_be_the_files)


def bring_forward(member: Delivery, now: int) -> BroughtForward:
    return BroughtForward(**member.next_step(now), provider=member.backed_off_by, next_attempt_at=now)


def attempt(members: Sequence[Delivery], frozen: FrozenRequest) -> Decision:
    steps = [
        Attempted(
            delivery_id=member.pinned.delivery_id,
            seq=member.seq + 1,
            at=frozen.attempted_at,
            queue=member.pinned.queue,
            attempt=member.attempt + 1,
            provider=frozen.provider,
            request_key=frozen.request_key,
            batch_size=len(members),
            worker=frozen.worker,
        )
        for member in members
    ]
    return apply_steps(members, steps, frozen)


def fail_over(members: Sequence[Delivery], previous: str, provider: str, reason: str, now: int) -> Decision:
    steps = [
        FailedOver(**member.next_step(now), provider=provider, previous_provider=previous, reason=reason)
        for member in members
    ]
    return apply_steps(members, steps)
