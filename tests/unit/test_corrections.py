"""What a shard's owner lets a command do."""

import pytest

from waybill.domain.commands import Command, Objection
from waybill.domain.content import Content
from waybill.domain.corrections import correct
from waybill.domain.events import DeliveryRequested
from waybill.domain.work import Delivery

TEXTS = (
    "delivery_id",
    "form",
    "queue",
    "owner",
    "rule",
    "settings_revision",
    "template_revision",
    "delivery_key",
)
PINNED = DeliveryRequested(at=1, recipients=("old@example.com",), **dict.fromkeys(TEXTS, "x"))


@pytest.mark.parametrize(
    ("progress", "action", "result"),
    [
        ({"seq": 9}, "reassign", "Reassigned"),
        ({"seq": 9, "corrected_seq": 2}, "discard", "Discarded"),
        ({"seq": 3, "corrected_seq": 3}, "discard", "changed"),
        ({"seq": 3, "parked": "quarantined"}, "reassign", "changed"),
        ({"seq": 3, "parked": "quarantined"}, "discard", "Discarded"),
        ({"seq": 5, "corrected_seq": 3, "parked": "outcome_unknown"}, "send_again", "changed"),
        ({"seq": 2, "parked": "lost", "erased": True}, "replay", "lost"),
        ({"seq": 2, "parked": "lost", "erased": True}, "reassign", "lost"),
        ({"seq": 2, "parked": "lost", "erased": True}, "discard", "Discarded"),
    ],
)
def test_a_command_applies_only_to_what_its_author_saw_and_never_revives_what_is_lost(
    progress, action, result
):
    command = Command(
        command_id="c", at=1, action=action, actor="ops", note="", targets=("x",), queue="other"
    )
    ruling = correct(Delivery(PINNED, Content(), 1, **progress), command, now=2, seen=2)
    assert (ruling if isinstance(ruling, Objection) else type(ruling).__name__) == result
