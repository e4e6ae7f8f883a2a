"""`[intake]`, `[files]` and `[forms.NAME]`"""

from pydantic import Field

from waybill.config.values import Listen, Section


class IntakeSettings(Section):
    listen: Listen = "127.0.0.1:8080"
    """Where forms are posted."""
    rate_limit: int = Field(default=60, ge=0)
    """Submissions a minute from one address; 0 is off."""


class FileSettings(Section):
    url: str = ""
    """An `s3://bucket/prefix` for uploads. The default is a folder in `data_dir`."""


class FormSettings(Section):
    category_field: str = "category"
    """The field whose value picks the queue."""
    audit_fields: list[str] = []
    """Fields that are not personal, such as the building. They are kept in the audit for ever."""
