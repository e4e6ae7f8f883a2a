"""The commands. A module here adds its own with `@app.command()`; `wiring/` joins adapters to stages."""

import atexit
import gc
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from pkgutil import iter_modules

from waybill.cli.app import app
from waybill.errors import WaybillError


def register_commands() -> None:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


def main() -> None:
    # A brief command would spend a quarter of its time looking for garbage among what it imports.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # to look for them reads every package's metadata
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a visitor's script may not be the terminal's
    register_commands()
    try:
        app(prog_name="waybill")
    except WaybillError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
