"""Which of a form's fields hold the visitor's own account, and not who or where they are."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from waybill.domain.hidden import UNSEARCHED

_LONGEST_LABEL = 120
"""A longer value is read whatever its field is called, since no name or address is that long."""

_LABELS = (
    "name surname nombre apellido apellidos nom prenom prénom email mail correo replyto phone telephone tel "
    "telefono teléfono mobile movil móvil cell celular address adresse addr direccion dirección domicilio street "
    "calle city town ciudad county country postcode postalcode zip building edificio block property propiedad "
    "community estate unit apartment apt flat company empresa employer organisation organization occupation "
    "jobtitle tenant resident signature url referrer referer token nonce utm"
)
_QUALIFIERS = (
    "your you the my our su tu de del and or is what which first last full given family middle preferred best "
    "daytime home work current previous new forwarding billing mailing postal applicant landlord guarantor "
    "emergencycontact contact number no line code completo electronico electrónico confirm optional required page "
    "site form fields data payload source medium campaign term content"
)


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(sorted(words.split(), key=len, reverse=True)))


_LABEL = _any_of(_LABELS)
_LABEL_OR_QUALIFIER = _any_of(f"{_LABELS} {_QUALIFIERS}")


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
    """`your apartment number` is one, and `work needed in your apartment` is not. In doubt, it is read."""
    if name.startswith("_"):
        return name != "_subject"
    rest = "".join(filter(str.isalpha, _LABEL_OR_QUALIFIER.sub("", name)))
    return bool(_LABEL.search(name)) and rest in ("", "s")
