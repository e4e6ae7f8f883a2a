"""Runs many seeds: `python -m tests.simulation --seeds 2000`. Or one, in full: `--only 17`."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation import damage, story


def fault_in(play, seed):
    try:
        play(seed)
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0][:200]
    return None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="processes; the default is one for each core")
    parser.add_argument("--only", type=int, help="run this seed, and print the evidence if it fails")
    parser.add_argument("--damage", action="store_true", help="truncate segments, and remove them")
    options = parser.parse_args()
    play = damage.play if options.damage else story.play
    if options.only is not None:
        print(f"Seed {options.only} passed. Trace {play(options.only).fingerprint}")
        return 0
    seeds, failed = range(options.first, options.first + options.seeds), 0
    command = parser.prog + " --damage" * options.damage
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, fault in zip(seeds, pool.map(partial(fault_in, play), seeds, chunksize=5), strict=True):
            if fault:
                failed += 1
                print(f"Seed {seed}: {fault}\n  Rerun it: {command} --only {seed}", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} seeds passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
