"""What a worker goes by: its own settings, which a reload replaces, and the control state that all share."""

from collections.abc import Mapping

from waybill.config.settings import Settings
from waybill.config.staff import staff_addresses
from waybill.control import Control
from waybill.domain import pacing
from waybill.domain.control import ControlState, QueueDefinition
from waybill.domain.replies import Traits
from waybill.domain.retry import RetryPolicy
from waybill.ports import Log, Provider


class Setup:
    """The settings in force, and the providers made from them. A reload replaces it whole."""

    def __init__(self, settings: Settings, providers: Mapping[str, Provider]) -> None:
        self.settings = settings
        self.providers = providers
        self.queues = settings.definitions()
        self.staff = staff_addresses(settings)
        self.policy = RetryPolicy(settings.retry.base_delay, settings.retry.max_delay)

    def provider_of(self, queue: QueueDefinition) -> str:
        """A queue that has left the settings may name a provider that has left too."""
        return queue.provider if queue.provider in self.providers else self.settings.default_provider

    def set_rate(self, provider: str) -> float:
        """Requests a second, or 0 if the settings give no limit."""
        given = self.settings.providers.get(provider)
        return pacing.set_rate(*given.rate, 1 - given.leave_to_others) if given and given.rate else 0

    def staff_reserve(self, provider: str) -> int:
        """How much of the day's quota, besides the emergencies' reserve, outside mail must leave."""
        given = self.settings.providers[provider]
        if given.staff_reserve is not None:
            return given.staff_reserve
        staffed = (self.queues[name] for name, queue in self.settings.queues.items() if queue.to)
        is_shared = any(provider in (self.provider_of(queue), queue.fallback) for queue in staffed)
        return (given.daily_quota - given.daily_reserve + 1) // 2 if is_shared else 0

    def traits(self, provider: str) -> Traits | None:
        return self.providers[provider].traits if provider in self.providers else None


class LiveConfig:
    """Either half can change at any `await`."""

    def __init__(self, log: Log, setup: Setup) -> None:
        self.setup = setup
        self.control = Control(log)
        self._log = log

    @property
    def control_state(self) -> ControlState:
        return self.control.state

    @property
    def shards(self) -> int:
        """Of all workers together."""
        return self._log.shards

    def queue(self, name: str) -> QueueDefinition:
        return self.setup.queues.get(name) or self.control_state.queues[name]
