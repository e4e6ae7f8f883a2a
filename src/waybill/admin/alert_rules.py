"""What in a status calls for a person, in words. None is about a single reply."""

from collections.abc import Iterator
from datetime import datetime

from waybill.admin.status import Alert, QueueStatus, Status
from waybill.audit.incidents import Incidents
from waybill.audit.wording import in_words, length, milliseconds
from waybill.domain.control import URGENT
from waybill.domain.hazards import kinds
from waybill.schemas import topics

_LOOPING_RESTARTS = 3
_LOOPING_TAKEOVERS = 6  # starting several workers moves a shard a few times

_Breach = tuple[str, str, int]  # an alert's name, message and mark


def breaches(status: Status) -> Iterator[Alert]:
    for queue in status.queues:
        for name, message, mark in (*_delivery(queue), *_quarantine(queue)):
            yield Alert(alert=name, subject=queue.queue, message=message, mark=mark)
    for provider in status.providers:
        if provider.hold:
            message = f"Nothing goes through {provider.provider}: {in_words(provider.hold.reason)}."
            yield Alert(alert="provider_hold", subject=provider.provider, message=message)
    for check in (_cases, _services, _disk, _forms, _spam_check, _log):
        for name, message, mark in check(status):
            yield Alert(alert=name, subject="", message=message, mark=mark)
    yield from _restart_loops(status)
    for job, cause in status.admin_faults.items():
        yield Alert(
            alert="admin_fault", subject=job, message=f"The admin role's {job} job keeps failing. {cause}"
        )


def _delivery(queue: QueueStatus) -> Iterator[_Breach]:
    name = queue.queue
    if queue.oldest_age_seconds > queue.objective_seconds:
        age, objective = length(queue.oldest_age_seconds * 1_000), length(queue.objective_seconds * 1_000)
        yield "queue_age", f"The oldest form in {name} has waited {age}; the objective is {objective}.", 0
    refused = queue.refused_outside or 0
    if failed := (queue.dead_letters or 0) - refused:
        yield "dead_letters", f"Failed in {name}, and waiting for a person: {failed:,}.", failed
    if refused:
        message = f"Emails to visitors or customers in {name} that were rejected or suppressed: {refused:,}."
        yield "refused_outside", message, refused
    if count := queue.unknown_outcomes:
        yield "unknown_outcomes", f"In {name}, may or may not have been sent: {count:,}.", count
    if count := queue.bounces:
        yield "bounces", f"Bounced from the staff mailboxes of {name} in the last day: {count:,}.", count


def _quarantine(queue: QueueStatus) -> Iterator[_Breach]:
    name = queue.queue
    if queue.priority == URGENT and queue.last_quarantined_at:
        message = f"Emergencies in {name} that look like spam, and wait for a person to read them"
        yield "suspect_emergencies", f"{message}: {queue.quarantined:,}.", _time(queue.last_quarantined_at)
    if queue.quarantine_expires_in_seconds is not None:
        left = queue.quarantine_expires_in_seconds
        when = f"in {length(left * 1_000)}" if left else "now"
        yield (
            "quarantine_expiring",
            f"Unread forms in the quarantine of {name} start to be discarded {when}.",
            0,
        )


def _cases(status: Status) -> Iterator[_Breach]:
    if (cases := status.cases) is None:
        return
    for name, found, what in (
        ("unanswered", cases.unanswered, "Reports that nobody has acknowledged, with nobody left to tell"),
        (
            "overdue_after_restore",
            cases.overdue_after_restore,
            "Reports that were overdue when the log was restored or repaired, and were not escalated",
        ),
        (
            "failed_copies",
            cases.failed_copies,
            "Reports whose copy, such as a page or a text, did not arrive",
        ),
    ):
        if found.count:
            yield name, f"{what}: {found.count:,}. Newest: {', '.join(found.ids)}.", found.last_at
    if cases.receipts_capped_at:
        yield "receipts_capped", "Visitors get no more receipts today: the daily cap is reached.", 0


