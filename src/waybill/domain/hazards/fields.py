"""Which of a form's fields hold the visitor's own account, and not who or where they are."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from waybill.domain.hidden import UNSEARCHED

_LONGEST_LABEL = 120
"""A longer value is read whatever its field is called, since no name or address is that long."""

_WHO_OR_WHERE = re.compile(
    r"(name|nombre|apellidos?|(?<![a-z])nom|mail|correo|replyto|phone|(?<![a-z])tel|tel[eé]fono|mobile|m[oó]vil"
    r"|cell|celular|add?ress?e?|addr|direcci[oó]n|domicilio|street|calle|city|town|ciudad|county|country"
    r"|postcode|postalcode|zip|zipcode|building|edificio|block|property|propiedad|community|estate|site"
    r"|unit|apartment|apt|flat|company|empresa|employer|organi[sz]ation|occupation|jobtitle|tenant|resident"
    r"|signature|url|referr?er|token|nonce)(line|number|no)?[\W\d]*$|^utm"
)
_ACCOUNT = re.compile(
    r"problem|issue|wrong|happen|what(?!is(your|the)|'s)|how|descri|detail|message|mensaje|comment|note|subject"
    r"|fault|repair|damage|concern|request|reason|about|emergenc|hazard"
)


def written(answers: Mapping[str, Sequence[str]], skipped: str = "") -> str:
    """One field to a line. The names are folded."""
    return "\n".join(
        [
            value
            for name, values in answers.items()
            if name != skipped and name not in UNSEARCHED
            for value in values
            if len(value) > _LONGEST_LABEL or not _is_label(name)
        ]
    )


@lru_cache(maxsize=2048)
def _is_label(name: str) -> bool:
    """`apartment` is one, and `problem in your apartment` is not."""
    return not _ACCOUNT.search(name) and (name.startswith("_") or bool(_WHO_OR_WHERE.search(name)))
