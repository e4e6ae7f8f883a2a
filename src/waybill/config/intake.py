"""`[files]` and `[forms.NAME]`"""

from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from waybill.config.values import Section, Several
from waybill.domain.encodings import encoding_named


def _charset(label: str) -> str:
    encoding = encoding_named(label)
    if label and (encoding is None or encoding.name.startswith("utf-16")):
        raise ValueError(f"{label!r} is not a charset that forms are sent in; write it like windows-1252")
    return encoding.name if encoding else ""


def _success(status: int) -> int:
    if status not in (200, 202):
        raise ValueError("it must be 200 or 202")
    return status


class FileSettings(Section):
    url: str = Field(default="", pattern=r"^(s3://[^/@]+(/.*)?)?$")
    """An `s3://bucket/prefix` for uploads. The default is a folder in `data_dir`."""
    endpoint: str = Field(default="", pattern=r"^(https?://.+)?$")
    """The URL of an S3-compatible service other than Amazon's."""
    region: str = ""
    """The bucket's region."""
    access_key_id: str = ""
    """Without it, credentials come from the usual `AWS_` variables or the machine's role."""
    secret_access_key: SecretStr = SecretStr("")
    """Best given in the environment."""


class FormSettings(Section):
    category_field: str = "category"
    """The field whose value picks the queue."""
    audit_fields: Several[str] = Field(default=[], max_length=20)
    """Fields that are not personal, such as the building. They are kept in the audit for ever."""
    spam_check: bool = True
    """Whether `[intake.spam_check]` applies. Turn it off for a form that has no widget."""
    receipt: bool = False
    """Whether the visitor is mailed their reference."""
    charset: Annotated[str, AfterValidator(_charset)] = ""
    """Such as `windows-1252`, for a page that is not UTF-8 and does not say so when it posts."""
    success_status: Annotated[int, AfterValidator(_success)] = 202
    """What a script gets for an accepted form. Elementor's webhook takes only 200."""
