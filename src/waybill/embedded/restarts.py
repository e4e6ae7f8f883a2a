"""Which of `up`'s processes have ended lately. `up` writes it, and the admin role reads it."""

from pathlib import Path

from waybill.disk import Kept

_WINDOW_MS = 600_000


class Restarts:
    def __init__(self, data_dir: Path) -> None:
        self._kept = Kept(data_dir / "restarts.json", dict[str, list[int]])

    def clear(self) -> None:
        self._kept.save({})

    def add(self, name: str, now: int) -> None:
        times = self._recent(now)
        self._kept.save({**times, name: [*times.get(name, []), now]})

    def counts(self, now: int) -> dict[str, int]:
        """In the last ten minutes."""
        return {name: len(times) for name, times in self._recent(now).items() if times}

    def _recent(self, now: int) -> dict[str, list[int]]:
        saved = self._kept.load() or {}
        return {name: [at for at in times if abs(now - at) < _WINDOW_MS] for name, times in saved.items()}
