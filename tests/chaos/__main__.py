"""The chaos run, on real processes: `python -m tests.chaos [--forms 100000] [--faults 50] [--seed 1]`.

With `--brokers 1` no replica makes up for a damaged log, so Waybill must repair it.
"""

import argparse
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count
from pathlib import Path

from tests.chaos.load import Load
from tests.chaos.rig import INTAKES, WORKERS, Rig
from tests.chaos.verdict import judge
from tests.support.damage import cut, delete_last_segment, segments
from tests.support.waiting import wait_until


def faults(rig, chance, load):
    """Each comes once in every round. A freeze outlasts the group's session, so it makes a zombie."""
    kinds = [
        ("kill a worker", lambda: rig.restart(chance.choice(WORKERS), signal.SIGKILL, chance.uniform(0, 3))),
        ("kill a worker", lambda: rig.restart(chance.choice(WORKERS), signal.SIGKILL, 0)),
        ("freeze a worker", lambda: rig.freeze(chance.choice(WORKERS), chance.uniform(7, 10))),
        ("stop a worker", lambda: rig.restart(chance.choice(WORKERS), signal.SIGTERM, 0)),
        ("kill the projector", lambda: rig.restart("projector", signal.SIGKILL, chance.uniform(0, 2))),
        ("kill an intake", lambda: rig.restart(chance.choice(INTAKES), signal.SIGKILL, chance.uniform(0, 2))),
        ("kill the admin", lambda: rig.kill_admin(chance.uniform(0, 2))),
        ("break the content store", rig.break_content_store),
        ("suspend the account", rig.suspend_account),
    ]
    return kinds + (
        _lone_broker_faults(rig, chance, load) if rig.brokers == 1 else _replica_faults(rig, chance)
    )


def _replica_faults(rig, chance):
    """The other two hold all that was acknowledged, so none of these may cost anything."""

    def kill_leader(harm):
        rig.kill_leader(chance.randrange(4), chance.uniform(1, 4), harm)

    return [
        ("kill the leading broker", lambda: kill_leader(lambda _: None)),
        ("cut a broker's files", lambda: kill_leader(lambda data: cut(data, "waybill.*", share=0.2))),
        (
            "lose a broker's segments",
            lambda: kill_leader(lambda data: delete_last_segment(data, "waybill.*")),
        ),
    ]


def _lone_broker_faults(rig, chance, load):
    def crash(harm, names):
        """A form that only the lost records knew of would leave no trace, so the audit sees each one first."""
        with load.held():
            wait_until(lambda: _counts(rig)["total"] >= len(load.acknowledged), 180, interval=0.5)
            rig.cluster.kill(0)
        data = rig.cluster.data(0)
        harm(data, chance.choice([name for name in names if segments(data, name)]))
        rig.cluster.start(0)

    partitions = ["waybill.queue.*", "waybill.delay.*", "waybill.repeats"]
    cut_a_fifth = partial(cut, share=0.2)
    return [
        ("cut requests", lambda: crash(cut_a_fifth, ["waybill.requests"])),
        ("cut the outbox", lambda: crash(cut_a_fifth, ["waybill.outbox"])),
        ("cut a queue", lambda: crash(cut_a_fifth, partitions)),
        ("lose a queue's segments", lambda: crash(delete_last_segment, partitions)),
    ]


def play(rig, options):
    chance, done = random.Random(options.seed), Counter()
    load = Load(rig.intakes, options.rate, options.seed)
    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(load.run)
        try:
            kinds = faults(rig, chance, load)
            for name, fault in chain.from_iterable(chance.sample(kinds, len(kinds)) for _ in count()):
                enough = (
                    done.total() >= max(options.faults, len(kinds))
                    and len(load.acknowledged) >= options.forms
                )
                if posting.done() or enough:
                    break
                time.sleep(chance.uniform(1, 4))
                print(f"{len(load.acknowledged):>8,} forms: {name}", flush=True)
                fault()
                done[name] += 1
                assert not rig.died_unasked(), f"{rig.died_unasked()} ended unasked"
        finally:
            load.enough = True
        posting.result()
    return load.acknowledged, dict(done)


def _counts(rig):
    query = """
        SELECT countIf(cause = '') AS total, countIf(state IN ('pending', 'deferred')) AS open,
            countIf(queue = 'emergency') - countIf(cause = 'escalation') AS unescalated
        FROM deliveries"""
    reply = rig.site.api("/api/sql", {"query": query})
    return reply.json()[0] if reply.status_code == 200 else {"total": -1}


def has_settled(rig, total):
    counts = _counts(rig)
    return (
        counts["total"] >= total and not counts["open"] and (rig.brokers == 1 or counts["unescalated"] <= 0)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("forms", 100_000), ("faults", 50), ("rate", 300), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=3)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="waybill-chaos-"))
    print(f"Logs are in {folder}, and are kept if the run fails.", flush=True)
    with Rig(folder, options.seed, options.brokers) as rig:
        assert rig.replication() == {(3, "2") if options.brokers == 3 else (1, "1")}
        acknowledged, done = play(rig, options)
        wait_until(lambda: has_settled(rig, len(acknowledged)), 400, interval=2)
        figures, breaches = judge(rig, acknowledged)
    print(json.dumps({"faults": done, **figures}, indent=2))
    for kind, found in breaches.items():
        print(f"BREACH {kind}: {len(found):,}, such as {found[:5]}")
    if breaches:
        sys.exit(1)
    print("None lost, none doubled, none early, and the audit, the feed and the store agree.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