def _services(status: Status) -> Iterator[_Breach]:
    if status.kafka_fault:
        yield "kafka_down", f"Forms are being refused. {status.kafka_fault}", 0
    if status.unowned_shards:
        yield "no_worker", f"No worker is sending for {status.unowned_shards} of {status.shards} shards.", 0
    if status.audit_fault:
        yield "audit_down", f"Delivery goes on, but the audit does not answer. {status.audit_fault}", 0
    elif status.audit_is_behind:
        lag = status.projection_lag_seconds or 0
        yield "audit_down", f"Delivery goes on, but the audit is {length(lag * 1_000)} behind.", 0


def _disk(status: Status) -> Iterator[_Breach]:
    if status.disk is None:
        return
    free = f"{status.disk.free_bytes / 1e6:,.0f} MB of {status.disk.total_bytes / 1e6:,.0f} MB is free"
    if status.disk.is_low:
        yield "disk_space", f"The disk of data_dir is running out of space: {free}.", 0
    if status.disk.is_full:
        yield (
            "disk_full",
            f"The disk of data_dir is all but full: {free}. Uploads give way first, then forms.",
            0,
        )


def _forms(status: Status) -> Iterator[_Breach]:
    if count := status.undefined_queue:
        yield "undefined_queue", f"Parked because their queue does not exist: {count:,}.", count
    if hazards := status.possible_hazards:
        newest = ", ".join(f"{form.id} ({kinds.in_words(form.kind)})" for form in hazards.newest)
        message = f"Forms of the last day that may report a hazard, and went to their usual queue: {hazards.count:,}."
        yield "possible_hazards", f"{message} Newest: {newest}.", _time(hazards.newest[0].at)


def _spam_check(status: Status) -> Iterator[_Breach]:
    cause, count = (
        (status.incidents or Incidents()).spam_check_fault,
        sum(q.unjudged or 0 for q in status.queues),
    )
    if cause or count:
        failing = f"The spam check is failing: {cause.removesuffix('.')}. " if cause else ""
        waiting = f"Forms that the spam check could not judge, waiting in quarantine for a person: {count:,}."
        yield "spam_check", failing + waiting, count


def _log(status: Status) -> Iterator[_Breach]:
    lately, waiting = status.incidents or Incidents(), sum(queue.lost or 0 for queue in status.queues)
    left = f"Dead letters with the reason `lost`, waiting for a person: {waiting:,}."
    if damage := lately.damage:
        found = f"Records were missing from {', '.join(damage.topics)}, last found at {damage.at}."
        fate = f"Open deliveries recovered: {damage.recovered:,}. Lost: {damage.lost:,}."
        if topics.REQUESTS in damage.topics:
            fate += " Forms accepted just before the damage may also be gone, with no trace."
        yield "log_damaged", f"{found} {fate} {left if waiting else ''}".strip(), _time(damage.at)
    elif waiting:
        yield "log_damaged", f"The log was damaged. {left}", 0
    if count := lately.set_aside:
        yield (
            "unreadable_records",
            f"Records set aside as unreadable in the last day, and not sent: {count:,}.",
            count,
        )
    if status.trim_fault:
        yield "deletion_failing", f"Expired and erased content is not being deleted. {status.trim_fault}", 0


def _restart_loops(status: Status) -> Iterator[Alert]:
    """`up` knows which of its processes ended. Under another supervisor, only the shards show it."""
    looping = {name: count for name, count in status.restarts.items() if count >= _LOOPING_RESTARTS}
    for name, count in looping.items():
        message = f"The {name} process has ended {count:,} times in ten minutes."
        yield Alert(alert="restart_loop", subject=name, message=message)
    if not looping and status.incidents and status.incidents.takeovers >= _LOOPING_TAKEOVERS:
        message = (
            f"Workers have had to take a shard anew {status.incidents.takeovers:,} times in ten minutes."
        )
        yield Alert(alert="restart_loop", subject="workers", message=message)


def _time(moment: str) -> int:
    return milliseconds(datetime.fromisoformat(moment))
