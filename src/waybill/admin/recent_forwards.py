"""Forwards that the audit may not show yet. They stop a second forward, and an erasure that would miss a copy."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from waybill.domain.events import Forwarded
from waybill.errors import ChangedError

_AUDIT_MAY_LAG_S = 600


class RecentForwards:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        """Held from deciding on a forward to adding it."""
        self._by_form: dict[str, list[Forwarded]] = {}
        self._being_erased: list[Collection[str]] = []

    def of(self, form: str) -> list[Forwarded]:
        """`form` is the id of the form's first delivery."""
        return self._by_form.get(form, [])

    def add(self, form: str, forward: Forwarded) -> None:
        self._by_form.setdefault(form, []).append(forward)
        asyncio.get_running_loop().call_later(_AUDIT_MAY_LAG_S, self._forget_oldest, form)

    def is_being_erased(self, delivery_id: str) -> bool:
        return any(delivery_id in ids for ids in self._being_erased)

    @asynccontextmanager
    async def barred(self, ids: Collection[str], since: int) -> AsyncIterator[None]:
        """For an erasure that began to look at `since`, and so may not know of a copy made after that."""
        async with self.lock:
            forwards = [forward for forwards in self._by_form.values() for forward in forwards]
            if any(forward.delivery_id in ids and forward.at >= since for forward in forwards):
                raise ChangedError(
                    "One of these forms was forwarded just now, so nothing was erased. Look again."
                )
            self._being_erased.append(ids)
        try:
            yield
        finally:
            self._being_erased.remove(ids)

    def _forget_oldest(self, form: str) -> None:
        del self._by_form[form][0]
        if not self._by_form[form]:
            del self._by_form[form]
