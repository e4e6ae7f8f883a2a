"""Errors that a person is expected to read. Each message says what happened and what to do next."""


class WaybillError(Exception):
    """Something that was asked for could not be done."""

    exit_status = 1


class SettingsError(WaybillError):
    """The settings, a template or the way a command was called is wrong."""

    exit_status = 2


class UnavailableError(WaybillError):
    """Kafka, ClickHouse or the file store did not answer. Trying again later may work."""


class DeniedError(UnavailableError):
    """Kafka denied a right, which the message names. Trying again works once it has been granted."""


class SubmissionError(WaybillError):
    """A submission cannot be accepted as it is. Do not log the message: it may quote a field's name."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class UnknownFormError(SubmissionError):
    """The settings have no form of that name."""


class TooLargeError(SubmissionError):
    """A submission is past a limit of size, count or nesting."""


class ChangedError(WaybillError):
    """Things are no longer as the author of an action saw them, so nothing was done."""
