"""Waiting on real processes."""

import psutil


def has_ended(pid):
    """An orphan stays a zombie in a container whose first process reaps nothing."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
