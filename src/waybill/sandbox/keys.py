"""The provider's memory of idempotency keys."""

from collections import OrderedDict
from dataclasses import dataclass

from waybill.sandbox.messages import Reply

MEMORY_SECONDS = 24 * 3600


@dataclass(slots=True)
class KeyUse:
    """The first request under a key. It has no reply while it is still running."""

    fingerprint: tuple[str, str, str]
    at: float
    reply: Reply | None = None


class KeyMemory:
    def __init__(self) -> None:
        self._uses: OrderedDict[str, KeyUse] = OrderedDict()

    def find(self, key: str, now: float) -> KeyUse | None:
        while self._uses and next(iter(self._uses.values())).at + MEMORY_SECONDS <= now:
            self._uses.popitem(last=False)
        return self._uses.get(key)

    def claim(self, key: str, use: KeyUse) -> None:
        self._uses[key] = use

    def release(self, key: str, use: KeyUse) -> None:
        if self._uses.get(key) is use:
            del self._uses[key]
