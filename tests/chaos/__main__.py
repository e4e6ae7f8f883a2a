"""The chaos run, on real processes: `python -m tests.chaos [--forms 100000] [--faults 50] [--seed 1]`."""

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
from pathlib import Path

from tests.chaos.load import Load
from tests.chaos.rig import INTAKES, WORKERS, Rig
from tests.chaos.verdict import judge
from tests.support.waiting import wait_until


def faults(rig, chance):
    """Every kind in each round, in a new order. A freeze outlasts the group's session, so it makes a zombie."""
    kinds = [
        ("kill a worker", lambda: rig.restart(chance.choice(WORKERS), signal.SIGKILL, chance.uniform(0, 3))),
        ("kill a worker", lambda: rig.restart(chance.choice(WORKERS), signal.SIGKILL, 0)),
        ("freeze a worker", lambda: rig.freeze(chance.choice(WORKERS), chance.uniform(7, 10))),
        ("stop a worker", lambda: rig.restart(chance.choice(WORKERS), signal.SIGTERM, 0)),
        ("kill the leading broker", lambda: rig.kill_leader(chance.randrange(4), chance.uniform(1, 4))),
        ("kill the projector", lambda: rig.restart("projector", signal.SIGKILL, chance.uniform(0, 2))),
        ("kill an intake", lambda: rig.restart(chance.choice(INTAKES), signal.SIGKILL, chance.uniform(0, 2))),
        ("suspend the account", rig.suspend_account),
    ]
    while True:
        yield from chance.sample(kinds, len(kinds))


def play(rig, options):
    chance, done = random.Random(options.seed), Counter()
    load = Load(rig.intakes, options.rate, options.seed)
    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(load.run)
        try:
            for name, fault in faults(rig, chance):
                if posting.done() or (
                    done.total() >= options.faults and len(load.acknowledged) >= options.forms
                ):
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


def has_settled(rig, total):
    query = "SELECT count() AS total, countIf(state IN ('pending', 'deferred')) AS open FROM deliveries"
    reply = rig.site.api("/api/sql", {"query": query})
    return reply.status_code == 200 and reply.json()[0]["total"] >= total and not reply.json()[0]["open"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("forms", 100_000), ("faults", 50), ("rate", 300), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="waybill-chaos-"))
    print(f"Logs are in {folder}, and are kept if the run fails.", flush=True)
    with Rig(folder, options.seed) as rig:
        assert rig.replication() == {(3, "2")}
        acknowledged, done = play(rig, options)
        wait_until(lambda: has_settled(rig, len(acknowledged)), 400, interval=2)
        figures, breaches = judge(rig, acknowledged)
    print(json.dumps({"faults": done, **figures}, indent=2))
    for kind, found in breaches.items():
        print(f"BREACH {kind}: {len(found):,}, such as {found[:5]}")
    if breaches:
        sys.exit(1)
    print("None lost, none doubled, none early, and the audit agrees with the providers.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
