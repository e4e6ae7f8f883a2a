"""What a receipt is made from."""

from waybill.config.endpoint import SAMPLE_PHONE
from waybill.config.settings import Settings
from waybill.domain.content import Content, Field


def receipt_content(settings: Settings, queue: str, reply_to: str) -> Content:
    """The visitor's address and the site's own words, and nothing else that they typed."""
    phone = settings.intake.emergency_phone
    words = {
        "promise": settings.queues[queue].promise if queue in settings.queues else "",
        "emergency_phone": "" if phone == SAMPLE_PHONE and settings.is_live else phone,
    }
    return Content(fields=tuple(Field(*pair) for pair in words.items() if pair[1]), reply_to=reply_to)
