"""A program's emails, as the send API writes them to `requests`."""

from msgspec.structs import replace

from tests.simulation.history import MARKER
from waybill.domain.content import Content, Message

QUEUES = {"billing": {"owner": "billing-team", "priority": 5}}


async def send(world, total=1, *, to=(f"{MARKER}@example.org",), cc=()):
    return await world.accept([_pinned(world, to, cc) for _ in range(total)])


def _pinned(world, to, cc):
    pinned = world.writer.pin("contact", world.form())
    form, text = pinned.request.event, pinned.request.content.fields[1].value
    event = replace(form, source="api", queue="billing", owner="billing-team", recipients=(), receipt=False)
    event = replace(event, acknowledge_within_ms=0, escalate_to="", copy_to=())
    message = Message(sender="app@example.com", to=to, cc=cc, text=text)
    content = Content(subject=event.template_revision, message=message)
    return pinned._replace(request=replace(pinned.request, event=event, content=content))
