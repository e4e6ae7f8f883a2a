"""The few settings that a command needs to reach a running Waybill. To load them all takes a tenth of a second."""

import os
from pathlib import Path

from pydantic import ConfigDict, ValidationError

from waybill.config.admin import AdminSettings
from waybill.config.document import anchored, parsed
from waybill.config.environment import override
from waybill.config.routing import OfficeSettings
from waybill.config.values import Section


class ClientSettings(Section):
    model_config = ConfigDict(extra="ignore")

    data_dir: Path = Path(".waybill")
    """Where the embedded services, uploads and local indexes are kept."""
    admin: AdminSettings = AdminSettings()
    office: OfficeSettings = OfficeSettings()


def load_client_settings(path: Path) -> ClientSettings | None:
    """Nothing if one is wrong, or if there is no time zone, as after a misspelt `[office]`. Only
    `load_settings` can then say what is the matter."""
    document = parsed(path)
    override(ClientSettings, document, os.environ)
    try:
        settings = anchored(ClientSettings.model_validate(document), path.absolute().parent)
    except ValidationError:
        return None
    return settings if "timezone" in settings.office.model_fields_set else None
