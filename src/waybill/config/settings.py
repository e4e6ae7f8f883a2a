"""The whole of `waybill.toml`."""

from pathlib import Path

from waybill.config.admin import AdminSettings, AlertSettings
from waybill.config.audit import ClickHouseSettings
from waybill.config.intake import FileSettings, FormSettings, IntakeSettings
from waybill.config.kafka import KafkaSettings
from waybill.config.providers import ProviderSettings
from waybill.config.queues import QueueSettings, RetrySettings
from waybill.config.values import Duration, Name, Section
from waybill.domain.control import URGENT, QueueDefinition


class Settings(Section):
    data_dir: Path = Path(".waybill")
    """Where the embedded services, uploads and local indexes are kept."""
    templates_dir: Path = Path("templates")
    """Where the templates are."""
    content_retention: Duration = 14 * 86_400_000
    """How long the text and files of a finished delivery are kept."""
    redirect_all_to: str = ""
    """For staging: every email goes to this one address instead."""

    intake: IntakeSettings = IntakeSettings()
    admin: AdminSettings = AdminSettings()
    alerts: AlertSettings = AlertSettings()
    kafka: KafkaSettings = KafkaSettings()
    clickhouse: ClickHouseSettings = ClickHouseSettings()
    files: FileSettings = FileSettings()
    retry: RetrySettings = RetrySettings()
    providers: dict[Name, ProviderSettings]
    forms: dict[Name, FormSettings]
    queues: dict[Name, QueueSettings]

    @property
    def default_provider(self) -> str:
        return "main" if "main" in self.providers else next(iter(self.providers))

    def definitions(self) -> dict[str, QueueDefinition]:
        return {name: self._definition(name, queue) for name, queue in self.queues.items()}

    def _definition(self, name: str, queue: QueueSettings) -> QueueDefinition:
        urgent_by_name = name == "emergency" and "priority" not in queue.model_fields_set
        return QueueDefinition(
            name=name,
            owner=queue.owner,
            priority=URGENT if urgent_by_name else queue.priority,
            objective_ms=queue.objective,
            max_attempts=queue.max_attempts,
            max_age_ms=queue.max_age,
            provider=queue.provider or self.default_provider,
            fallback=queue.fallback,
            prefer_duplicate=queue.prefer_duplicate,
        )
