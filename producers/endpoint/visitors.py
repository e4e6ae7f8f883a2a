"""Who is posting, and whether they have posted too often."""

from collections import OrderedDict
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

MAX_VISITORS = 50_000
_WINDOW_MS = 60_000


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


class Limiter:
    """Counts each address's posts in the minute from its first. When full, it forgets the oldest."""

    def __init__(self, capacity: int = MAX_VISITORS) -> None:
        self._capacity = capacity
        self._windows: OrderedDict[bytes, tuple[int, int]] = OrderedDict()  # the end and the count, by end

    def __len__(self) -> int:
        return len(self._windows)

    def wait_ms(self, address: Address, limit: int, now: int) -> int:
        """0 if this post is within the limit."""
        windows = self._windows
        while windows and next(iter(windows.values()))[0] <= now:
            windows.popitem(last=False)
        key = address.packed[:8]  # one IPv6 subscriber has a whole /64
        end, count = windows.get(key, (now + _WINDOW_MS, 0))
        if count >= limit:
            return end - now
        windows[key] = end, count + 1
        if len(windows) > self._capacity:
            windows.popitem(last=False)
        return 0
