"""`up` under light traffic and faults: `python -m tests.chaos.soak [MINUTES]`.

Prints each role's memory, open files and threads as it goes, and fails if any has grown or mail is astray.
"""

import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import median

import httpx

from tests.support.sandbox import SandboxServer
from tests.support.site import Site, child
from tests.support.waiting import wait_until
from waybill.sandbox import Fault

ROLES = ("intake", "worker", "admin")
_ALLOWED_GROWTH = (1.15, 1.25, 1.25)
_FAULTS = (
    Fault("drop", accept=True, chance=0.05),
    Fault(status=429, chance=0.02),
    Fault(status=503, chance=0.03),
)


def usage(up):
    """A process's share of the libraries changes with what else is running, so memory leaves those out."""
    processes = {role: child(up, role) for role in ROLES}
    return {role: (own_memory(p) >> 20, p.num_fds(), p.num_threads()) for role, p in processes.items()}


def own_memory(process):
    memory = process.memory_info()
    return memory.rss - memory.shared


def has_grown(samples):
    """Since the first half's median: one sample can be low, as when connections have just been closed."""
    early = map(median, zip(*samples[: len(samples) // 2 or 1], strict=True))
    return any(b > a * most for a, b, most in zip(early, samples[-1], _ALLOWED_GROWTH, strict=True))


def disturb(minute, site, sandbox, up):
    """The roles are never killed, since a restart would hide a leak."""
    sandbox.configure(suspended=minute % 6 == 1)
    if minute % 6 == 3:
        child(up, "kafka.Kafka").kill()
    if minute % 6 == 4:
        site.api("/api/queues/leasing/pause", {"reason": "soak", "lasting": "20s"})
        site.api("/metrics")


def main(minutes):
    acknowledged, samples, numbers = [], [], count()
    with (
        tempfile.TemporaryDirectory(prefix="waybill-soak-") as folder,
        SandboxServer(rate=10) as sandbox,
        Site(Path(folder), sandbox.url, KAFKA__SEGMENT_AGE="2m", CONTENT_RETENTION="5m") as site,
    ):
        sandbox.script(*_FAULTS)
        up = site.up()
        for minute in range(minutes):
            disturb(minute, site, sandbox, up)
            ends = time.monotonic() + 60
            while time.monotonic() < ends:
                with suppress(AssertionError, httpx.TransportError):
                    number = next(numbers)
                    acknowledged.append(site.post(f"form {number}", ("repair", "leasing")[number % 2]))
                time.sleep(1)
            if minute % 6 == 5:
                samples.append(usage(up))
                print(f"minute {minute + 1}: (MB, files, threads) {samples[-1]}", flush=True)
        sandbox.configure(suspended=False)
        wait_until(lambda: not any(queue["open"] != 0 for queue in site.status()["queues"]), 600, interval=2)
        unknown = {row["id"] for row in site.json("find", "--reason", "outcome_unknown")}
        copies = Counter(sandbox.deliveries[each] for each in set(acknowledged) - unknown)
    print(f"{len(acknowledged):,} forms; copies of each: {dict(copies)}; unknown outcomes: {len(unknown)}")
    grown = [role for role in ROLES if has_grown([sample[role] for sample in samples])]
    sys.exit(f"Grown: {grown}. Copies: {dict(copies)}." if grown or set(copies) != {1} else 0)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 60)
