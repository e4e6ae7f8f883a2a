"""The whole of `waybill.toml`."""

from pathlib import Path

from pydantic import ConfigDict, Field, ValidationInfo, field_validator

from waybill.config.admin import AlertSettings
from waybill.config.audit import ClickHouseSettings
from waybill.config.client import ClientSettings
from waybill.config.endpoint import IntakeSettings
from waybill.config.feed import FeedSettings
from waybill.config.intake import FileSettings, FormSettings
from waybill.config.kafka import KafkaSettings
from waybill.config.linking import with_defaults
from waybill.config.providers import AnyProvider, ProviderSettings
from waybill.config.queues import QueueSettings, RetrySettings
from waybill.config.receipts import ReceiptSettings
from waybill.config.routing import ExampleSettings, RuleSettings
from waybill.config.senders import SenderSettings
from waybill.config.values import Name, OptionalAddress, PositiveDuration, local_address
from waybill.domain.control import QueueDefinition


class Settings(ClientSettings):
    model_config = ConfigDict(extra="forbid")

    templates_dir: Path = Path("templates")
    """Where the templates are."""
    content_retention: PositiveDuration = 14 * 86_400_000
    """How long the text and files of a finished delivery are kept."""
    redirect_all_to: OptionalAddress = ""
    """For staging: every email goes to this one address instead, as does what a webhook or SMS would carry."""

    intake: IntakeSettings = IntakeSettings()
    alerts: AlertSettings = AlertSettings()
    kafka: KafkaSettings = KafkaSettings()
    clickhouse: ClickHouseSettings = ClickHouseSettings()
    feed: FeedSettings = FeedSettings()
    files: FileSettings = FileSettings()
    retry: RetrySettings = RetrySettings()
    receipts: ReceiptSettings = ReceiptSettings()
    providers: dict[Name, AnyProvider] = Field(min_length=1)
    forms: dict[Name, FormSettings] = Field(min_length=1)
    queues: dict[Name, QueueSettings]
    senders: dict[Name, SenderSettings] = {}
    rules: list[RuleSettings] = []
    examples: list[ExampleSettings] = []

    @field_validator("queues")
    @classmethod
    def _defaults(cls, queues: dict[str, QueueSettings], info: ValidationInfo) -> dict[str, QueueSettings]:
        return with_defaults(queues, receipts=any(f.receipt for f in info.data.get("forms", {}).values()))

    @property
    def email_providers(self) -> dict[str, ProviderSettings]:
        return {name: each for name, each in self.providers.items() if each.is_email}

    @property
    def reachable_providers(self) -> dict[str, ProviderSettings]:
        """A webhook or a text cannot be redirected, so its queue then goes by the default provider."""
        return self.email_providers if self.redirect_all_to else self.providers

    @property
    def default_provider(self) -> str:
        return (
            "main"
            if "main" in self.reachable_providers
            else next(iter(self.email_providers or self.providers))
        )

    @property
    def is_live(self) -> bool:
        """Whether mail can reach real people: some provider is more than an HTTP API on loopback."""
        return any(each.is_live for each in self.providers.values())

    @property
    def public_url(self) -> str:
        """Where links in mail point. A live site that has not set one mails no links."""
        trial = "" if self.is_live else f"http://{local_address(self.intake.listen)}"
        return self.intake.public_url or trial

    def provider_for(self, queue: str) -> ProviderSettings:
        return self.providers[self.queues[queue].provider or self.default_provider]

    def takes_forms(self, queue: str) -> bool:
        """An email queue with no recipients of its own is for receipts, or for a sender."""
        return bool(self.queues[queue].to) or not self.provider_for(queue).addressed_by

    def definitions(self) -> dict[str, QueueDefinition]:
        return {name: self._definition(name, queue) for name, queue in self.queues.items()}

    def _definition(self, name: str, queue: QueueSettings) -> QueueDefinition:
        return QueueDefinition(
            name=name,
            owner=queue.owner,
            priority=queue.priority,
            objective_ms=queue.objective,
            max_attempts=queue.max_attempts,
            max_age_ms=queue.max_age,
            provider=queue.provider or self.default_provider,
            fallback=queue.fallback,
            prefer_duplicate=queue.prefer_duplicate,
        )
