"""Who is posting, and whether they have posted too often."""

from collections import OrderedDict
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

MAX_VISITORS = 50_000


def visitor_address(peer: str, forwarded: Sequence[str], proxies: Sequence[Network]) -> Address:
    """Each proxy appends the address that it saw, so what precedes a stranger's is their own claim."""
    address = _parse(peer) or IPv4Address(0)
    hops = ",".join(forwarded).split(",")
    while hops and any(address in proxy for proxy in proxies):
        if (hop := _parse(hops.pop())) is None:
            break
        address = hop
    return address


def _parse(text: str) -> Address | None:
    """Takes `1.2.3.4` and `::1`, with or without a port."""
    text = text.strip()
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def network_of(address: Address) -> bytes:
    return address.packed[:8]  # one IPv6 subscriber has a whole /64


class Limiter:
    """Counts what each key uses in the window that starts at its first use. When full, it forgets the oldest."""

    def __init__(self, capacity: int = MAX_VISITORS, window_ms: int = 60_000) -> None:
        self._capacity = capacity
        self._window_ms = window_ms
        self._windows: OrderedDict[bytes, tuple[int, int]] = OrderedDict()  # the end and the count, by end

    def __len__(self) -> int:
        return len(self._windows)

    def used(self, key: bytes, now: int) -> int:
        end, count = self._windows.get(key, (now, 0))
        return count if end > now else 0

    def wait_ms(self, key: bytes, limit: int, now: int, amount: int = 1) -> int:
        """0 if this much is within the limit, and then it is counted."""
        windows = self._windows
        while windows and next(iter(windows.values()))[0] <= now:
            windows.popitem(last=False)
        end, count = windows.get(key, (now + self._window_ms, 0))
        if count + amount > limit:
            return end - now
        windows[key] = end, count + amount
        if len(windows) > self._capacity:
            windows.popitem(last=False)
        return 0
