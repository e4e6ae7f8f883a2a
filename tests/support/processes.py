"""Waiting on real processes."""

import psutil


def has_ended(pid):
    """An orphan stays a zombie in a container whose first process reaps nothing. A process is called one as
    soon as its first thread has ended, but keeps its ports and locks until the last has."""
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True
