"""Mailpit, a real SMTP server that keeps what it receives and relays nothing."""

import subprocess
from contextlib import contextmanager

import httpx
import psutil

from tests.support.programs import program
from tests.support.waiting import wait_until


@contextmanager
def mailpit(directory, *options):
    """Yields its SMTP port, and a client of its API."""
    api_socket = directory / "api"
    command = [
        program("mailpit"),
        "--smtp=127.0.0.1:0",
        f"--listen=unix:{api_socket}:600",
        f"--database={directory}/db",
    ]
    offline = ["--disable-version-check", "--smtp-disable-rdns", "--quiet"]
    with subprocess.Popen([*command, *offline, *options], env={}) as process:
        try:
            (listener,) = wait_until(lambda: psutil.Process(process.pid).net_connections("tcp"), timeout=20)
            wait_until(api_socket.exists, timeout=20)
            transport = httpx.HTTPTransport(uds=str(api_socket), retries=3)
            with httpx.Client(transport=transport, base_url="http://localhost/api/v1") as api:
                yield listener.laddr.port, api
        finally:
            process.kill()
