"""`[files]` and `[forms.NAME]`"""

from pydantic import Field, SecretStr

from waybill.config.values import Section, Several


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
