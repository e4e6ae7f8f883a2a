"""Running upkeep's commands as a user does."""

import asyncio
import json
import os
import subprocess
import sys

from tests.support.starter import kafka_section, starter
from waybill.embedded.claims import free_ports


def site(folder, kafka=None, *edits, add=""):
    """Starter settings in which every address is a free port on loopback."""
    ports = dict(zip(("8080", "8081", "8025"), free_ports(3), strict=True))
    path = starter(folder, *edits, add=(kafka_section(kafka) if kafka else "") + add)
    text = path.read_text()
    for usual, free in ports.items():
        text = text.replace(f'127.0.0.1:{usual}"', f'127.0.0.1:{free}"')
    path.write_text(text)
    return path


def run(config, *arguments, **environment):
    command = [sys.executable, "-m", "waybill", *map(str, arguments), "--config", str(config)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=150)
    assert "Traceback" not in done.stderr, done.stderr
    return done


async def run_json(config, *arguments, status=0, **environment):
    done = await asyncio.to_thread(run, config, *arguments, "--json", **environment)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)
